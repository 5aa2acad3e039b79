"""`fleet demo`."""

import os
import sys
from pathlib import Path

import click

from fleet.cli.attend import attend
from fleet.cli.options import FOLDER
from fleet.cli.text import json_option, tell
from fleet.client import Fleet
from fleet.demo import tickets
from fleet.demo.script import GOAL, demo_fleet, sample_logs, scripted_model
from fleet.local.session import private_session
from fleet.submission.request import Submission
from fleet.testing.endpoint import ScriptedEndpoint


@click.command()
@click.option("--workspace", type=FOLDER, metavar="DIR", help="Count this folder's logs, not the samples.")
@click.option("--table", is_flag=True, help="Label made-up tickets instead, one row each.")
@json_option
def demo(workspace: Path | None, table: bool, as_json: bool) -> None:
    """Count log files' lines by level, and write a report. It needs no key and no settings.

    The model is scripted. The queues, the worker, the review and the sandbox are real, and so are the counts.
    """
    if table and workspace:
        raise click.UsageError("--table has its own tickets, since its scripted model knows no others.")
    # A company's proxy cannot reach this machine's loopback.
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}".rstrip(",")
    with ScriptedEndpoint(tickets.scripted_labeller if table else scripted_model) as endpoint:
        fleet = demo_fleet(endpoint.url)
        submission = _label_tickets(fleet) if table else _count_logs(fleet, workspace)
        with private_session(fleet, redis_url=fleet.settings.redis_url) as fleet:
            code = attend(fleet, fleet.start(submission), as_json=as_json)
    if not table and not as_json:
        tell("For one job over each row of a table, try: fleet demo --table")
    sys.exit(code)


def _count_logs(fleet: Fleet, workspace: Path | None) -> Submission:
    inputs = {"workspace": workspace} if workspace else {"files": sample_logs()}
    submission = fleet.prepare(GOAL, metadata={"model": "scripted"}, **inputs)
    tell("This demo's model is scripted: it hands in a fixed program, which is then really run in the sandbox.")
    tell(f"Goal: {GOAL} ({workspace or 'bundled samples'})")
    return submission


def _label_tickets(fleet: Fleet) -> Submission:
    tell("This demo's model is scripted: it goes by keywords, and forgets a ticket in each call. Fleet asks again.")
    tell(f"Goal: {tickets.GOAL} ({tickets.TICKETS} made-up rows)")
    files = tickets.sample_tickets()
    return fleet.prepare(tickets.GOAL, plan=tickets.PLAN, files=files, metadata={"model": "scripted"})
