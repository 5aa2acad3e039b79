"""`fleet worker`."""

import os
import sys

import click

from fleet.cli.connection import is_private, load_fleet
from fleet.errors import SettingsError
from fleet.names import unknown_name


@click.command()
@click.argument("roles", nargs=-1, metavar="[ROLE]...")
@click.option("--concurrency", type=click.IntRange(min=1), metavar="N", help="The most plan tasks to run at once.")
@click.option("--pool", type=click.Choice(["gevent", "prefork"]), help="Default: [worker] pool, which is gevent.")
def worker(roles: tuple[str, ...], concurrency: int | None, pool: str | None) -> None:
    """Work on the queues of these roles, or of all roles.

    Every worker also plans, reviews and merges. `fleet worker control` does only that.
    """
    if pool != "prefork":
        from gevent import monkey

        monkey.patch_all()

    from fleet.models.endpoints import check_models
    from fleet.settings.roles import CONTROL
    from fleet.store.connection import explained

    fleet = load_fleet()
    if not pool and fleet.settings.worker.pool == "prefork":
        # Patching had to come before the settings could be read, and cannot be undone.
        os.execv(sys.executable, [*sys.orig_argv, "--pool", "prefork"])
    if is_private(fleet):
        raise SettingsError(
            "A worker needs a shared Redis. Set FLEET_REDIS_URL (such as redis://localhost:6379/0), "
            "or use `fleet run`, which starts its own Redis and worker."
        )
    names = [name.lower() for name in roles]
    for name in names:
        if name not in (*fleet.roles, CONTROL):
            raise SettingsError(f"Cannot start: {unknown_name('role', name, (*fleet.roles, CONTROL))}.")
    served = [role for role in fleet.roles.values() if not names or role.name in names or not role.takes_tasks]
    check_models(fleet.settings, served, need_prices=bool(fleet.settings.limits.run_usd))
    with explained(fleet.settings.redis_url or ""):
        fleet.services.redis.ping()
    sys.exit(fleet.work(names, concurrency=concurrency, pool=pool))
