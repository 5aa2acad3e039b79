"""Stopping a step wherever it is blocked, on gevent and on prefork.

Celery's own soft limit does not serve: gevent ignores it, and it would count the waits for quota.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fleet.threads.native import under_gevent


class Revoked(BaseException):
    """The step is no longer this worker's: its run was cancelled, or another worker took it over."""


class HandOver(BaseException):
    """The worker is stopping, and the step has no paid work under way."""


class TimeUp(BaseException):
    """The attempt has used its soft time limit."""


class Interrupter:
    """Made by the greenlet or process that runs the step. `poke` comes from the thread that renews leases."""

    def __init__(self) -> None:
        self.revoked = False
        self.stopping = False
        self._deadline: float | None = None
        self._waits = 0
        self._waiting_since = 0.0
        self._shields = 0
        self._unwinding = False
        self._owner: Any = None
        self._hub: Any = None
        self.is_parallel = False

    @contextmanager
    def armed(self) -> Iterator[None]:
        previous = None
        if under_gevent():
            import gevent

            self._owner, self._hub = gevent.getcurrent(), gevent.get_hub()
        elif threading.current_thread() is threading.main_thread():
            # The signal of Celery's soft limit, which from here on fires only when this clock agrees.
            previous = signal.signal(signal.SIGUSR1, lambda *_: self._deliver())
            self._owner = threading.get_ident()
        try:
            yield
        finally:
            self._owner = None
            if previous is not None:
                signal.signal(signal.SIGUSR1, signal.SIG_IGN)

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        self._deadline = time.monotonic() + seconds if seconds else None
        try:
            yield
        finally:
            self._deadline = None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Time that is not the step's fault."""
        if not self._waits:
            self._waiting_since = time.monotonic()
        self._waits += 1
        try:
            yield
        finally:
            if self._waits == 1 and self._deadline is not None:
                self._deadline += time.monotonic() - self._waiting_since
            self._waits -= 1

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """A write to the record, which is neither interrupted nor timed."""
        self._shields += 1
        try:
            with self.waiting():
                yield
        finally:
            self._shields -= 1

    def check(self) -> None:
        """Before anything that costs."""
        if self.revoked:
            raise Revoked
        if self.stopping:
            raise HandOver

    def overdue_seconds(self) -> float:
        deadline = self._deadline
        return 0 if deadline is None or self._waits else max(time.monotonic() - deadline, 0)

    def poke(self) -> None:
        owner = self._owner
        if owner is None or self._due() is None:
            return
        if self._hub is None:
            signal.pthread_kill(owner, signal.SIGUSR1)
        else:
            self._hub.loop.run_callback_threadsafe(self._deliver)

    def _due(self) -> type[BaseException] | None:
        if self._shields or self._unwinding:
            return None
        if self.revoked:
            return Revoked
        if self.stopping and self._waits and not self.is_parallel:
            return HandOver
        return TimeUp if self.overdue_seconds() else None

    def _deliver(self) -> None:
        # Asked again here, since the step may have moved on after the poke.
        if self._owner is None or (interrupt := self._due()) is None:
            return
        self._deadline, self._unwinding = None, interrupt is not TimeUp
        if self._hub is None:
            raise interrupt
        self._owner.throw(interrupt())
