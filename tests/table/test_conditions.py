"""A `fail_if` or `where` that is known to be wrong is refused, and one that may be right is not."""

import pytest

from batch import Refused
from tests.conftest import cli
from tests.support.scripted import report

RISK = {"type": "string", "enum": ["low", "medium", "high"]}
SCHEMA = {
    "$defs": {"Risk": RISK},
    "properties": {
        "risk": RISK,
        "maybe": {"anyOf": [{"$ref": "#/$defs/Risk"}, {"type": "null"}]},
        "worst": {"enum": ["critical", "high", "low"]},
        "size": {"enum": ["small", "large", "huge"]},
        "priority": {"enum": ["P0", "P1", "P2"]},
        "stars": {"type": "integer", "enum": [1, 2, 3]},
        "ok": {"type": "boolean"},
        "answer": {"enum": ["yes", "no"]},
        "text": {"type": "string"},
        "share": {"type": "number", "minimum": 0, "maximum": 1},
        "found": {"type": "array", "items": {"properties": {"severity": RISK}}},
    },
}
ROWS = [
    {"team": "Web", "n": "9", "day": "2026-01-31", "year": "2019", "level": "low", "done": "TRUE", "note": ""},
    {"team": "api ", "n": "10", "day": "2026-02-01", "year": "2026", "level": "high", "done": "FALSE", "note": "x"},
]


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ("\"result.risk\" >= 'medium'", "\"result.risk\" IN ('medium', 'high')?"),
        ("'medium' < \"result.maybe\"", "IN ('high')?"),
        ("\"result.risk\" BETWEEN 'low' AND 'medium'", "IN ('low', 'medium')?"),
        ("\"result.worst\" >= 'high'", "IN ('high', 'critical')?"),
        ("\"result.size\" > 'small'", "IN ('large', 'huge')?"),
        ("\"result.text\" >= 'high'", "IN ('high', 'critical')?"),
        ("\"result.risk\" = 'High' OR n = '9'", "Did you mean \"result.risk\" = 'high' OR n = '9'?"),
        ("\"RESULT.risk\" <> 'lwo'", "<> 'low'?"),
        ("\"result.maybe\" NOT IN ('low', 'Medium')", "NOT IN ('low', 'medium')?"),
        ("\"result.risk\" IN ('high', 'critical')", "Its values are 'low', 'medium', 'high'"),
        ("upper(\"result.risk\") = 'high'", "= 'HIGH'?"),
        ("lower(\"result.text\") = 'Bad'", "= 'bad'?"),
        ("\"result.risk\" LIKE 'Hi%'", "ILIKE"),
        ("\"result.risk\" ILIKE '%severe%'", "no value matches"),
        ('"result.stars" = 5', "Its values are 1, 2, 3"),
        ("\"result.ok\" = 'False'", '"result.ok" = false?'),
        ("\"result.ok\" = 'no'", '"result.ok" = false?'),
        ('"result.answer" = true', "\"result.answer\" = 'yes'?"),
        ('"result.text" IS TRUE', "NAME:bool"),
        ("\"result.text\" > '7'", 'TRY_CAST("result.text" AS DOUBLE) > 7?'),
        ("n > '9'", "TRY_CAST(n AS DOUBLE) > 9?"),
        ("team = 'web'", "team = 'Web'?"),
        ('"result.share" > 80', "from 0 to 1"),
        ('"result.share" > 1.5', "from 0 to 1"),
        ("status = 'error'", "'completed', 'failed'"),
        ("error_kind = 'time_out'", "error_kind = 'timeout'?"),
        ('"result.text" = NULL', "IS NULL?"),
        ("\"result.found\" = 'high'", "LIKE '%\"high\"%'?"),
        ("changed_files > '0'", "changed_files <> '[]'?"),
        ('"result.found" LIKE \'%"severity": "high"%\'', "no space after a colon"),
        ("result_json LIKE '%\"High\"%'", "ILIKE"),
        ("\"result.risk\" = 'high' AND \"result.risk\" = 'medium'", "OR in place of AND"),
        ("\"result.risk\" = 'high' critical", "stray word 'critical'"),
        ('"result.share" > avg("result.share")', "one row at a time"),
        ("count(*) > 1 AND n = '9'", "one row at a time"),
        ("lower(\"result.text\") LIKE '%Bad%'", "ILIKE"),
    ],
)
def test_a_wrong_gate_is_refused_with_what_was_probably_meant(job, server, condition, advice):
    job.input(ROWS)
    with pytest.raises(Refused) as refusal:
        job.run(output_schema=SCHEMA, fail_if=condition)
    assert advice in str(refusal.value) and server.requests == []


