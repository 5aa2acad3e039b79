"""`fleet estimate`."""

from pathlib import Path
from typing import Any

import click

from fleet import estimation
from fleet.cli.attend import check_can_run
from fleet.cli.connection import connected, load_fleet, require_data
from fleet.cli.estimate_text import estimate_lines
from fleet.cli.follow import signals_interrupt
from fleet.cli.options import FILE, limit_options, sample_option, workspace_option
from fleet.cli.run import submit_options
from fleet.cli.text import json_option, show, show_json


@click.command()
@click.argument("goal", default="")
@click.option("--plan", "plan_file", type=FILE, metavar="FILE", help="Estimate this plan, with no model call.")
@workspace_option
@click.option("--file", "paths", type=FILE, metavar="FILE", multiple=True, help="A file to send along. Repeatable.")
@click.option("--after", metavar="RUN", help="Leave out what this run has done, and go by what its calls took.")
@sample_option
@click.option("--batch", is_flag=True, help="At the price and the pace of the provider's Batch API.")
@click.option("--output-schema", type=FILE, metavar="FILE", help="As for `fleet run`.")
@click.option("--scope", default="", help="The tenant or user that the run would belong to.")
@click.option("--context", metavar="JSON", help="As for `fleet run`.")
@limit_options("max_tasks", "max_parallel", "run_tokens", "run_usd")
@json_option
def estimate(*, goal: str, plan_file: Path | None, as_json: bool, **flags: Any) -> None:
    """Say what `fleet run` would take, in requests, tokens, dollars and time. No task runs, and no run is kept.

    A plan needs no model call. For a goal, only the planning is paid.
    """
    if not goal.strip() and not plan_file:
        raise click.UsageError("Give --plan FILE, or a goal in quotes.")
    fleet = load_fleet()
    options = submit_options(fleet, plan_file=plan_file, **flags)
    submission = fleet.prepare(goal, **options)
    require_data(fleet, submission.request.after)
    if not plan_file:
        check_can_run(fleet, submission)
    if plan_file and not submission.request.after:
        found = estimation.of_supplied_plan(fleet.parts, submission)
    else:
        with signals_interrupt(), connected(fleet, worker=not plan_file) as fleet:
            found = fleet.estimate(goal, **options)
    if as_json:
        show_json(found)
    else:
        show("\n".join(estimate_lines(found)))
