"""Celery's thread pool, as a worker with hundreds of slots needs it.

Celery's lists of requests, its rate limits and its events are not safe on several threads. So a task's thread only runs
the task, and the consumer's thread tells Celery that it started and ended, as it does on prefork.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.concurrency.base import BasePool
from celery.worker import state

from fleet.threads.pool import start

log = logging.getLogger("fleet.worker")

_DRAIN_POLL_SECONDS = 0.02


class StepThreads(BasePool):  # type: ignore[misc]
    """Its threads are daemons, so a cold shutdown does not wait for them. The consumer keeps to its size."""

    body_can_be_buffer = True
    signal_safe = False

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._unreported = 0
        self._endings: deque[Callable[[], Any]] = deque()

    def on_apply(
        self,
        target: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        callback: Callable[..., Any],
        accept_callback: Callable[..., Any],
        error_callback: Callable[..., Any],
        **_: Any,
    ) -> None:
        def run() -> None:
            try:
                self._endings.append(partial(callback, target(*args, **kwargs)))
            except BaseException:  # Celery's tracer itself has failed, and the slot must still be freed
                self._endings.append(partial(error_callback, ExceptionInfo()))

        accept_callback(os.getpid(), time.monotonic())
        Context().run(start, run, is_step=True)
        self._unreported += 1

    def report_endings(self) -> None:
        while self._endings:
            self._unreported -= 1
            try:
                self._endings.popleft()()
            except Exception:
                log.exception("Celery could not take note of a task's end.")

    def register_with_event_loop(self, loop: Any) -> None:
        loop.on_tick.add(self.report_endings)

    def on_stop(self) -> None:
        """Wait for the tasks, until a cold shutdown is asked for. From 5.5 on, that calls this too."""
        while self._unreported and not state.should_terminate:
            time.sleep(_DRAIN_POLL_SECONDS)
            self.report_endings()

    def terminate_job(self, pid: int, signal: int | None = None) -> None:
        """A thread cannot be killed. Cancelling its run stops it."""
