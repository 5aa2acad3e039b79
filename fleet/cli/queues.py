"""`fleet queues`."""

import click

from fleet.cli.connection import load_fleet, read_list
from fleet.cli.tables import show_table
from fleet.cli.text import json_option, show_json, tell


@click.command()
@json_option
def queues(as_json: bool) -> None:
    """Show what waits and runs on each queue.

    A task is waiting when a free worker could start it now. Scale on waiting + running.
    """
    depths = read_list(load_fleet(), lambda fleet: fleet.queues())
    if as_json:
        show_json(depths)
    elif depths:
        rows = [(q.queue, q.waiting, q.running, q.workers, f"{q.oldest_wait_seconds:,.0f} s") for q in depths]
        show_table(["QUEUE", "WAITING", "RUNNING", "WORKERS", "OLDEST WAIT"], rows)
    else:
        tell("No queues: nothing has run here, and FLEET_REDIS_URL is not set.")
