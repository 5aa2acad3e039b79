"""`fleet workers`."""

import socket
import sys

import click

from fleet.cli.connection import load_fleet, read_list
from fleet.cli.tables import show_table
from fleet.cli.text import json_option, show_json, tell
from fleet.observe.home import is_alive


@click.command()
@click.option("--check", is_flag=True, help="List only this host's, and exit with 1 if it has none. For health checks.")
@click.option("--alive", is_flag=True, help="Exit with 1 unless a worker runs on this host. It does not ask Redis.")
@json_option
def workers(check: bool, alive: bool, as_json: bool) -> None:
    """List the workers that have been heard from within their lease."""
    fleet = load_fleet()
    if alive:
        sys.exit(0 if is_alive(fleet.settings.home) else "No worker on this host has shown life in the last minute.")
    live = sorted(read_list(fleet, lambda fleet: fleet.workers()), key=lambda worker: worker["id"])
    if check:
        live = [worker for worker in live if worker["id"].startswith(f"{socket.gethostname()}:")]
    if as_json:
        show_json(live)
    elif live:
        show_table(
            ["WORKER", "CONCURRENCY", "QUEUES"], [(w["id"], w["concurrency"], " ".join(w["roles"])) for w in live]
        )
    else:
        tell(f"No worker is alive{' on this host' if check else ''}. Start one with `fleet worker`.")
    if check and not live:
        sys.exit(1)
