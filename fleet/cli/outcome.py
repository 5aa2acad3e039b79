"""How a run is printed when a command is done with it."""

import shlex
import sys

from fleet.cli.estimate_text import estimate_lines
from fleet.cli.tables import counted, items_line, make_console, usage_line, waiting_line
from fleet.cli.text import escape_controls, json_text, one_line, show, show_json, tell
from fleet.results import Approval, RunResult
from fleet.states import RunStatus

WAITING = 4
NOT_FINISHED = 5
EXIT_CODES = {
    RunStatus.SUCCEEDED: 0,
    RunStatus.FAILED: 1,
    RunStatus.CANCELLED: 1,
    RunStatus.PARTIAL: 3,
    RunStatus.WAITING_INPUT: WAITING,
}
MOST_LISTED = 10
MOST_APPROVALS = 50


def show_outcome(result: RunResult, *, as_json: bool) -> int:
    """Print the report, say on stderr how the run stands, and give the exit code."""
    if as_json:
        show_json(result)
    elif result.output is not None:
        show_json(result.output)
    elif result.report:
        _show_report(result.report)
    for line in [*remarks(result), *next_steps(result)]:
        tell(line)
    stands = result.status if result.status.is_final else f"is {result.status}"
    tell(f"Run {result.run_id} {stands}: {counted(len(result.tasks), 'task')}, {usage_line(result.usage)}.")
    return EXIT_CODES.get(result.status, NOT_FINISHED)


def remarks(result: RunResult) -> list[str]:
    tables = [(task, task.items) for task in result.tasks if task.items]
    lines = [f"Table {one_line(task.task_id)}: {items_line(items, task.usage.cost_usd)}" for task, items in tables]
    lines += _reuse(result)
    lines += [*map(waiting_line, result.waiting_for), *(f"Warning: {warning}" for warning in result.warnings)]
    lists = {
        "Files not read, wholly or in part": [file.name for file in result.unread_files],
        "Figures that no task gave": result.untraced_figures,
        "Sources that no tool returned": result.untraced_sources,
        "Quotations that are not in their sources": result.untraced_quotes,
        "Files": result.files,
    }
    lines += [f"{heading}: {_listed(names)}" for heading, names in lists.items() if names]
    if result.status is not RunStatus.CANCELLED:
        missing = result.missing_tasks
        lines += [
            f"Missing {one_line(task.task_id)}: {one_line(task.reason, width=500)}" for task in missing[:MOST_LISTED]
        ]
        if len(missing) > MOST_LISTED:
            lines.append(f"And {len(missing) - MOST_LISTED:,} more are missing.")
    if result.error:
        lines.append(f"Error: {result.error}")
    return lines


def _reuse(result: RunResult) -> list[str]:
    reused = [
        task.task_id + (f" ({task.items.reused:,} of {task.items.total:,} items)" if task.items else "")
        for task in result.tasks
        if "unchecked" in task.metadata
    ]
    lines = [f"Reused, though the date may have changed: {_listed(reused)}"] if reused else []
    ran = [(task.task_id, task.metadata["ran_because"]) for task in result.tasks if "ran_because" in task.metadata]
    lines += [f"Ran {one_line(task_id)}: {one_line(why, width=500)}" for task_id, why in ran[:MOST_LISTED]]
    return lines + [f"And {len(ran) - MOST_LISTED:,} more ran."] * (len(ran) > MOST_LISTED)


def next_steps(result: RunResult) -> list[str]:
    run = _arguments([result.run_id])
    lines = []
    if result.question:
        lines += [f"Question: {result.question}", f'  fleet answer {run} "your answer"']
    for approval in result.approvals[:MOST_APPROVALS]:
        lines += describe_cost(approval)
        if approval.task_id is None:
            plan = _arguments([result.run_id], "--plan")
            lines += ["The plan waits for approval.", f"  fleet status {plan}", f"  fleet approve {run}"]
            lines += [f"  fleet reject {run}"]
        else:
            target = _arguments([result.run_id, approval.task_id], "--call", approval.id)
            lines += [describe_call(approval), f"  fleet approve {target}", f"  fleet reject {target}"]
    if len(result.approvals) > MOST_APPROVALS:
        lines.append(f"And {len(result.approvals) - MOST_APPROVALS:,} more calls wait for approval.")
    for task in result.tasks:
        if task.items and task.status.is_final:
            lines.append(f"For its rows: fleet result {_arguments([result.run_id], f'--table={task.task_id}')}")
    if result.status.is_final and result.status is not RunStatus.SUCCEEDED:
        lines.append(f"To try the rest again: fleet resume {run}")
    return lines


def describe_cost(approval: Approval) -> list[str]:
    if approval.estimate:
        return estimate_lines(approval.estimate)
    return [approval.text] if approval.text and approval.task_id is None else []


def describe_call(approval: Approval) -> str:
    """With its arguments whole, since a person must see exactly what they allow."""
    task = one_line(approval.task_id or "") + (f", item {one_line(approval.item)}," if approval.item else "")
    if approval.tool is None:
        return f"Task {task} waits for approval. {approval.text}"
    return f"Task {task} wants to call {approval.tool} with {json_text(approval.arguments)}"


def _arguments(ids: list[str], *options: str) -> str:
    """An id that starts with a dash must come after `--`, and options before it."""
    return shlex.join([*options, "--", *ids] if any(each.startswith("-") for each in ids) else [*ids, *options])


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return ", ".join(map(one_line, names[:MOST_LISTED])) + more


def _show_report(report: str) -> None:
    if not sys.stdout.isatty():
        show(report)
        return
    from fleet.cli.markdown import Report

    make_console().print(Report(escape_controls(report)), "", sep="")
