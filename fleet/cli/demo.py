"""`fleet demo`."""

import os
import sys
from pathlib import Path

import click

from fleet.cli.attend import attend
from fleet.cli.options import FOLDER
from fleet.cli.text import json_option, tell
from fleet.demo.script import GOAL, demo_fleet, sample_logs, scripted_model
from fleet.local.session import private_session
from fleet.testing.endpoint import ScriptedEndpoint


@click.command()
@click.option("--workspace", type=FOLDER, metavar="DIR", help="Count this folder's logs, not the samples.")
@json_option
def demo(workspace: Path | None, as_json: bool) -> None:
    """Count log files' lines by level, and write a report. It needs no key and no settings.

    The model is scripted. The queues, the worker, the review and the sandbox are real, and so are the counts.
    """
    # A company's proxy cannot reach this machine's loopback.
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}".rstrip(",")
    with ScriptedEndpoint(scripted_model) as endpoint:
        fleet = demo_fleet(endpoint.url)
        inputs = {"workspace": workspace} if workspace else {"files": sample_logs()}
        submission = fleet.prepare(GOAL, metadata={"model": "scripted"}, **inputs)
        tell("This demo's model is scripted: it hands in a fixed program, which is then really run in the sandbox.")
        tell(f"Goal: {GOAL} ({workspace or 'bundled samples'})")
        with private_session(fleet, redis_url=fleet.settings.redis_url) as fleet:
            code = attend(fleet, fleet.start(submission), as_json=as_json)
    sys.exit(code)
