"""When rows ran: a bar for each of a few, or how many ended in each interval. Places are percentages."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from batch.journal.journal import Journal

_MOST_BARS, _INTERVALS = 300, 60
_DONE = "FROM rows JOIN attempts ON id = attempt WHERE rows.status IN ('completed', 'failed')"


class Bar(NamedTuple):
    item_id: str
    status: str
    lane: int
    left: float
    width: float
    seconds: float


@dataclass
class Timeline:
    seconds: float
    runs: int
    lanes: int = 0
    bars: list[Bar] = field(default_factory=list)
    intervals: list[Counter[str]] = field(default_factory=list)

    @property
    def busiest(self) -> int:
        return max(interval.total() for interval in self.intervals)


def read_timeline(journal: Journal, gated: Container[str]) -> Timeline | None:
    # Runs are laid end to end, or the night between two of them would be most of the picture.
    origins, seconds, rows = {}, 0.0, 0
    query = f"SELECT run, min(started_at), max(ended_at), count(*) {_DONE} GROUP BY run ORDER BY run"
    for run, first, last, number in journal.db.execute(query):
        origins[run] = first - seconds
        seconds, rows = seconds + last - first, rows + number
    if seconds <= 0:
        return None
    timeline = Timeline(seconds, len(origins))
    query = f"SELECT rows.item_id, rows.status, started_at, ended_at, run {_DONE}"
    spans = (
        (100 * (start - origins[run]) / seconds, 100 * (end - origins[run]) / seconds, item_id, status)
        for item_id, status, start, end, run in journal.db.execute(query)
    )
    if rows > _MOST_BARS:
        timeline.intervals = [Counter() for _ in range(_INTERVALS)]
        for _, right, _, status in spans:
            timeline.intervals[max(0, min(int(right * _INTERVALS / 100), _INTERVALS - 1))][status] += 1
        return timeline
    ends: dict[int, float] = {}
    for left, right, item_id, status in sorted(spans):
        lane = next((lane for lane, end in ends.items() if end <= left + 0.001), len(ends))
        ends[lane] = right
        shown = "gated" if item_id in gated else status
        timeline.bars.append(Bar(item_id, shown, lane, left, right - left, (right - left) * seconds / 100))
    timeline.lanes = len(ends)
    return timeline
