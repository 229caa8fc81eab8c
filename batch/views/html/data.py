"""What the page's script reads: a list of rows, and their transcripts, packed until a row is opened."""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import IO, Any

from batch.core.text import ascii_json, dollars, keep_ends
from batch.journal.database import Record
from batch.journal.journal import Journal
from batch.views.html.survey import Pick, Survey, cause_mark
from batch.views.transcript import item_title
from batch.views.words import clock

ROW_BYTES, TRANSCRIPT_BYTES = 16_000_000, 64_000_000
_PACK = 2**19  # Opening a row unpacks about this much.
_LONGEST_CELL, _LONGEST_TEXT = 20_000, 200_000


def write_rows(journal: Journal, survey: Survey, file: IO[str]) -> list[Pick]:
    """Gives the rows that had room."""
    layout = {
        "inputs": journal.get("columns"),
        "keys": survey.keys,
        "charts": [
            {"key": chart.key, "bars": [[mark, chart.hue(mark)] for mark in chart.counts]} for chart in survey.charts
        ],
    }
    file.write(f'<script type="application/json" id="layout">{_embedded(layout)}</script>\n')
    file.write('<script type="application/json" id="rows">[')
    kept: list[Pick] = []
    room = ROW_BYTES
    for pick in survey.picks:
        text = _embedded(_row(journal.browsing.row(pick.idx), pick, survey))
        if len(text) <= room:
            room -= file.write(f",\n{text}" if kept else text)
            kept.append(pick)
    file.write("]</script>\n")
    return kept


def write_transcripts(journal: Journal, rows: list[Pick], file: IO[str]) -> int:
    """Gives how many of the rows, from the first, had room."""
    done = size = 0
    for pack in _packs(journal, rows):
        packed = base64.b64encode(zlib.compress(f"[{','.join(pack)}]".encode(), 4)).decode()
        if (size := size + len(packed)) > TRANSCRIPT_BYTES:
            break
        file.write(f'<script type="text/plain" data-from="{done}" data-to="{done + len(pack)}">{packed}</script>\n')
        done += len(pack)
    return done


def _row(record: Record, pick: Pick, survey: Survey) -> dict[str, Any]:
    """`marks` are what the page's filters match."""
    marks = {"status": pick.status} | ({"gate": "met"} if pick.item_id in survey.gated else {})
    cells = [keep_ends(cell, _LONGEST_CELL) for cell in json.loads(record["cells"])]
    row: dict[str, Any] = {"index": pick.idx, "id": pick.item_id, "cells": cells, "marks": marks}
    if pick.status in ("completed", "stale"):
        result = json.loads(record["result_json"])
        if pick.status == "completed":
            marks |= {f"chart{number}": chart.mark(result) for number, chart in enumerate(survey.charts)}
        row["result"] = _exact(record["result_json"])
    elif pick.status == "failed":
        marks["cause"] = cause_mark(record["error_kind"], record["last_error"])
        row["error"] = f"{record['error_kind']}: {record['last_error']}"
    if pick.status != "pending":
        seconds, cost = record["ended_at"] - record["started_at"], record["cost_usd"]
        row["time"] = [round(seconds, 3), clock(seconds)]
        row["cost"] = None if cost is None else [round(cost, 9), dollars(cost)]
    return row


def _exact(text: str) -> Any:
    """JavaScript would round a number, and reorder or misread keys, so numbers go as text and objects as pairs."""

    def number(digits: str) -> dict[str, str]:
        return {"number": digits}

    return json.loads(text, parse_int=number, parse_float=number, object_pairs_hook=lambda pairs: {"pairs": pairs})


def _packs(journal: Journal, rows: list[Pick]) -> Iterator[list[str]]:
    pack, size = [], 0
    for row in rows:
        pack.append(ascii_json([_attempt(journal, each) for each in journal.browsing.attempts_at(row.idx)]))
        if (size := size + len(pack[-1])) > _PACK or row is rows[-1]:
            yield pack
            pack, size = [], 0


def _attempt(journal: Journal, attempt: Record) -> dict[str, Any]:
    facts = [attempt["status"], f"agent {attempt['agent']}"]
    if attempt["ended_at"]:
        facts.append(clock(attempt["ended_at"] - attempt["started_at"]))
    if attempt["input_tokens"] is not None:
        facts.append(f"{attempt['input_tokens']:,} tokens in, {attempt['output_tokens']:,} out")
    facts.append(dollars(attempt["cost_usd"]))
    if attempt["denied"]:
        facts.append(f"{attempt['denied']:,} denied")
    return {
        "number": attempt["number"],
        "current": bool(attempt["current"]),
        "facts": facts,
        "error": attempt["error_kind"] and f"{attempt['error_kind']}: {attempt['last_error']}",
        "system": keep_ends(attempt["system"], _LONGEST_TEXT),
        "edits": attempt["edits"],
        "items": [_item(item, attempt["started_at"]) for item in journal.transcripts.shown(attempt["id"])],
    }


def _item(item: dict[str, Any], start: float) -> dict[str, Any]:
    return {
        "agent": item["agent"],
        "kind": item["kind"],
        "title": item_title(item | {"agent": ""}),
        "at": clock(max(0, item["at"] - start)),
        "text": keep_ends(item["text"] or "", _LONGEST_TEXT),
        "calls": [[name, _arguments(arguments)] for name, arguments in item.get("calls", ())],
    }


def _arguments(text: str) -> Any:
    """As they came, if they are very long or a model wrote them badly."""
    try:
        arguments = _exact(keep_ends(text, _LONGEST_TEXT))
        json.dumps(arguments, allow_nan=False)
    except (ValueError, RecursionError):
        return keep_ends(text, _LONGEST_TEXT)
    return arguments


def _embedded(value: object) -> str:
    """With no `<`, nothing in it can end its script element or open a comment."""
    return ascii_json(value).replace("<", "\\u003c")
