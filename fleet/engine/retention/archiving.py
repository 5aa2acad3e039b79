"""The reconciler's care of the archive. It is a job of its own, since a copy takes longer than a heartbeat."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from fleet.engine.parts import WorkerParts
from fleet.engine.retention.removal import archive_run, delete_run
from fleet.errors import RunNotFound
from fleet.store.scripts import Declined

log = logging.getLogger(__name__)

_DAY = 86_400
_LEAST_PAUSE, _MOST_PAUSE, _PAUSE_AFTER_FAILURE = 1, 600, 60
# More in a row mean that the store is down, and not that some runs cannot be moved.
_MOST_FAILURES = 20


class Archiver:
    def __init__(self, parts: WorkerParts) -> None:
        self._parts = parts
        self._age = parts.settings.archive.after_days * _DAY
        self._next_round = self._next_search = 0.0
        self._failures = 0

    def go_on(self) -> None:
        if self._parts.settings.archive.url and time.monotonic() >= self._next_round:
            self._next_round, self._failures = time.monotonic() + _LEAST_PAUSE, 0
            self._attempt(self._round, "the archive")

    def _round(self) -> None:
        parts = self._parts
        parts.archive.catalog.complete()
        for run_id in parts.archive.catalog.expired():
            self._attempt(partial(delete_run, parts, run_id), f"expired run {run_id}")
        if self._age and time.monotonic() >= self._next_search:
            redis: Any = parts.redis
            seconds, microseconds = redis.time()
            for run_id in parts.archive.ended_before(seconds + microseconds / 1e6 - self._age):
                self._attempt(partial(archive_run, parts, run_id), f"run {run_id}")
            self._next_search = time.monotonic() + min(self._age / 10, _MOST_PAUSE)

    def _attempt(self, act: Callable[[], object], what: str) -> None:
        if self._failures >= _MOST_FAILURES or self._parts.leases.stopping:
            return
        try:
            with suppress(RunNotFound, Declined):  # deleted, archived or resumed just now, or it still has chores
                act()
            self._failures = 0
        except Exception as error:
            self._failures += 1
            self._next_round = time.monotonic() + _PAUSE_AFTER_FAILURE
            log.warning("Archiving failed for %s, and will be tried again: %s", what, self._parts.redact(str(error)))
