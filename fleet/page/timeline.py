"""Steps laid out on one axis of time. Positions are percentages of its width."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from fleet.page.spans import WAITS, Span, spans_of, totals
from fleet.page.steps import Step

# A night spent waiting for a person would otherwise squeeze all the work into one pixel.
LEAST_CUT_SECONDS = 60
_MOST_TICKS = 6
_MOST_SLOWEST = 10
_ROUND_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800)
# Narrower than a pixel.
_LEAST_WIDTH = 0.03


class Bar(NamedTuple):
    kind: str
    left: float
    width: float
    seconds: float


@dataclass(frozen=True)
class Row:
    step: Step
    bars: list[Bar]
    totals: dict[str, float]

    @property
    def worked(self) -> float:
        """Without its waits for a worker, for quota and for a person."""
        return sum(seconds for kind, seconds in self.totals.items() if kind not in WAITS)


class Axis:
    """Long spells in which no step was queued or at work are cut out of it."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._start = min(span.start for span in spans)
        end = max(span.end for span in spans)
        self._cuts = _idle(sorted((span.start, span.end) for span in spans if span.kind != "person"), self._start, end)
        self._cut_before = [0.0, *accumulate(stop - start for start, stop in self._cuts)]
        self.seconds_cut = self._cut_before[-1]
        self.seconds = max(end - self._start - self.seconds_cut, 0.001)

    def place(self, moment: float) -> float:
        passed = bisect_right(self._cuts, moment, key=lambda cut: cut[0])
        still_to_pass = max(self._cuts[passed - 1][1] - moment, 0) if passed else 0
        return round(100 * (moment - self._start - self._cut_before[passed] + still_to_pass) / self.seconds, 3)

    @property
    def cuts(self) -> list[float]:
        return [self.place(start) for start, _ in self._cuts]

    @property
    def ticks(self) -> list[tuple[float, float]]:
        """Each with its position and its seconds."""
        steps = (*_ROUND_SECONDS, 3600 * (self.seconds // (3600 * _MOST_TICKS) + 1))
        step = next(step for step in steps if self.seconds / step <= _MOST_TICKS)
        # The last label needs room to its right.
        marks = [number * step for number in range(int(0.92 * self.seconds / step) + 1)]
        return [(round(100 * seconds / self.seconds, 3), seconds) for seconds in marks]


@dataclass(frozen=True)
class Timeline:
    axis: Axis
    rows: dict[str, Row]
    on_path: dict[str, float]
    overall: dict[str, float]

    @property
    def slowest(self) -> list[Row]:
        ranked = sorted((row for row in self.rows.values() if row.step.is_task and row.worked), key=lambda r: -r.worked)
        return ranked[:_MOST_SLOWEST]


def lay_out_time(steps: Sequence[Step], path: Sequence[Step], now: float) -> Timeline | None:
    spans = {step.task_id: spans_of(step, now) for step in steps}
    every = [span for each in spans.values() for span in each]
    if not every:
        return None
    axis = Axis(every)
    rows = {step.task_id: Row(step, _bars(spans[step.task_id], axis), totals(spans[step.task_id])) for step in steps}
    # What a resume replaced is drawn, but the run's end did not wait for it.
    on_path = totals(span for step in path for span in spans.get(step.task_id, ()) if span.end > (step.ready or 0))
    return Timeline(axis, rows, on_path, totals(every))


def _bars(spans: Iterable[Span], axis: Axis) -> list[Bar]:
    placed = ((span, axis.place(span.start), axis.place(span.end)) for span in spans)
    return [
        Bar(span.kind, left, round(max(right - left, _LEAST_WIDTH), 3), span.seconds)
        for span, left, right in placed
        if span.kind != "other" or right - left >= _LEAST_WIDTH
    ]


def _idle(busy: list[tuple[float, float]], start: float, end: float) -> list[tuple[float, float]]:
    gaps, reached = [], start
    for begins, ends in [*busy, (end, end)]:
        if begins > reached:
            gaps.append((reached, begins))
        reached = max(reached, ends)
    working = end - start - sum(stop - begin for begin, stop in gaps)
    # A stub of each stays, to show what the wait was for.
    return [(begin + working / 20, stop) for begin, stop in gaps if stop - begin > max(LEAST_CUT_SECONDS, working)]
