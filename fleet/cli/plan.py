"""`fleet plan`."""

import sys
from typing import Any

import click

from fleet.cli.asking import Asker
from fleet.cli.attend import check_can_run
from fleet.cli.connection import connected, load_fleet, require_data
from fleet.cli.follow import follow, signals_interrupt
from fleet.cli.options import limit_options, workspace_option
from fleet.cli.outcome import WAITING
from fleet.cli.text import json_option, show, show_json, tell
from fleet.engine.changes import first_change
from fleet.plans.graph import as_mermaid, as_text
from fleet.plans.reading import dump_plan


@click.command()
@click.argument("goal")
@workspace_option
@click.option("--after", metavar="RUN", help="Plan a follow-up to this run.")
@click.option("--scope", default="", help="The tenant or user whose memory the planner may recall.")
@limit_options("max_tasks")
@click.option("--mermaid", is_flag=True, help="Print the graph as Mermaid, in place of the plan.")
@json_option
def plan(*, goal: str, mermaid: bool, as_json: bool, **options: Any) -> None:
    """Print the plan for a goal and its dependency graph. No task runs, and no run is kept.

    `fleet plan GOAL > plan.json` writes a file for `fleet run --plan`.
    """
    if mermaid and as_json:
        raise click.UsageError("Give --mermaid or --json, not both.")
    fleet = load_fleet()
    submission = fleet.prepare(goal, hold=True, **options)
    require_data(fleet, submission.request.after)
    check_can_run(fleet, submission)
    with signals_interrupt(), connected(fleet, worker=True) as fleet:
        run = fleet.start(submission)
        try:
            result = follow(fleet, run, asker=Asker(run, approvals=False))
            made = run.plan()
            # With the earlier goal and tasks, so that `run --after --plan` reuses them.
            if made and (earlier := fleet.parts.reader(run.id).earlier()):
                whole = first_change(made, earlier, supplied=False).put
                made = made.model_copy(update={"tasks": tuple(whole), "goal": f"{earlier.goal}\n{goal}".strip()})
        finally:
            run.cancel()
            run.delete()
    if result.question:
        if as_json:
            show_json({"question": result.question})
        tell(f"Question: {result.question}\nPut the answer in the goal, and plan again.")
        sys.exit(WAITING)
    if made is None:
        tell(f"Error: {result.error or 'Planning was cancelled.'}")
        sys.exit(1)
    if mermaid:
        show(as_mermaid(made.tasks))
        return
    show_json(dump_plan(made))
    if not as_json:
        (show if sys.stdout.isatty() else tell)(f"\n{as_text(made.tasks)}")
