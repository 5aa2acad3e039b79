"""`fleet cancel`, `resume`, `answer`, `approve` and `reject`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fleet.cli.attend import attend
from fleet.cli.connection import connected, is_private, load_fleet, opened_run
from fleet.cli.follow import last_event
from fleet.cli.options import FILE, limit_options, login_name
from fleet.cli.text import json_option, show_json, tell
from fleet.errors import Conflict
from fleet.models.endpoints import check_models
from fleet.plans.reading import read_plan
from fleet.run import Run, is_at_rest
from fleet.submission.request import model_roles

run_argument = click.argument("run_id", metavar="RUN")
task_argument = click.argument("task", required=False)
call_option = click.option("--call", metavar="ID", help="Which call, when the task has several waiting.")
by_option = click.option("--by", metavar="NAME", default=login_name, help="Who decides.  [default: your login name]")


@click.command()
@run_argument
@json_option
def cancel(run_id: str, as_json: bool) -> None:
    """Stop a run at once. What it has finished is kept, and `fleet resume` carries it on."""
    with opened_run(load_fleet(), run_id) as (_, run):
        run.cancel()
        _show_state(run, as_json=as_json)


@click.command()
@run_argument
@click.option("--task", metavar="ID", help="Run this task again, whatever its state, and what depends on it.")
@click.option("--force", is_flag=True, help="Even if that repeats a tool that is unsafe to repeat.")
@limit_options("run_tokens", "run_usd", "run_seconds", "max_parallel")
@json_option
def resume(run_id: str, task: str | None, force: bool, limits: dict[str, Any], as_json: bool) -> None:
    """Run again the tasks that did not succeed, their descendants and the merge.

    A budget that is given here is the run's new total.
    """
    _move(run_id, lambda run: run.resume(task, force=force, limits=limits), as_json=as_json)


@click.command()
@run_argument
@click.argument("text")
@by_option
@json_option
def answer(run_id: str, text: str, by: str | None, as_json: bool) -> None:
    """Answer the question that a run has asked."""
    _move(run_id, lambda run: run.answer(text, by=by), as_json=as_json)


@click.command()
@run_argument
@task_argument
@call_option
@click.option("--plan", "path", type=FILE, metavar="FILE", help="Run this in the held plan's place.")
@by_option
@json_option
def approve(run_id: str, task: str | None, call: str | None, path: Path | None, by: str | None, as_json: bool) -> None:
    """Allow a task's waiting tool call, once. With no TASK, allow the held plan."""
    plan = read_plan(path) if path else None
    _move(run_id, lambda run: run.approve(task, call=call, plan=plan, by=by), as_json=as_json)


@click.command()
@run_argument
@task_argument
@call_option
@click.option("--reason", default="", metavar="TEXT", help="What the model is told.")
@by_option
@json_option
def reject(run_id: str, task: str | None, call: str | None, reason: str, by: str | None, as_json: bool) -> None:
    """Refuse a task's waiting tool call. With no TASK, refuse the held plan, which cancels the run."""
    is_call = task is not None or call is not None
    _move(run_id, lambda run: run.reject(task, call=call, reason=reason, by=by), as_json=as_json, needs_models=is_call)


def _move(run_id: str, act: Callable[[Run], None], *, as_json: bool, needs_models: bool = True) -> None:
    """On the private Redis no worker stays behind, so there the command also carries the run on."""
    fleet = load_fleet()
    with opened_run(fleet, run_id) as (reading, run):
        if not is_private(fleet):
            act(run)
            _show_state(run, as_json=as_json)
            return
        if needs_models:
            check_models(fleet.settings, model_roles(reading.parts, run.plan()), need_prices=False)
        with connected(fleet, worker=True) as working:
            run = working.get(run_id)
            seen = last_event(run)
            try:
                act(run)
            except Conflict:
                # A wait that turned out to have expired has set the run going, on this command's worker.
                state = working.parts.reader(run_id).state()
                if state.lane == working.settings.lane and not is_at_rest(state.status):
                    attend(working, run, as_json=as_json, after=seen)
                raise
            code = attend(working, run, as_json=as_json, after=seen)
    sys.exit(code)


def _show_state(run: Run, *, as_json: bool) -> None:
    if as_json:
        show_json(run.status())
    tell(f"Run {run.id}: {run.summary().status}.")
    for warning in run.warnings():
        tell(f"Warning: {warning}")
