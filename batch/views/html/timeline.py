"""When rows ran: a bar for each of a few, or how many ended in each interval. Places are percentages."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from batch.journal.journal import Journal

_MOST_BARS, _INTERVALS = 300, 60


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
    for run, first, last, number in journal.browsing.run_spans():
        origins[run] = first - seconds
        seconds, rows = seconds + last - first, rows + number
    if seconds <= 0:
        return None
    timeline = Timeline(seconds, len(origins))
    spans = (
        (100 * (start - origins[run]) / seconds, 100 * (end - origins[run]) / seconds, item_id, status)
        for item_id, status, start, end, run in journal.browsing.row_spans()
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
