"""Showing a run's progress on stderr: live on a terminal, a line at a time in a pipe."""

import sys
import time
from typing import TYPE_CHECKING

from fleet.cli.tables import items_line, make_console, waiting_line
from fleet.cli.text import one_line, tell
from fleet.results import Event, ItemCounts, RunResult, WaitingFor

if TYPE_CHECKING:
    from fleet.cli.board import Board

# Between two lines on one task's items.
_ITEMS_SECONDS = 5


class Lines:
    wants_status = False

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._next_items_line: dict[str | None, float] = {}

    def event(self, event: Event) -> None:
        if event.type in ("run", "task") and event.status and event.status not in ("pending", "waiting_dependency"):
            subject = f"task {event.task_id}" if event.type == "task" else "run"
            cause = f": {event.text}" if event.text and event.status != "succeeded" else ""
            self._tell(f"{subject} {event.status}{cause}")
        elif event.type == "waiting":
            self._tell(waiting_line(WaitingFor(text=event.text or "", **event.data)))
        elif event.type == "items":
            items, now = ItemCounts.model_validate(event.data), time.monotonic()
            if not items.left or now >= self._next_items_line.get(event.task_id, now):
                self._next_items_line[event.task_id] = now + _ITEMS_SECONDS
                self._tell(f"task {event.task_id}: {items_line(items, event.data.get('cost_usd'))}")

    def _tell(self, text: str) -> None:
        tell(f"[{time.monotonic() - self._started:6.1f}s] {one_line(text)}")

    def status(self, result: RunResult) -> None:
        pass

    def clear(self) -> None:
        pass


def make_display() -> "Lines | Board":
    if not sys.stderr.isatty() or make_console(stderr=True).is_dumb_terminal:
        return Lines()
    from fleet.cli.board import Board

    return Board()
