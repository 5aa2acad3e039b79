"""A bounded pool of real threads, whose calls can be given up on."""

import os
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from fleet.threads.native import Call, held_lock, home_hubs, original, under_gevent

_T = TypeVar("_T")

# Calls of one function that may be left hanging, before it is refused until one of them ends.
MAX_ABANDONED = 256


class Abandoned(TimeoutError):
    """The call passed its limit. It may still be running."""


class _Signal:
    """Set by a real thread. Waiting for it blocks only the caller's greenlet."""

    def __init__(self) -> None:
        self.hub: Any = None
        if under_gevent():
            import gevent.event

            from fleet.threads.gevent_support import install

            self.hub = gevent.get_hub()
            install(self.hub)
            self._event = gevent.event.Event()
        else:
            self._lock = held_lock()

    def set(self) -> None:
        if self.hub is None:
            self._lock.release()
        else:
            self.hub.loop.run_callback_threadsafe(self._event.set)

    def wait(self, seconds: float) -> bool:
        if self.hub is None:
            return bool(self._lock.acquire(timeout=min(seconds, threading.TIMEOUT_MAX) or -1))
        with self.hub.loop.async_() as keep_alive:  # A loop with nothing to wait for would exit.
            keep_alive.start(lambda: None)
            return bool(self._event.wait(seconds or None))


class _Thread:
    """Unknown to `threading`, so the process does not wait for it at exit."""

    def __init__(self) -> None:
        self._wake = held_lock()
        self._work: Callable[[], bool] | None = None
        original("start_new_thread")(self._serve, ())

    def give(self, work: Callable[[], bool] | None) -> None:
        """The thread ends when it is given nothing, or when its work returns False."""
        self._work = work
        self._wake.release()

    def _serve(self) -> None:
        while self._wake.acquire():
            work, self._work = self._work, None
            if work is None or not work():
                break
            del work
        if home_hubs.pop(original("get_ident")(), None) is not None:
            from fleet.threads.gevent_support import leave_thread

            leave_thread()


class ThreadPool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._slots = threading.BoundedSemaphore(self._size)
        self._lock = original("allocate_lock")()  # Never held while waiting.
        self._idle: list[_Thread] = []
        self._abandoned: Counter[str] = Counter()

    def run(self, function: Callable[[], _T], *, seconds: float = 0, name: str = "") -> _T:
        """The clock starts when a thread is free. An abandoned call gives its place to a new thread."""
        if self._pid != os.getpid():  # Threads do not survive a fork.
            self._reset()
        with self._slots:
            if self._abandoned[name] >= MAX_ABANDONED:
                raise RuntimeError(f"{MAX_ABANDONED} earlier calls of {name} still hang, so this one was not started.")
            return self._run(Call(function), seconds, name)

    def _run(self, call: Call[_T], seconds: float, name: str) -> _T:
        signal = _Signal()
        finished = abandoned = False
        with self._lock:
            thread = self._idle.pop() if self._idle else _Thread()

        def work() -> bool:
            nonlocal finished
            if signal.hub is not None:
                home_hubs[original("get_ident")()] = signal.hub
            call.run()
            with self._lock:
                finished = True
                if abandoned:
                    self._abandoned[name] -= 1
                    return False
                self._idle.append(thread)
            signal.set()
            return True

        try:
            thread.give(work)
            signal.wait(seconds)
        finally:
            with self._lock:
                abandoned = not finished
                self._abandoned[name] += abandoned
        if abandoned:
            raise Abandoned(f"{name} did not finish within {seconds:g} s.")
        return call.result()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for thread in idle:
            thread.give(None)
