"""`fleet run`."""

import sys
from pathlib import Path
from typing import Any

import click

from fleet.cli.attend import attend, check_can_run
from fleet.cli.connection import connected, is_private, load_fleet, require_data
from fleet.cli.options import FILE, json_object, limit_options, read_schema, sample_option, workspace_option
from fleet.cli.text import json_option, show, show_json, tell
from fleet.client import Fleet
from fleet.errors import InputError, SettingsError
from fleet.plans.reading import read_plan


@click.command()
@click.argument("goal", default="")
@click.option("--plan", "plan_file", type=FILE, metavar="FILE", help="Run this JSON or YAML plan, with no planning.")
@workspace_option
@click.option("--file", "paths", type=FILE, metavar="FILE", multiple=True, help="Send a file along. Repeatable.")
@click.option("--id", metavar="ID", help="The run's id. The same id and request give the existing run.")
@click.option("--after", metavar="RUN", help="Follow up on this run: start from its files, outputs and report.")
@sample_option
@click.option("--output-schema", type=FILE, metavar="FILE", help="A JSON Schema that the result must fit.")
@click.option("--hold", is_flag=True, help="Hold the plan for approval before it runs.")
@click.option(
    "--batch", is_flag=True, help="Use the provider's Batch API for tasks: half the price, up to a day a turn."
)
@click.option("--scope", default="", help="The tenant or user that the run belongs to.")
@click.option("--context", metavar="JSON", help="An object that tools receive, and the model never sees.")
@limit_options()
@click.option("--detach", is_flag=True, help="Print the run's id and return. Needs a shared Redis.")
@json_option
def run(*, goal: str, detach: bool, as_json: bool, **flags: Any) -> None:
    """Take a goal, or a plan, to a report. A limit of 0 is no limit.

    Exit codes: 0 succeeded, 1 failed or cancelled, 2 bad input or settings, 3 partial, 4 waiting for a person,
    6 Redis unreachable.
    """
    if not goal.strip() and not flags["plan_file"]:
        raise click.UsageError('Give a goal in quotes, as in `fleet run "Compare A and B"`, or --plan FILE.')
    fleet = load_fleet()
    if detach and is_private(fleet):
        raise SettingsError(
            "--detach needs workers that stay behind. Set FLEET_REDIS_URL and start `fleet worker`, or leave it out."
        )
    submission = fleet.prepare(goal, **submit_options(fleet, **flags))
    require_data(fleet, submission.request.after)
    if not detach:
        check_can_run(fleet, submission)
    with connected(fleet, worker=True) as fleet:
        started = fleet.start(submission)
        if not detach:
            sys.exit(attend(fleet, started, as_json=as_json))
        if as_json:
            show_json(started.status())
        else:
            show(started.id)
        for warning in started.warnings():
            tell(f"Warning: {warning}")


def submit_options(
    fleet: Fleet,
    *,
    plan_file: Path | None,
    paths: tuple[Path, ...],
    context: str | None,
    output_schema: Path | None,
    **as_given: Any,
) -> dict[str, Any]:
    """From a command's flags to the arguments of `submit`. These four must be read first."""
    return as_given | {
        "plan": read_plan(plan_file) if plan_file else None,
        "files": _read_files(paths, most_mb=fleet.settings.files.max_file_mb) or None,
        "context": json_object(context, source="--context"),
        "output": read_schema(output_schema),
    }


def _read_files(paths: tuple[Path, ...], *, most_mb: float) -> dict[str, bytes]:
    files = {}
    for path in paths:
        if path.name in files:
            raise InputError(f"Two files are named {path.name!r}. Rename one, or use --workspace.")
        try:
            if most_mb and path.stat().st_size > most_mb * 1e6:
                raise InputError(f"{path} is over the limit of {most_mb:g} MB ([files] max_file_mb). Use --workspace.")
            files[path.name] = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return files