@pytest.mark.parametrize(
    "condition",
    [
        "\"result.risk\" IN ('medium', 'high') AND NOT \"result.ok\"",
        "\"result.risk\" ILIKE 'HIGH' OR \"result.maybe\" LIKE 'med%'",
        "upper(\"result.risk\") = 'HIGH'",
        "coalesce(\"result.maybe\", 'unknown') = 'unknown'",
        '"result.maybe" IS NULL',
        "\"result.priority\" <= 'P1'",
        '"result.stars" > 2 OR "result.share" >= 1 OR "result.share" * 100 > 80',
        '"result.ok" = false OR "result.ok" = 1 OR "result.ok" = \'true\'',
        "\"result.text\" < '2026-01-01' OR \"result.text\" >= '2030' OR \"result.text\" = 'Anything'",
        '"result.text" LIKE \'%Error%\' OR length("result.text") > 9',
        '"result.found" <> \'[]\' OR "result.found" LIKE \'%"severity":"high"%\' OR "result.found" LIKE \'%SQL%\'',
        "status <> 'completed' OR error_kind IS NOT NULL OR cost_usd > 0.5",
        "team = 'mobile' AND \"result.risk\" = 'high'",
        "CASE \"result.risk\" WHEN 'high' THEN 2 WHEN 'medium' THEN 1 ELSE 0 END >= 1",
    ],
)
def test_a_gate_that_may_be_right_is_accepted(job, condition):
    job.input(ROWS)
    assert job.run(output_schema=SCHEMA, fail_if=condition, dry_run=True).exit_code == 0


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ("team <> 'web'", "team <> 'Web'?"),
        ("team IN ('Web', 'api')", "team IN ('Web', 'api ')?"),
        ("team NOT LIKE 'we%'", "ILIKE"),
        ("n >= '9'", "TRY_CAST(n AS DOUBLE) >= 9?"),
        ("level > 'low'", "level IN ('high')?"),
        ("done = true", "done = 'TRUE'?"),
        ("note IS NOT NULL", "note <> ''?"),
        ("day > '31/01/2026'", "STRPTIME"),
    ],
)
def test_a_wrong_filter_is_refused_even_if_no_rows_would_do(job, server, condition, advice):
    job.input(ROWS)
    with pytest.raises(Refused) as refusal:
        job.run(where=condition, allow_empty=True)
    assert advice in str(refusal.value) and server.requests == []


@pytest.mark.parametrize(
    ("condition", "selected"),
    [
        ("day >= '2026-02-01'", ["10"]),
        ("day >= '2026' AND year < '2020'", ["9"]),
        ("STRPTIME(day, '%Y-%m-%d') > DATE '2026-01-31'", ["10"]),
        ("team = 'mobile'", []),
        ("team IN ('web', 'Web')", ["9"]),
        ("team LIKE 'we%' OR team LIKE 'We%'", ["9"]),
        ("trim(team) = 'api'", ["10"]),
        ("team < 'a'", ["9"]),
        ("note IS NULL OR note = ''", ["9"]),
        ("TRY_CAST(n AS DOUBLE) > 9", ["10"]),
    ],
)
def test_a_filter_that_may_be_right_selects_its_rows(job, server, condition, selected):
    job.input(ROWS)
    job.run(where=condition, allow_empty=True)
    assert [request.row["n"] for request in server.requests] == selected


def test_the_command_exits_with_2_and_its_suggestion_fails_the_gate(job, server):
    server.script = lambda request: report(risk="high")
    flags = job.command("--field", "risk:low|medium|high", "--fail-if")
    done = cli(*flags, "\"result.risk\" >= 'medium'")
    assert done.returncode == 2 and server.requests == []
    assert cli(*flags, done.stderr.partition("Did you mean ")[2].strip().removesuffix("?")).returncode == 1
