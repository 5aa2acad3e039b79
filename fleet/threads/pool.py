"""Threads whose calls can be given up on. The standard pool cannot do that, and makes the process wait at exit."""

import contextvars
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from fleet.threads import cores
from fleet.threads.interrupts import Interrupt, checkpoint, holding, wait_for
from fleet.threads.once import PerProcess

_T = TypeVar("_T")

# Calls of one function that may be left hanging, before it is refused until one of them ends.
MAX_ABANDONED = 256
_IDLE_SECONDS = 60


class Abandoned(TimeoutError):
    """The call passed its limit. It may still be running."""


def gevent_hub() -> object:
    """In a program that is patched for gevent, a thread is a greenlet, and runs only while its own hub does."""
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["gevent"].get_hub() if monkey and monkey.is_module_patched("threading") else None


@cache
def _idle(pid: int, hub: object, is_step: bool) -> "list[SimpleQueue[Callable[[], None]]]":
    """The inboxes of the threads that have no work. Threads do not survive a fork."""
    return []


def start(function: Callable[[], _T], *, is_step: bool = False) -> Future[_T]:
    """Call `function` on a daemon thread, in a copy of the caller's context variables. Steps share a core."""
    future: Future[_T] = Future()
    future.set_running_or_notify_cancel()  # It cannot be cancelled.
    work = partial(_settle, future, partial(contextvars.copy_context().run, function))
    try:
        _idle(os.getpid(), gevent_hub(), is_step).pop().put(work)
    except IndexError:
        inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        inbox.put(work)
        in_background("step" if is_step else "fleet", partial(_serve, inbox, is_step))
    return future


def in_background(name: str, function: Callable[[], object]) -> None:
    """On a new daemon thread, which has neither the caller's context variables nor its core."""

    def run() -> None:
        cores.release()
        function()

    threading.Thread(target=contextvars.Context().run, args=(run,), name=name, daemon=True).start()


def _serve(inbox: "SimpleQueue[Callable[[], None]]", is_step: bool) -> None:
    idle = _idle(os.getpid(), gevent_hub(), is_step)
    with cores.member() if is_step else nullcontext():
        while True:
            try:
                work = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                try:
                    idle.remove(inbox)
                except ValueError:  # it was taken just now
                    continue
                return
            work()
            del work
            idle.append(inbox)


def _settle(future: Future[_T], function: Callable[[], _T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


def has_ended(future: Future[_T], seconds: float | None = None) -> bool:
    """Wait for it. An interrupt ends the wait, and leaves the call running."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    return wait_for(done, seconds)


def interruptibly(function: Callable[[], _T]) -> _T:
    """For a blocking call that nothing can wake, such as a name lookup."""
    has_ended(future := start(function))
    return future.result()


def at_once(jobs: Sequence[Callable[[], _T]], *, most: int) -> list[_T]:
    """An error is raised only when all have ended, so that it does not throw away what the others have paid for."""
    slots, futures = threading.Semaphore(most), []
    for job in jobs:
        slots.acquire()
        futures.append(start(job))
        futures[-1].add_done_callback(lambda _: slots.release())
    errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise next((error for error in errors if isinstance(error, Interrupt)), errors[0])
    return [future.result() for future in futures]


class ThreadPool:
    """Runs up to `size` calls at a time. One that is abandoned no longer counts."""

    is_concurrent = True

    def __init__(self, size: int) -> None:
        self._slots = PerProcess(partial(threading.Semaphore, size))
        self._abandoned = PerProcess(dict[str, set[Future[Any]]])

    def run(self, function: Callable[[], _T], *, seconds: float = 0, name: str = "") -> _T:
        """The clock starts when a thread is free."""
        hanging = self._abandoned().setdefault(name, set())
        with holding(self._slots()):
            if len(hanging) >= MAX_ABANDONED:
                raise RuntimeError(f"{MAX_ABANDONED} earlier calls of {name} still hang, so this one was not started.")
            checkpoint()
            future = start(function)
            try:
                if not has_ended(future, seconds or None):
                    raise Abandoned(f"{name} did not finish within {seconds:g} s.")
            except BaseException:
                hanging.add(future)
                future.add_done_callback(hanging.discard)
                raise
        error = future.exception()
        if error and not isinstance(error, Exception | Interrupt):  # a function's `sys.exit()` must not end the worker
            raise RuntimeError(f"It ended with {error!r}.") from error
        return future.result()
