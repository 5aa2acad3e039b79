"""Running a worker in this process."""

import gc
import logging
from collections.abc import Sequence

from celery import signals

from fleet.engine.consumer import SERVING
from fleet.engine.reconciler import worker_name
from fleet.engine.services import Services
from fleet.errors import SettingsError
from fleet.settings.roles import CONTROL
from fleet.store.overview import queue_name
from fleet.threads.native import under_gevent

_RELAY_SLOTS = 16


def run_worker(services: Services, roles: Sequence[str], *, concurrency: int | None, pool: str | None) -> int:
    settings, app = services.settings.worker, services.celery
    pool = pool or settings.pool
    if pool == "gevent" and not under_gevent():
        raise SettingsError("A gevent worker must patch before its imports. Start it with `fleet worker`.")
    served = [role for role in services.roles.values() if role.name in roles or not roles or not role.takes_tasks]
    for role in served:
        services.toolbox.check(role)
    if pool == "gevent":
        tasks, serving, relays = concurrency or settings.concurrency, settings.serving_concurrency, _RELAY_SLOTS
    else:
        # Each slot is a process here, so the default is small.
        stated = settings.concurrency if "concurrency" in settings.model_fields_set else 4
        tasks, serving, relays = concurrency or stated, 1, 1
    app.conf.update(fleet_concurrency=tasks, fleet_serving_concurrency=serving)
    signals.setup_logging.connect(_log_to_stderr)
    services.gateway.warm()
    worker = app.Worker(
        hostname=f"{'+'.join(roles) or 'fleet'}@{worker_name()}",
        queues=[queue_name(name) for name in (*(r.name for r in served if r.takes_tasks), *SERVING, CONTROL)],
        pool_cls=pool,
        concurrency=tasks + serving * len(SERVING) + relays,
        without_mingle=True,
        without_gossip=True,
        redirect_stdouts=False,
        quiet=True,
    )
    # What start-up made stays for good, so the collector need not walk it again.
    gc.freeze()
    worker.start()
    return int(worker.exitcode or 0)


def _log_to_stderr(**_: object) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s")
