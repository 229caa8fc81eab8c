"""The job as a JUnit report: one test case a row."""

import re
from pathlib import Path
from xml.sax.saxutils import XMLGenerator

from batch.core.text import printable
from batch.journal.journal import Journal


def write(journal: Journal, path: Path) -> None:
    gated = set(journal.results.gated())
    counts = journal.rows.counts()
    total, failed = sum(counts.values()), counts.get("failed", 0)
    skipped = total - failed - counts.get("completed", 0)
    suite = {
        "name": journal.output.name,
        "tests": total,
        "failures": failed + len(gated),
        "errors": 0,
        "skipped": skipped,
    }
    with path.open("w", encoding="utf-8") as file:
        xml = XMLGenerator(file, "utf-8", short_empty_elements=True)

        def start(tag: str, **attributes: object) -> None:
            xml.startElement(tag, {name: _legal(str(value)) for name, value in attributes.items()})  # type: ignore[arg-type]

        def element(tag: str, text: str, **attributes: object) -> None:
            start(tag, **attributes)
            xml.characters(_legal(text))
            xml.endElement(tag)

        xml.startDocument()
        start("testsuites")
        start("testsuite", **suite)
        for item_id, status, _, seconds, result, kind, error in journal.results.each():
            xml.ignorableWhitespace("\n")
            start("testcase", classname=journal.output.stem, name=item_id, time=f"{seconds:.3f}")
            if status == "failed":
                element("failure", error, type=kind, message=error)
            elif item_id in gated:
                element("failure", result, type="fail_if", message=f"met {journal.get('fail_if')}")
            elif status == "completed":
                element("system-out", result)
            else:
                element("skipped", "", message="pending")
            xml.endElement("testcase")
        xml.endElement("testsuite")
        xml.endElement("testsuites")
        xml.ignorableWhitespace("\n")


def _legal(text: str) -> str:
    """XML has no way at all to write control characters or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
