"""The HTML report, in headless Chromium."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from batch.journal.journal import open_journal
from batch.run.outputs import export
from batch.views.html import data, survey, timeline
from batch.views.reports import REPORTS
from tests.conftest import cli, write
from tests.support.browser import CHROMIUM, chromium
from tests.support.scripted import call, edit, error, report, say, steps

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")

MARKUP = '</script><!--<script>document.title = "ran"</script><img src=x onerror="document.title = 1">'
FINDING = {"file": "orders.py", "line": 7, "text": "SQL injection"}
AUDITS = {
    "9": report(risk="low", tested=True, findings=[]),
    "10": report(risk="high", tested=False, findings=[FINDING, FINDING | {"line": 12, "text": "No limit"}]),
    "11": error(400, "The diff is too odd."),
    "12": report(risk="medium", tested=True, findings=[FINDING | {"text": "A typo"}]),
    "13": report(risk="high", tested=True, findings=[]),
}


@pytest.fixture
def show():
    """Opens a report. The test fails if it makes a request, or the console has anything to say."""
    problems = []

    def show(name="report.html", fragment="", **settings):
        page, address = browser.new_page(offline=True, **settings), Path(name).resolve().as_uri()
        page.set_default_timeout(20_000)
        page.on("request", lambda request: request.url == address or problems.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.goto(address + fragment)
        return page

    with chromium() as browser:
        yield show
    assert problems == []


@pytest.fixture
def audit(job, server):
    def audit(summary="", **options):
        job.input([{"pr": pr, "title": f"Change {pr}"} for pr in AUDITS])
        server.script = lambda request: AUDITS[request.row["pr"]] if request.specs else say(summary)
        fields = ["risk:low|medium|high", "tested:bool", "findings:list(file,line:int,text)"]
        options |= {"summarize": "Sum up."} if summary else {}
        job.run(id_column="pr", fields=fields, export=["report.html"], fail_if="\"result.risk\" = 'high'", **options)

    return audit


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def listed(page):
    return texts(page, "#table .open")


def open_row(page, item_id):
    page.locator("#table").get_by_role("button", name=item_id, exact=True).click()
    page.wait_for_selector("#row .attempt, #row .notice")


def export_again():
    with open_journal(Path("out.csv")) as journal:
        export(journal, Path("report.html").resolve(), REPORTS, force=False)


def test_the_top_has_totals_gated_rows_causes_charts_and_a_timeline(audit, show):
    audit(price="1000,0")
    page = show()
    assert texts(page, "#state") == ["1 of 5 rows failed."]
    assert texts(page, ".tile")[:4] == ["4 completed", "2 met fail_if", "1 failed", "$0.40 spent over all runs"]
    assert texts(page, "#gate .cite") == ["10", "13"]
    assert texts(page, "#failures button") == ["1 api_error", "11"]
    assert texts(page, ".bar") == ["low 1", "medium 1", "high 2", "true 3", "false 1"]
    assert [page.locator(f"#timeline .{kind}").count() for kind in ("completed", "gated", "failed")] == [2, 2, 1]
    assert page.locator("#left-out, #summary").count() == 0
    page.click("#timeline .failed")
    expect(page.locator("#row .error").first).to_contain_text("The diff is too odd.")


def test_rows_sort_filter_and_search(audit, show):
    audit()
    page = show()

    def sort(name):
        page.locator("#table th").get_by_text(name, exact=True).click()
        return listed(page)

    assert sort("risk") == ["9", "12", "10", "13", "11"]
    assert sort("risk") == ["10", "13", "12", "9", "11"]
    assert sort("findings") == ["9", "13", "12", "10", "11"]
    assert sort("Row") == list(AUDITS)
    page.click(".bar:has-text('high')")
    assert (listed(page), texts(page, "#count")) == (["10", "13"], ["2 of 5"])
    page.click(".bar:has-text('true')")
    assert listed(page) == ["13"]
    page.click("#filters :text('risk: high')")
    assert listed(page) == ["9", "12", "13"]
    page.click(".bar:has-text('true')")
    page.click("#failures .pill")
    assert listed(page) == ["11"]
    page.click("#filters button")
    for words, found in [("sql ORDERS", ["10"]), ("too odd", ["11"]), ("change 13", ["13"]), ("nowhere", [])]:
        page.fill("#search", words)
        assert listed(page) == found


def test_a_row_opens_by_keyboard_or_address_with_its_findings_as_a_table(audit, show):
    audit()
    page = show()
    page.keyboard.press("/")
    page.keyboard.type("high")
    page.locator("#table .open").first.press("Enter")
    assert texts(page, ".result tr") == ["file line text", "orders.py 7 SQL injection", "orders.py 12 No limit"]
    expect(page.locator(".call")).to_contain_text("report_agent_job_result")
    page.keyboard.press("j")
    assert texts(page, "#row-title") == ["13 met fail_if"]
    assert page.url.endswith("#row=13")
    page.keyboard.press("Escape")
    expect(page.locator("#table .open").first).to_be_focused()
    assert texts(show(fragment="#row=12"), "#row-title") == ["12 completed"]


def test_text_from_cells_and_models_stays_text(job, server, show):
    item_id = f'"{MARKUP}\r& 100% +'
    job.input([{"id": item_id, "__proto__": MARKUP}, {"id": "bad", "__proto__": "\u202eabc"}])
    result = {"__proto__": {"pairs": MARKUP}, "2": 2**80 + 1, "1": MARKUP, "constructor": None}
    good = say(MARKUP) + call("report_agent_job_result", result=result)
    server.script = lambda request: error(400, MARKUP) if request.row["id"] == "bad" else good
    job.run(id_column="id", output_schema={"properties": {"1": {"enum": [MARKUP]}}}, export=["report.html"])
    page = show()
    assert MARKUP in page.inner_text("#failures") and "\\u202eabc" in page.inner_text("#table")
    page.click(".bar")
    assert len(listed(page)) == 1
    page.click("#timeline .completed")
    assert texts(page, ".result dt") == ["__proto__", "pairs", "2", "1", "constructor"]
    assert texts(page, ".result span") == [MARKUP, str(2**80 + 1), MARKUP, "null"]
    expect(page.locator(".reply > p")).to_have_text(MARKUP)
    assert (page.title(), page.locator("img").count()) == ("out.csv · spawn-agents", 0)


def test_huge_integers_sort_exactly(job, server, show):
    job.input(3)
    server.script = lambda request: report(size=[2**70 + 1, 2**70, -0.5][int(request.row["n"]) - 1])
    job.run(export=["report.html"])
    page = show()
    page.click("#table th:has-text('size')")
    assert listed(page) == ["row-3", "row-2", "row-1"]


def test_the_summary_is_markdown_whose_citations_open_rows(audit, server, show):
    links = f"[a]({server.url}) ![b]({server.url}) <{server.url}>"
    audit(f"**Fix** [10] and [12, 13], not [99] or `[9]`. {links}\n\n{MARKUP}\n\n| a |\n|--:|\n| 1 |")
    page = show()
    assert (texts(page, "#summary strong"), texts(page, "#summary td")) == (["Fix"], ["1"])
    assert texts(page, "#summary .cite") == ["10", "12", "13"]
    assert page.locator("a, img").count() == 0 and MARKUP in page.inner_text("#summary")
    page.click("#summary .cite")
    assert texts(page, "#row-title") == ["10 met fail_if"]
    audit()
    assert show().locator("#summary").count() == 0


def test_a_row_shows_its_attempts_subagents_and_diff(job, server, home, show):
    write(home / ".codex/config.toml", "[agents]\nmax_depth = 2\n")
    write("a.sql", "-- alt\nSELECT 1;\n")
    server.script = lambda request: error(400, "Not today.")
    job.run(agent="worker")

    def script(request):
        if request.system.startswith("You are a subagent"):
            return say("It is German.")
        if request.turn < 3:
            start = call("spawn_agent", message="Which language?")
            return steps(call("read_file", path="a.sql"), edit("a.sql", "alt", "old"), start)(request)
        return report(done=True) if "German" in str(request.said + request.outputs) else call("wait_agent")

    server.script = script
    job.run(agent="worker")
    assert cli("export", "out.csv", "report.html").returncode == 0
    page = show()
    open_row(page, "row-1")
    assert texts(page, ".attempt > summary b") == ["Attempt 1 (earlier)", "Attempt 2"]
    assert "Not today." in page.text_content(".attempt")
    assert page.text_content(".subagent .reply > p") == "It is German."
    assert "Changes applied" in texts(page, "#row h3")
    assert (texts(page, ".diff .removed"), texts(page, ".diff .added")) == (["--- alt"], ["+-- old"])
    colours = page.locator(".diff div").evaluate_all("lines => lines.map(line => getComputedStyle(line).color)")
    assert len(set(colours[-3:])) == 3


def test_a_large_job_keeps_gated_and_failed_rows_and_says_what_it_leaves_out(audit, show, monkeypatch):
    audit()
    monkeypatch.setattr(survey, "MOST_ROWS", 3)
    monkeypatch.setattr(timeline, "_MOST_BARS", 3)
    export_again()
    page = show()
    assert listed(page) == ["10", "11", "13"]
    assert "holds 3 of 5. It leaves out 2 completed." in page.inner_text("#left-out")
    assert texts(page, ".bar")[:3] == ["low 1", "medium 1", "high 2"]
    assert sum(int(text.split()[0]) for text in page.locator("#timeline title").all_text_contents()) == 4
    monkeypatch.setattr(survey, "MOST_ROWS", 1)
    export_again()
    assert "leaves out 3 completed (1 met fail_if), 1 failed." in show().inner_text("#left-out")


def test_a_heavy_job_says_which_transcripts_and_rows_had_no_room(audit, show, monkeypatch):
    audit()
    monkeypatch.setattr(data, "_PACK", 0)
    export_again()
    sizes = [len(text) for text in show().locator("script[data-from]").all_text_contents()]
    monkeypatch.setattr(data, "TRANSCRIPT_BYTES", sum(sizes[:3]))
    export_again()
    page = show()
    assert "left out for 2 of the rows listed" in page.inner_text("#left-out")
    for item_id, expected in [("11", "The diff is too odd."), ("9", "left out for size")]:
        open_row(page, item_id)
        assert expected in page.inner_text("#row .attempt, #row .notice")
        page.click("#close")
    monkeypatch.setattr(data, "ROW_BYTES", 0)
    export_again()
    assert "holds 0 of 5" in show().inner_text("#left-out")


def test_pending_rows_are_counted_and_a_long_list_comes_in_pages(job, show):
    job.input(150)
    job.run(limit=1, export=["report.html"])
    page = show()
    assert (texts(page, "#state"), len(listed(page))) == (["149 of 150 rows still pending."], 100)
    page.click("#more")
    assert len(listed(page)) == 150 and page.is_hidden("#more")
    page.click("#table tr:last-child td")
    expect(page.locator("#row")).to_contain_text("This row has not run.")


def test_a_job_with_no_rows_has_a_report(job, show):
    write("in.csv", "n\n")
    job.run(allow_empty=True, fields=["ok:bool"], export=["report.html"])
    assert texts(show(), "#state") == ["The input has no rows."]


def test_choices_are_charted_through_references_and_nulls(job, server, show):
    size = {"anyOf": [{"$ref": "#/$defs/size"}, {"type": "null"}]}
    free = {"anyOf": [{"const": "a"}, {"type": "string"}]}
    schema = {"$defs": {"size": {"enum": [1, 2]}}, "properties": {"size": size, "free": free}}
    job.input([{"result": '{"size": 2, "free": "b", "undeclared": true}'}, {"result": '{"size": null}'}])
    server.script = lambda request: report(**json.loads(request.row["result"]))
    job.run(output_schema=schema, export=["report.html"])
    assert texts(show(), ".bar") == ["1 0", "2 1", "(no value) 1", "true 1", "false 0", "(no value) 1"]


def test_the_page_follows_the_colour_scheme_and_fits_a_narrow_window(audit, show):
    audit()
    light, dark = (show(color_scheme=each, viewport={"width": 360, "height": 700}) for each in ("light", "dark"))
    background = "getComputedStyle(document.body).backgroundColor"
    assert light.evaluate(background) != dark.evaluate(background)
    light.click("#theme")
    assert light.evaluate(background) == dark.evaluate(background)
    assert light.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_policy_blocks_a_request_that_the_page_might_make(audit, server):
    audit()
    with chromium() as browser:
        page = browser.new_page()
        page.goto(Path("report.html").resolve().as_uri())
        attempt = """url => new Promise(done => {
            document.onsecuritypolicyviolation = event => done(event.effectiveDirective);
            fetch(url, {mode: "no-cors"}).then(() => done("sent"), () => {});
        })"""
        assert page.evaluate(attempt, server.url) == "connect-src"
