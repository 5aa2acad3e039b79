"""A worker's heartbeat, and, for one worker at a time, finding the work that was dropped.

Leases that ran out are taken back inside the `beat` script. Lost messages are judged here, since that takes the broker.
"""

import json
import logging
import os
import secrets
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from fleet.engine.celery_app import role_queue
from fleet.engine.leases import BEATS_A_LEASE
from fleet.engine.services import Services
from fleet.errors import RunNotFound
from fleet.settings.roles import CONTROL
from fleet.store.connection import OUTAGES
from fleet.store.records import Presence
from fleet.store.scripts import Declined

log = logging.getLogger(__name__)

_SWEEP_BEATS = 60


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


@dataclass(frozen=True)
class Unclaimed:
    name: str
    role: str
    sent_at: int
    # When the latest message that was claimed from its queue had been sent.
    reached: int
    by_relay: bool = False


def looks_lost(message: Unclaimed, depths: Mapping[str, int], workers: Sequence[Presence], *, beat: int) -> bool:
    """No worker holds it, and its queue is empty or has moved well past it."""
    if any(message.name in worker.holds for worker in workers) or (message.by_relay and depths[CONTROL]):
        return False
    return not depths[message.role] or message.reached > message.sent_at + 3 * beat


class Reconciler:
    def __init__(self, services: Services, consumer: Any) -> None:
        self._services = services
        self._consumer = consumer
        self._id = f"{worker_name()}:{secrets.token_hex(2)}"
        self._lease = round(services.settings.worker.lease_seconds * 1000)
        self._beat = self._lease // BEATS_A_LEASE
        self._beats = 0
        # Since when each sending has looked lost without a break.
        self._suspects: dict[tuple[str, int], int] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        threading.Thread(target=self._run, args=(stop,), name="reconciler", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
            # From here on it takes no message. Its steps end or are handed over, under their leases.
            self._services.leases.stopping = True
            with suppress(*OUTAGES):
                self._services.overview.forget_worker(self._id)

    def _run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._tick()
            except OUTAGES:
                self._suspects = {}
            except Exception as error:
                self._suspects = {}
                log.warning("Could not reconcile: %r", error)
            stop.wait(self._beat / 1000)

    def _tick(self) -> None:
        services = self._services
        services.gateway.announce()
        turn = services.change("beat", worker=self._presence())
        self._beats += 1
        if self._beats % _SWEEP_BEATS == 0:
            services.files.sweep()
            services.overview.workers(prune=True)
        if not turn:
            self._suspects = {}
            return
        self._resend_lost([Unclaimed(**message) for message in turn["unclaimed"]], turn["now"])
        for run_id in turn["expired"]:
            with suppress(RunNotFound, Declined):  # deleted or resumed just now
                services.delete_run(run_id)

    def _presence(self) -> dict[str, Any]:
        app = self._consumer.app
        holds = ["/".join(map(str, request.args)) for request in self._consumer.taken()]
        return {
            "id": self._id,
            "queues": {name.removeprefix("fleet."): True for name in app.amqp.queues.consume_from},
            "holds": dict.fromkeys([*holds, *list(self._services.outbox)], True),
            "role_tools": json.dumps(self._services.role_tools),
            "concurrency": app.conf.get("fleet_concurrency", self._consumer.pool.num_processes),
            "beat": self._beat,
            "lease": self._lease,
        }

    def _resend_lost(self, unclaimed: list[Unclaimed], now: int) -> None:
        if not unclaimed:
            self._suspects = {}
            return
        depths = self._depths({CONTROL, *(message.role for message in unclaimed)})
        workers = self._services.overview.workers()
        self._suspects = {
            (message.name, message.sent_at): self._suspects.get((message.name, message.sent_at), now)
            for message in unclaimed
            if looks_lost(message, depths, workers, beat=self._beat)
        }
        # A worker may have popped it just before. So every worker must have reported since, and well since.
        heard = min((worker.seen_at for worker in workers), default=now)
        lost = [
            {"name": name, "sent_at": at} for (name, at), since in self._suspects.items() if heard > since + self._beat
        ]
        if lost:
            self._services.change("resend", lost=lost)

    def _depths(self, roles: set[str]) -> dict[str, int]:
        with self._services.celery.pool.acquire(block=True) as connection:
            try:
                channel = connection.default_channel
                return {role: role_queue(role)(channel).queue_declare().message_count for role in roles}
            except Exception:
                connection.collect()
                raise
