"""The ORM inside a tool. Django closes connections at the end of a request, and a tool has none."""

import _queue
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from typing import Any

from asgiref.sync import AsyncToSync
from django.db import connections, reset_queries

from fleet.threads.native import home_hubs, original, under_gevent


@contextmanager
def own_connections() -> Iterator[None]:
    """Close what the tool opened, whatever CONN_MAX_AGE says: its thread may be idle for hours."""
    # Only a test's own thread has any open already.
    kept = [each for each in connections.all(initialized_only=True) if each.connection is not None]
    before = getattr(AsyncToSync.executors, "current", None)
    beside = AsyncToSync.executors.current = _ThreadBeside()
    try:
        yield
    finally:
        AsyncToSync.executors.current = before
        beside.shutdown()
        for each in connections.all(initialized_only=True):
            if each not in kept:
                each.close()
        if not kept:
            reset_queries()


class _ThreadBeside(Executor):
    """Where an async tool's queries run.

    Under gevent, asgiref's own thread would be a greenlet. It would see the tool's event loop, and Django would refuse
    the query as async-unsafe.
    """

    def __init__(self) -> None:
        self._jobs: _queue.SimpleQueue[Callable[[], None] | None] | None = None

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._jobs is None:
            self._jobs = _queue.SimpleQueue()
            original("start_new_thread")(_serve, (self._jobs, home_hubs.get(original("get_ident")())))
        future: Future[Any] = Future()
        self._jobs.put(partial(_settle, future, partial(function, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._jobs is not None:
            self._jobs.put(None)
            self._jobs = None


def _serve(jobs: "_queue.SimpleQueue[Callable[[], None] | None]", home: Any) -> None:
    me = original("get_ident")()
    home_hubs[me] = home  # so that this thread too may use the Fleet
    try:
        while job := jobs.get():
            job()
    finally:
        del home_hubs[me]
        connections.close_all()
        if under_gevent():
            from fleet.threads.gevent_support import leave_thread

            leave_thread()


def _settle(future: Future[Any], call: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
