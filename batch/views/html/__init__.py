"""The job as one HTML file that works offline."""

import base64
import hashlib
import tempfile
import time
from functools import partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from batch.core.text import count, dollars, one_line, printable
from batch.journal.journal import Journal
from batch.views.html import summary
from batch.views.html.data import write_rows, write_transcripts
from batch.views.html.survey import Survey, cause_mark
from batch.views.html.timeline import read_timeline
from batch.views.words import clock

_HERE = Path(__file__).parent
_SCRIPTS = ("elements.js", "values.js", "transcript.js", "row.js", "table.js", "page.js")  # Joined into one module.


def write(journal: Journal, path: Path) -> None:
    text = journal.get("summary")["text"] if journal.get("summary_is_current") else ""
    survey = Survey(journal, summary.cited(text))
    style, script = _source("report.css"), _source(*_SCRIPTS)
    # The top of the page says what is left out, which is known only once the data is written.
    with tempfile.TemporaryFile("w+", encoding="ascii", dir=path.parent) as data:
        kept = write_rows(journal, survey, data)
        transcripts = write_transcripts(journal, kept, data)
        data.seek(0)
        shown = {row.item_id for row in kept}
        page = _environment().get_template("report.html.jinja")
        page.stream(
            name=journal.output.name,
            written=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
            status=journal.runs.status(),
            denied=journal.results.denied_actions(),
            fail_if=journal.get("fail_if"),
            survey=survey,
            summary=summary.render(text, shown),
            timeline=read_timeline(journal, survey.gated),
            shown=shown,
            rows_left_out=survey.left_out(kept),
            transcripts_left_out=sum(row.tried for row in kept[transcripts:]),
            policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "base-uri 'none'; form-action 'none'",
            style=style,
            script=script,
            data=map(Markup, iter(partial(data.read, 2**20), "")),
        ).dump(str(path), encoding="utf-8")


def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_HERE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(
        counted=count, dollars=dollars, clock=clock, one_line=one_line, cause_mark=cause_mark, grouped="{:,}".format
    )
    return environment


def _source(*names: str) -> Markup:
    return Markup("\n".join((_HERE / name).read_text(encoding="utf-8") for name in names))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
