"""Celery's task events, which Flower reads, sent in batches.

Celery would send `task-sent` by itself, and the others on each turn of its loop. On threads they all wait in one
queue, which any thread may add to, and which outlasts a lost connection.
"""

import sys
import time
from collections import deque
from typing import Any

from celery import bootsteps
from celery.app.events import Events
from celery.events.dispatcher import EventDispatcher
from celery.worker import state

from fleet.engine.celery.pool import StepThreads

_BATCH_SECONDS = 0.2


class _Dispatcher(EventDispatcher):  # type: ignore[misc]
    def send(self, type: str, **fields: Any) -> None:
        if not self._held_back(type, fields):
            super().send(type, **fields)

    def publish(self, type: str, fields: dict[str, Any], producer: Any, **options: Any) -> None:
        if not self._held_back(type, fields):
            # Celery 5.4 would try again for as long as the broker is away, inside a client's `submit`.
            options["retry_policy"] = self.app.conf.task_publish_retry_policy
            super().publish(type, fields, producer, **options)

    def send_batch(self) -> None:
        if batch := self.app.events.batch:
            for _ in range(len(batch)):
                type, fields = batch.popleft()
                super().send(type, **fields)
            self.flush(errors=False)

    def _held_back(self, type: str, fields: dict[str, Any]) -> bool:
        if self.app.events.batch is None or not type.startswith("task-"):
            return False
        self.app.events.batch.append((type, {"timestamp": time.time(), **fields}))
        return True


class FleetEvents(Events):  # type: ignore[misc]
    dispatcher_cls = _Dispatcher
    # Only a worker on threads has one.
    batch: deque[tuple[str, dict[str, Any]]] | None = None


class BatchEvents(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.events:Events",)
    _timer: Any = None

    def start(self, consumer: Any) -> None:
        for request in list(state.requests.values()):  # an older Celery leaves them the lost connection's dispatcher
            request.eventer = consumer.event_dispatcher
        if not (isinstance(consumer.pool, StepThreads) and (dispatcher := consumer.event_dispatcher)):
            return
        dispatcher.buffer_group, dispatcher.buffer_limit, dispatcher.on_send_buffered = {"task"}, sys.maxsize, None
        if consumer.app.events.batch is None:
            consumer.app.events.batch = deque()
        self._timer = consumer.timer.call_repeatedly(_BATCH_SECONDS, dispatcher.send_batch)

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()

    def shutdown(self, consumer: Any) -> None:
        if consumer.event_dispatcher:
            consumer.event_dispatcher.send_batch()
