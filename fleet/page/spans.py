"""Where a step's time went, read from its journal."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from fleet.page.steps import Step, is_users_function
from fleet.states import TaskStatus

# Where two overlap, as parallel calls do, the earlier here is shown.
KINDS = {
    "model": "Model",
    "tool": "Tools",
    "quota": "Waiting for quota",
    "failed": "Failed calls",
    "person": "Waiting for a person",
    "stopped": "Cut short",
    "queue": "Queued",
    "items": "Working on items",
    "going": "Under way",
    "other": "Other",
}
WAITS = ("quota", "person", "queue")
_NOW_DOING = {TaskStatus.WAITING_APPROVAL: "person", TaskStatus.PENDING: "queue"}


class Span(NamedTuple):
    kind: str
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def spans_of(step: Step, now: float) -> list[Span]:
    """In order, and without overlaps, so that they add up to the time that the step took."""
    return _flattened(
        [span for span in (*_outline(step, now), *_recorded(step, now), *_cut_short(step)) if span.seconds > 0]
    )


def totals(spans: Iterable[Span]) -> dict[str, float]:
    sums = dict.fromkeys(KINDS, 0.0)
    for span in spans:
        sums[span.kind] += span.seconds
    return sums


def _cut_short(step: Step) -> Iterator[Span]:
    """What a cancel interrupts is never recorded, though a model's call is charged."""
    times = [entry.time.timestamp() for entry in step.journal]
    for start, end in step.stopped:
        yield Span("stopped", max([start, *(at for at in times if at <= end)]), end)


def _outline(step: Step, now: float) -> Iterator[Span]:
    end = step.ended or now
    if step.ready is not None:
        yield Span("queue", step.ready, step.started or end)
        if step.started:
            yield Span("items" if step.items else "other", step.started, end)


def _recorded(step: Step, now: float) -> Iterator[Span]:
    """A failed call and a wait for a person have no length of their own: they fill the time since the last entry."""
    since, epoch = None, None
    for entry in step.journal:
        ended = entry.time.timestamp()
        if entry.epoch != epoch:
            is_current = step.started is not None and ended >= step.started
            since, epoch = step.started if is_current else None, entry.epoch
        began = ended - entry.seconds
        if entry.kind == "reply":
            yield Span("quota", began, began + entry.waited)
            yield Span("model", began + entry.waited, ended)
        elif entry.kind == "tool" or is_users_function(entry):
            yield Span("tool", began, ended)
        elif entry.kind in ("failure", "decision") and since is not None:
            yield Span("failed" if entry.kind == "failure" else "person", since, ended)
        since = ended
    if step.started and not step.ended and not step.items:
        yield Span(_NOW_DOING.get(step.status, "going"), max(since or 0, step.started), now)


def _flattened(spans: list[Span]) -> list[Span]:
    edges = sorted(edge for span in spans for edge in ((span.start, span.kind, 1), (span.end, span.kind, -1)))
    flat: list[Span] = []
    open_now = Counter[str]()
    for (start, kind, change), (end, _, _) in pairwise(edges):
        open_now[kind] += change
        shown = next((name for name in KINDS if open_now[name] > 0), None)
        if shown and end > start:
            if flat and (flat[-1].kind, flat[-1].end) == (shown, start):
                start = flat.pop().start
            flat.append(Span(shown, start, end))
    return flat
