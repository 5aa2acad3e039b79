"""Handing alerts to the operator's hook, apart from the work, so that no hook can hold up a run."""

import logging
import queue
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, Literal

from fleet.errors import SettingsError
from fleet.frozen import Frozen
from fleet.text.names import load_object
from fleet.threads.once import PerProcess
from fleet.threads.pool import in_background

log = logging.getLogger(__name__)

HOOK_SECONDS = 10
MOST_WAITING = 1000

AlertKind = Literal["timeout", "failure", "takeover", "budget", "disk", "missing_tool", "no_worker"]


class Alert(Frozen):
    kind: AlertKind
    # Empty, as are the role and the scope, when it is about a worker.
    run_id: str
    # None when it is about the run's planning or its merge.
    task_id: str | None
    role: str
    scope: str
    worker: str
    time: datetime
    text: str


class Alerts:
    def __init__(self, hook: str | Callable[..., Any] | None, run_function: Callable[..., Any]) -> None:
        """`run_function(function, argument, seconds=)` calls a user's function on a thread that can be given up on."""
        self._hook = load_object(hook) if isinstance(hook, str) else hook
        if hook and not callable(self._hook):
            raise SettingsError(f"alert_hook = {hook!r} is not a function. Name one, as 'package.module:name'.")
        self._run_function = run_function
        self._waiting = PerProcess(self._start)  # a thread does not survive a fork

    def send(self, alert: Alert) -> None:
        if not self._hook:
            return
        try:
            self._waiting().put_nowait(alert)
        except queue.Full:
            log.warning("A %s alert is dropped: %d wait for the hook already.", alert.kind, MOST_WAITING)

    def drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._hook and self._waiting().unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.02)

    def _start(self) -> queue.Queue[Alert]:
        waiting = queue.Queue[Alert](MOST_WAITING)
        in_background("alerts", partial(self._deliver, waiting))
        return waiting

    def _deliver(self, waiting: queue.Queue[Alert]) -> None:
        while True:
            alert = waiting.get()
            try:
                self._run_function(self._hook, alert, seconds=HOOK_SECONDS)
            except Exception as error:
                log.warning("The alert hook failed on a %s of run %s: %r", alert.kind, alert.run_id, error)
            finally:
                waiting.task_done()
