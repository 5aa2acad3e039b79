"""The operating system's own threads and locks, and the way back from one of them to gevent's loop."""

import _thread
import contextvars
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")

# For each pool thread under gevent, the hub of the thread that gave it work.
home_hubs: dict[int, Any] = {}


def under_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("socket"))


def original(name: str) -> Any:
    """An attribute of `_thread` as it was before any patching."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(_thread, name)


def held_lock() -> Any:
    lock = original("allocate_lock")()
    lock.acquire()
    return lock


class Call(Generic[_T]):
    """A function to run elsewhere in the caller's context variables, and what came of it."""

    def __init__(self, function: Callable[[], _T]) -> None:
        self._function = function
        self._context = contextvars.copy_context()
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error

    def result(self) -> _T:
        if self._error is None:
            return self._value
        if isinstance(self._error, Exception):
            raise self._error
        # A function's `sys.exit()` must not end the worker, or pass for a cancellation.
        raise RuntimeError(f"It ended with {self._error!r}.") from self._error


def in_event_loop(function: Callable[[], _T]) -> _T:
    """Call something that uses the worker's Redis pool, which under gevent belongs to one thread."""
    hub = home_hubs.get(original("get_ident")())
    if hub is None:
        return function()
    import gevent

    call, done = Call(function), held_lock()

    def work() -> None:
        call.run()
        done.release()

    hub.loop.run_callback_threadsafe(gevent.spawn, work)
    done.acquire()
    return call.result()
