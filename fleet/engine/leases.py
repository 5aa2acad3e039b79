"""Renewing this process's leases from a real thread, which goes on while the steps' own thread is busy."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fleet.engine.interrupts import Interrupter
from fleet.settings import Settings
from fleet.store.connection import OUTAGES, connect
from fleet.store.keys import Keys
from fleet.store.scripts import Scripts
from fleet.threads.native import original, under_gevent

log = logging.getLogger(__name__)

BEATS_A_LEASE = 6
_TICK_SECONDS = 0.1
# A step this far past its limit, or an event loop that is silent for this long, is stuck where no interrupt reaches it.
# Its leases are left to run out.
_STUCK_SECONDS = 30


@dataclass(frozen=True)
class _Held:
    claim: dict[str, Any]
    interrupter: Interrupter


class Leases:
    def __init__(self, settings: Settings, keys: Keys) -> None:
        self._settings = settings
        self._keys = keys
        self._held: dict[str, _Held] = {}
        self._thread_of: int | None = None
        self._hub: Any = None
        self._pinged_at: float | None = None
        self.stopping = False

    @contextmanager
    def holding(self, claim: dict[str, Any], interrupter: Interrupter) -> Iterator[None]:
        if self._thread_of != os.getpid():
            self._thread_of = os.getpid()
            if under_gevent():
                import gevent

                self._hub = gevent.get_hub()
            original("start_new_thread")(self._keep, ())
        interrupter.stopping = self.stopping
        self._held[claim["token"]] = _Held(claim, interrupter)
        try:
            yield
        finally:
            del self._held[claim["token"]]

    def close(self) -> None:
        self._thread_of = None

    def _keep(self) -> None:
        # A connection of its own, since under gevent a socket belongs to one thread.
        redis = connect(self._settings.redis_url or "", connections=1)
        scripts = Scripts(redis, self._keys, self._settings.lane)
        beat, renewed, revocations = self._settings.worker.lease_seconds / BEATS_A_LEASE, 0.0, None
        while self._thread_of == os.getpid():
            time.sleep(_TICK_SECONDS)
            if not (held := list(self._held.values())):
                continue
            try:
                # One cheap read tells whether anything was cancelled, so that the spending stops before the next beat.
                latest = redis.get(self._keys.shared("revocations"))
                if latest != revocations or time.monotonic() - renewed >= beat:
                    renewed = time.monotonic()
                    self._renew(scripts, held)
                    revocations = latest
            except OUTAGES:
                pass
            except Exception:
                log.exception("Could not renew the leases")
            for each in held:
                each.interrupter.stopping = self.stopping
                each.interrupter.poke()
        redis.connection_pool.disconnect()

    def _is_loop_stuck(self) -> bool:
        pinged_at = self._pinged_at
        if pinged_at is None and self._hub is not None:
            self._pinged_at = time.monotonic()
            self._hub.loop.run_callback_threadsafe(setattr, self, "_pinged_at", None)
        return pinged_at is not None and time.monotonic() - pinged_at > _STUCK_SECONDS

    def _renew(self, scripts: Scripts, held: list[_Held]) -> None:
        if self._is_loop_stuck():
            return
        claims = [each.claim for each in held if each.interrupter.overdue_seconds() < _STUCK_SECONDS]
        revoked = set(scripts.run("renew", claims=claims).value)
        for each in held:
            each.interrupter.revoked |= each.claim["token"] in revoked
