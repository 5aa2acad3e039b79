"""Building a client's parts and a worker's."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from typing import TYPE_CHECKING, Any

from fleet.archive.moving import Archive
from fleet.engine.dispatcher import Dispatcher
from fleet.engine.leases import Leases
from fleet.engine.parts import ClientParts, WorkerParts
from fleet.files.store import FileStore
from fleet.models.endpoints import Redactor
from fleet.observe.alerts import Alerts
from fleet.settings import Role, Settings
from fleet.store.connection import connect, share_trips
from fleet.store.keys import Keys
from fleet.store.overview import Overview
from fleet.store.run_store import RunStore
from fleet.store.scripts import Scripts
from fleet.threads.once import PerProcess
from fleet.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from fleet.agents.planning.templates import Template
    from fleet.engine.celery.host_app import HostApp
    from fleet.memory.shared import SharedMemory
    from fleet.models.gateway import Gateway

# What a worker opens beside its pool for the record: Celery's consumer, events, remote control and publishers, and
# the thread that renews leases.
OTHER_CONNECTIONS = 12


def client_parts(
    settings: Settings,
    roles: dict[str, Role],
    dispatcher: Dispatcher,
    *,
    toolbox: Toolbox | None = None,
    host: Callable[[], "HostApp"] | None = None,
) -> ClientParts:
    redis = connect(settings.redis_url, connections=settings.redis_connections - OTHER_CONNECTIONS)
    keys = Keys(settings.prefix)
    store = RunStore(Scripts(redis, keys, settings.lane), dispatcher.send)
    archive = Archive(settings, redis, keys, store)

    @cache
    def find_host() -> "HostApp":
        from fleet.engine.celery.host_app import HostApp

        return HostApp(settings.host_celery)

    @PerProcess
    def gateway() -> "Gateway":
        from fleet.models.gateway import Gateway

        return Gateway(settings, redis, keys)

    def embed(texts: list[str], caller: Any) -> list[list[float]]:
        model, endpoint = settings.memory.embedding_model or "", settings.memory.endpoint
        return gateway().embed(texts, model=model, endpoint=endpoint, caller=caller)

    @PerProcess
    def memory() -> "SharedMemory":
        from fleet.memory.shared import SharedMemory

        return SharedMemory(settings, redis, keys, embed if settings.memory.embedding_model else None)

    if toolbox is None:
        toolbox = Toolbox(settings)
        toolbox.wrappers.append(lambda: find_host().current())
    return ClientParts(
        settings=settings,
        roles=roles,
        redis=redis,
        keys=keys,
        store=store,
        dispatcher=dispatcher,
        overview=Overview(redis, keys, settings.lane),
        files=FileStore(settings, redis, keys, archive.records),
        archive=archive,
        toolbox=toolbox,
        redact=Redactor(settings),
        host=host or find_host,
        gateway=gateway,
        memory=memory,
    )


def worker_parts(
    client: ClientParts, templates: Sequence["Template"], *, may_add_call: Callable[[str, str], bool] = lambda *_: True
) -> WorkerParts:
    settings = client.settings
    share_trips(client.redis)
    # A connection of its own, so that renewing never waits behind the steps.
    renewals = Scripts(connect(settings.redis_url, connections=1), client.keys, settings.lane)
    leases = Leases(renewals, client.dispatcher.send, lease_seconds=settings.worker.lease_seconds)
    alerts = Alerts(settings.monitoring.alert_hook, client.toolbox.run_function)
    shared = {field.name: getattr(client, field.name) for field in fields(ClientParts)}
    return WorkerParts(**shared, templates=templates, leases=leases, alerts=alerts, may_add_call=may_add_call)


def close(parts: ClientParts) -> None:
    parts.toolbox.close()
    if gateway := parts.gateway.discard():
        gateway.close()
    parts.redis.connection_pool.disconnect()
