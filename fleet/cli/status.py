"""`fleet status`."""

import click

from fleet.cli.connection import load_fleet, opened_run
from fleet.cli.journal import describe_entry
from fleet.cli.outcome import next_steps, remarks
from fleet.cli.tables import cost, local_time, show_table, tally, usage_line
from fleet.cli.text import json_option, json_text, one_line, show, show_json
from fleet.errors import Conflict, InputError
from fleet.observe.transcript import CALLS_SHOWN, other_calls, who, with_news
from fleet.plans.graph import as_mermaid
from fleet.plans.reading import dump_plan
from fleet.plans.schema import RESERVED_PREFIX
from fleet.results import Decision, RunResult, TaskResult
from fleet.run import Run
from fleet.store.reader import RunReader
from fleet.text.names import unknown_name


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--task", "task_id", metavar="ID", help="One task in full: its error, prompts, replies and attempts.")
@click.option("--plan", "as_plan", is_flag=True, help="The plan, as a file to edit or to run.")
@click.option("--mermaid", is_flag=True, help="The graph, as Mermaid.")
@json_option
def status(run_id: str, task_id: str | None, as_plan: bool, mermaid: bool, as_json: bool) -> None:
    """Show a run's tasks, its usage and what it waits for."""
    if sum([task_id is not None, as_plan, mermaid]) > 1 or (mermaid and as_json):
        raise click.UsageError("Give one of --task, --plan and --mermaid. --mermaid has no JSON form.")
    with opened_run(load_fleet(), run_id) as (fleet, run):
        result = run.status()
        if task_id is not None:
            _show_task(run, fleet.parts.reader(run.id), result, task_id, as_json=as_json)
        elif as_plan or mermaid:
            plan = run.plan()
            if plan is None:
                raise Conflict(f"Run {run_id} has no plan: it is {result.status}.")
            statuses = {task.task_id: task.status for task in result.tasks}
            show(as_mermaid(plan.tasks, statuses) if mermaid else json_text(dump_plan(plan)))
        elif as_json:
            show_json(result)
        else:
            _show_run(result)


def _show_run(result: RunResult) -> None:
    ended = f", took {(result.ended_at - result.created_at).total_seconds():,.1f} s" if result.ended_at else ""
    show(f"Run    {result.run_id}\nStatus {result.status}\nGoal   {one_line(result.goal, width=500)}")
    if result.scope:
        show(f"Scope  {one_line(result.scope)}")
    show(f"Start  {local_time(result.created_at)}{ended}\nUsage  {usage_line(result.usage)}")
    if result.tasks:
        show(f"Tasks  {tally(result.tasks)}\n")
        show_table(["TASK", "ROLE", "STATUS", "TRIES", "TOKENS", "COST", "GOAL OR ERROR"], map(_row, result.tasks))
    for heading, usages in (("ROLE", result.usage_by_role), ("MODEL", result.usage_by_model)):
        if usages:
            show("")
            rows = [
                (name, f"{usage.requests:,}", f"{usage.input_tokens:,}", f"{usage.output_tokens:,}", cost(usage))
                for name, usage in sorted(usages.items())
            ]
            show_table([heading, "REQUESTS", "TOKENS IN", "TOKENS OUT", "COST"], rows)
    if result.decisions:
        show("")
        show_table(["DECIDED", "BY", "OUTCOME", "WHAT"], map(_decision_row, result.decisions))
    if lines := [*remarks(result), *next_steps(result)]:
        show("\n".join(["", *lines]))


def _decision_row(decision: Decision) -> tuple[object, ...]:
    what = f"{decision.tool}, in {decision.task_id}" if decision.tool else decision.question or "the plan"
    by = who(decision.by, decision.identity) if decision.by else "-"
    return local_time(decision.time), by, decision.outcome, what


def _row(task: TaskResult) -> tuple[object, ...]:
    usage = task.usage
    spent = (f"{usage.input_tokens + usage.output_tokens:,}", cost(usage)) if usage.requests else ("-", "-")
    return task.task_id, task.role, task.status, task.metadata.get("attempts", 0), *spent, task.error or task.goal


def _show_task(run: Run, reader: RunReader, result: RunResult, task_id: str, *, as_json: bool) -> None:
    """The run's own steps, such as `fleet:plan`, have a journal and no more."""
    tasks = {task.task_id: task for task in result.tasks}
    if task_id not in tasks and not task_id.startswith(RESERVED_PREFIX):
        raise InputError(f"Run {run.id!r} has an {unknown_name('task', task_id, tasks)}.")
    task, journal = tasks.get(task_id), run.journal(task_id)
    first = reader.first_calls(task_id, CALLS_SHOWN) if task and task.items else []
    calls = {call.id: reader.journal(call) for call in first}
    if as_json:
        about = task.model_dump(mode="json") if task else {"task_id": task_id}
        show_json({**about, "journal": journal, **({"first_calls": calls} if calls else {})})
        return
    blocks = [describe_entry(entry, sent) for entry, sent in with_news(journal)]
    for call_id, entries in calls.items():
        blocks += [f"=== {call_id}", *(describe_entry(entry, sent) for entry, sent in with_news(entries))]
    blocks += [other_calls(run.id, task_id)] if len(calls) == CALLS_SHOWN else []
    if task:
        head = f"Task   {task_id} ({task.role})\nStatus {task.status}\nGoal   {task.goal}"
        ends = [f"--- {name}\n{text}" for name, text in (("output", task.output), ("error", task.error)) if text]
        blocks = [f"{head}\nUsage  {usage_line(task.usage)}", *blocks, *ends]
    show("\n\n".join(blocks))
