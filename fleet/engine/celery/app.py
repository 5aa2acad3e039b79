"""Fleet's own Celery app. It takes nothing from the host's app, configuration or `CELERY_*` variables."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from celery import Celery
from celery.app.amqp import AMQP
from celery.app.annotations import prepare as prepare_annotations
from celery.app.control import Control
from celery.app.log import Logging
from celery.loaders.base import BaseLoader
from kombu import Exchange, Producer, Queue
from kombu.pools import ProducerPool
from redis import Redis

from fleet.engine.celery.broker import broker_address, transport_options
from fleet.engine.celery.broker_lists import broker_prefix
from fleet.engine.celery.chords import ChordBackend
from fleet.settings import Settings
from fleet.settings.roles import CONTROL
from fleet.store.connection import CONNECT_SECONDS, REPLY_SECONDS
from fleet.store.overview import queue_name
from fleet.threads.fair_queue import FairQueue
from fleet.threads.once import PerProcess

PUBLISHERS = 2


class _NoConfigModule(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {}


class _Producer(Producer):  # type: ignore[misc]
    def maybe_declare(self, entity: Any, **_: Any) -> Any:
        """With no retry of its own, after which the message would go to the closed channel."""
        # For each message, kombu would copy the queue twice before it looked.
        return hash(entity) not in self.connection.declared_entities and super().maybe_declare(entity)


class _OwnProducers(AMQP):  # type: ignore[misc]
    @property
    def producer_pool(self) -> Any:
        return self.app.pools()[1]


class _OneConnectionControl(Control):  # type: ignore[misc]
    def __init__(self, app: Any) -> None:
        """A command would hold one pooled connection while it waits for another. Flower sends four at once."""
        super().__init__(app)
        self.mailbox._producer_pool = None


class _OneFormat(Logging):  # type: ignore[misc]
    def setup(self, loglevel: int | None = None, logfile: str | None = None, *args: Any, **options: Any) -> bool:
        """Only a worker calls this. Celery's default level stands for "as in the settings"."""
        from fleet.observe.logs import take_over_logging

        # A prefork worker's children call it again, and must do as their parent did.
        asked = (None if loglevel == logging.WARNING else loglevel, logfile)
        level, path = self.app.conf["fleet_logging"] = self.app.conf.get("fleet_logging", asked)
        take_over_logging(self.app.fleet_settings, unit="worker", level=level, path=path)
        return True


class FleetCelery(Celery):  # type: ignore[misc]
    control_cls = _OneConnectionControl
    log_cls = _OneFormat

    events_cls = "fleet.engine.celery.task_events:FleetEvents"

    def __init__(self, settings: Settings, redis: Redis, roles: Iterable[str], runner: Callable[[], Any]) -> None:
        """`runner` gives this process's `Runner`. Only a worker calls it."""
        super().__init__(
            "fleet", loader=_NoConfigModule, amqp=_OwnProducers, set_as_current=False, fixups=[], autofinalize=True
        )
        self.fleet_settings = settings
        self.redis = redis
        self.runner = runner
        # Loads this app's Fleet in another process. Whoever loaded it by name sets this.
        self.load_fleet: Callable[[], Any] | None = None
        # Kombu's own are shared with the host's app, and are not renewed by a plain fork.
        self.pools = PerProcess(self._make_pools)
        self._broker, tls = broker_address(settings.broker_url or settings.redis_url or "")
        self.conf.update(_configuration(settings, self._broker, roles), broker_use_ssl=tls)

    @cached_property
    def Worker(self) -> Any:
        return self.subclass_with_self("fleet.engine.celery.worker:FleetWorker", reverse="Worker")

    def _task_from_fun(self, fun: Any, *args: Any, **options: Any) -> Any:
        """Celery offers the host's tasks to every app in the process. They must not run from Fleet's queues."""
        is_ours = getattr(fun, "__module__", "").startswith(("celery.", "fleet.tasks."))
        return super()._task_from_fun(fun, *args, **options) if is_ours else None

    @cached_property
    def backend(self) -> ChordBackend:
        return ChordBackend(self)

    def lay_over(self, configuration: Mapping[str, Any]) -> None:
        """The tasks exist by now, and Celery applies `task_annotations` only when it makes one."""
        self.conf.update(configuration)
        self.annotations = prepare_annotations(self.conf.task_annotations)
        for task in self.tasks.values():
            task.annotate()

    def __reduce__(self) -> tuple[Any, ...]:
        """Under the spawn start method, as on macOS, this is how a prefork worker's child gets the app."""
        from fleet.local.spawning import pack_app, unpack_app

        return unpack_app, (pack_app(self),)

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(url or self._broker, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or self._broker, **options)

    def _make_pools(self) -> tuple[Any, Any]:
        connections = _fair(self.connection_for_write().Pool(self.conf.broker_pool_limit))
        return connections, _fair(ProducerPool(connections, limit=connections.limit, Producer=_Producer))

    @property
    def pool(self) -> Any:
        return self.pools()[0]

    def close(self) -> None:
        if pools := self.pools.discard():
            pools[0].force_close_all()
        super().close()


def _fair(pool: Any) -> Any:
    free, pool._resource = pool._resource.queue, FairQueue()
    pool._resource.queue.extend(free)
    return pool


def role_queue(role: str) -> Queue:
    name = queue_name(role)
    return Queue(name, Exchange(name), routing_key=name)


def _configuration(settings: Settings, broker: str, roles: Iterable[str]) -> dict[str, Any]:
    redis_transport = {
        "global_keyprefix": broker_prefix(settings.prefix, settings.lane),
        "priority_steps": [0],
        "ack_emulation": False,
        "socket_connect_timeout": CONNECT_SECONDS,
        "socket_timeout": REPLY_SECONDS,
    }
    from_url = transport_options(settings.broker_url or settings.redis_url or "")
    is_redis = broker.startswith(("redis", "sentinel"))
    return {
        "broker_url": broker,
        # Flower asks for this one, and it wins over a host's CELERY_BROKER_URL.
        "broker_write_url": broker,
        # Publishers sit idle in their pool, where nobody would answer a heartbeat. TCP keepalive finds a dead peer.
        "broker_heartbeat": 0,
        "broker_transport_options": {"max_retries": 0, **(redis_transport if is_redis else {}), **from_url},
        "broker_pool_limit": PUBLISHERS,
        "broker_connection_max_retries": None,
        "broker_connection_retry_on_startup": True,
        "broker_channel_error_retry": True,
        "task_queues": [role_queue(role) for role in (*roles, CONTROL)],
        "task_default_queue": queue_name(CONTROL),
        "accept_content": ["json"],
        # The reconciler sends again what is lost, far sooner than the broker would.
        "task_acks_late": False,
        "task_publish_retry_policy": {"max_retries": 1, "interval_start": 0, "interval_step": 0},
        "task_ignore_result": True,
        "result_backend_thread_safe": True,
        # A join may wait for a person for days. Before 5.7, Celery goes by the second of these.
        "result_chord_expires": 0,
        "result_expires": 0,
        "worker_consumer": "fleet.engine.celery.consumer:GatedConsumer",
        "worker_prefetch_multiplier": 1,
        # A spawned child imports everything anew, and Celery kills one that takes longer than this.
        "worker_proc_alive_timeout": 120,
        "worker_enable_prefetch_count_reduction": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_send_task_events": True,
        "task_send_sent_event": True,
    }
