"""One pass over every row: the counts for the charts, and which rows most deserve a place in the report."""

import heapq
import json
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from batch.core.errors import Refused
from batch.core.text import ascii_json
from batch.journal.journal import Journal
from batch.journal.runs import cause_of

MOST_ROWS = 10_000
_HUES = 5  # In report.css.


class Pick(NamedTuple):
    rank: int
    idx: int
    item_id: str
    status: str
    tried: bool


@dataclass(frozen=True)
class Chart:
    key: str
    counts: Counter[str]  # By each value's JSON, in the schema's order.

    def mark(self, result: dict[str, Any]) -> str:
        return ascii_json(result.get(self.key))

    def hue(self, mark: str) -> int:
        return list(self.counts).index(mark) % _HUES

    def bars(self) -> Iterator[tuple[str, str, int]]:
        for mark, number in self.counts.items():
            value = json.loads(mark)
            if number or value is not None:
                yield mark, "(no value)" if value is None else value if isinstance(value, str) else mark, number


class Survey:
    def __init__(self, journal: Journal, cited: Set[str]) -> None:
        self.gated: dict[str, None] = {}  # No more of them than the report can hold.
        self.gated_count, self.gate_error = 0, ""
        try:
            gated = journal.results.gated()
            self.gated = dict.fromkeys(islice(gated, MOST_ROWS))
            self.gated_count = len(self.gated) + sum(1 for _ in gated)
        except Refused as error:
            self.gate_error = str(error)
        ours = journal.results.table().columns[len(journal.get("columns")) :]
        kinds = {each.name.removeprefix("result."): each.kind for each in ours if each.name.startswith("result.")}
        self.keys = list(kinds)
        self.charts: list[Chart] = []
        schema = journal.get("schema")
        for key, kind in kinds.items():
            declared = _choices(schema.get("properties", {}).get(key), schema)
            if choices := declared or ([True, False] if kind == "bool" else []):
                self.charts.append(Chart(key, Counter(dict.fromkeys(map(ascii_json, choices), 0))))
        self._statuses: Counter[str] = Counter()
        self.picks = heapq.nsmallest(MOST_ROWS, self._count(journal, cited))

    def left_out(self, kept: list[Pick]) -> Counter[str]:
        left = self._statuses - Counter(row.status for row in kept)
        left["gated"] = self.gated_count - sum(row.item_id in self.gated for row in kept)
        return +left

    def _count(self, journal: Journal, cited: Set[str]) -> Iterator[Pick]:
        for index, item_id, status, text, tried in journal.browsing.every_row():
            self._statuses[status] += 1
            if status == "completed" and self.charts:
                result = json.loads(text)
                for chart in self.charts:
                    chart.counts[chart.mark(result)] += 1
            claims = [item_id in self.gated, status == "failed", item_id in cited, status == "completed", True]
            yield Pick(claims.index(True), index, item_id, status, tried)


def cause_mark(kind: str, error: str) -> str:
    return ascii_json(cause_of(kind, error))


def _choices(schema: Any, root: dict[str, Any], depth: int = 0) -> list[Any]:
    """Every value that the schema allows, or none if it does not list them."""
    if not isinstance(schema, dict) or depth > 8:  # A schema may refer to itself.
        return []
    if "enum" in schema or "const" in schema:
        return list(schema["enum"]) if "enum" in schema else [schema["const"]]
    if "$ref" in schema:
        section, _, name = schema["$ref"].removeprefix("#/").partition("/")
        return _choices(root.get(section, {}).get(name), root, depth + 1)
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        parts = [_choices(branch, root, depth + 1) for branch in branches]
    else:
        types = schema.get("type", [])
        listed: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
        parts = [listed.get(name, []) for name in ([types] if isinstance(types, str) else types)]
    return [value for part in parts for value in part] if all(parts) else []
