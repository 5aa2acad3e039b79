"""Waiting for a patched `threading.Lock` that real threads share.

gevent wakes a waiter through the event loop of the thread that releases. A tool's thread stops running its loop when
its call ends, so that waiter would sleep for ever. Here each waiter is woken through its own loop.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gevent
import gevent.event
import gevent.lock
import gevent.thread  # type: ignore[import-not-found]

_take = partial(gevent.lock.BoundedSemaphore.acquire, blocking=False)


def install() -> None:
    locks: Any = gevent.thread.LockType
    gevents_acquire, gevents_release = locks.acquire, locks.release

    def acquire(lock: Any, blocking: bool = True, timeout: float | None = -1) -> bool:
        limit = None if timeout == -1 else timeout
        if not blocking or (limit or 0) < 0:  # no wait, or an error to raise
            return bool(gevents_acquire(lock, blocking, timeout))
        return _take(lock) or _wait_for(lock, None if limit is None else time.monotonic() + limit)

    def release(lock: Any) -> int:
        count: int = gevents_release(lock)
        for wake in list(lock.fleet_waiters):
            with suppress(ValueError):  # its thread has just ended
                wake()
        return count

    locks.fleet_waiters = ()
    locks.acquire, locks.release = acquire, release


def _wait_for(lock: Any, deadline: float | None) -> bool:
    loop: Any = gevent.get_hub().loop
    released = gevent.event.Event()
    wake = partial(loop.run_callback_threadsafe, released.set)
    waiters: list[Callable[[], object]] = vars(lock).setdefault("fleet_waiters", [])
    waiters.append(wake)
    try:
        with loop.async_() as keep_alive:  # A loop with nothing to wait for would exit.
            keep_alive.start(lambda: None)
            while not _take(lock):
                if not released.wait(None if deadline is None else max(deadline - time.monotonic(), 0)):
                    return False
                released.clear()
        return True
    finally:
        waiters.remove(wake)
