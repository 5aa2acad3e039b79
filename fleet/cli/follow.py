"""Waiting for a run, with its progress shown and its questions asked."""

import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from fleet.cli.asking import Asker, has_terminal
from fleet.cli.progress import make_display
from fleet.cli.text import tell
from fleet.client import Fleet
from fleet.errors import RedisUnavailable
from fleet.results import RunResult
from fleet.run import OUTAGE_SECONDS, Run, is_at_rest
from fleet.store.connection import explained

POLL_SECONDS = 0.05
CHECK_SECONDS = 2


def follow(fleet: Fleet, run: Run, *, after: str | None = None, asker: Asker | None = None) -> RunResult:
    """Until the run is final, or waits for a person who is not here. Events up to `after` are not shown."""
    follower = _Follower(fleet, run, after, asker if has_terminal() else None)
    last_heard, is_cut_off = time.monotonic(), False
    try:
        while True:
            try:
                with explained(fleet.parts.url):
                    if result := follower.look():
                        return result
                last_heard, is_cut_off = time.monotonic(), False
            except RedisUnavailable as error:
                if time.monotonic() - last_heard > OUTAGE_SECONDS:
                    raise
                if not is_cut_off:
                    tell(f"{error} Trying again for {OUTAGE_SECONDS} s.")
                is_cut_off = True
            time.sleep(POLL_SECONDS)
    finally:
        follower.display.clear()


class _Follower:
    def __init__(self, fleet: Fleet, run: Run, after: str | None, asker: Asker | None) -> None:
        self.display = make_display()
        self._fleet = fleet
        self._run = run
        self._after = after
        self._asker = asker
        self._is_stale = True
        self._next_status = 0.0
        self._next_check = time.monotonic() + CHECK_SECONDS
        self._warned: set[str] = set()

    def look(self) -> RunResult | None:
        self._show_events()
        if time.monotonic() >= self._next_check and self._is_abandoned():
            return self._run.status()
        if not self._is_stale:
            return None
        is_resting = is_at_rest(self._run.summary().status)
        if not is_resting and not (self.display.wants_status or self._asker):
            self._is_stale = False
        elif is_resting or time.monotonic() >= self._next_status:
            return self._read_status()
        return None

    def _show_events(self) -> None:
        while page := self._run.read_events(self._after):
            self._after, self._is_stale = page[-1].id, True
            for event in page:
                self.display.event(event)

    def _read_status(self) -> RunResult | None:
        started = time.monotonic()
        result = self._run.status()
        # A large run is slow to read, and is read less often.
        self._next_status = time.monotonic() + max(0.1, 10 * (time.monotonic() - started))
        if self._asker and (request := self._asker.next_request(result)):
            self.display.clear()
            self._asker.ask(request)
        elif is_at_rest(result.status):
            self._show_events()
            return result
        else:
            self._is_stale = False
            self.display.status(result)
        return None

    def _is_abandoned(self) -> bool:
        """Whether no worker will come. Where one may yet, this warns."""
        self._next_check, self._is_stale = time.monotonic() + CHECK_SECONDS, True
        parts = self._fleet.parts
        if lane := parts.reader(self._run.id).state().lane:
            from fleet.local.lanes import is_abandoned
            from fleet.local.session import adopt_if_abandoned

            if not parts.settings.lane:
                return is_abandoned(parts, lane)
            adopt_if_abandoned(self._fleet, self._run)
            return False
        for warning in self._run.warnings():
            if warning not in self._warned:
                self._warned.add(warning)
                tell(f"Warning: {warning}")
        return False


def last_event(run: Run) -> str | None:
    last = deque(run.events(follow=False), maxlen=1)
    return last[0].id if last else None


@contextmanager
def signals_interrupt() -> Iterator[None]:
    """Treat being told to stop, or losing the terminal, as Ctrl-C. What `nohup` ignores stays ignored."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if is_main and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
