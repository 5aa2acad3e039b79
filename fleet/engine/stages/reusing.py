"""Recording what a task's result rests on, and taking an earlier run's result where all of that is the same."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from fleet.agents.work.task import Assignment
from fleet.engine.leased_step import LeasedStep
from fleet.engine.reuse import differences
from fleet.engine.reuse.judge import UNRECORDED_ROLE, Judge, unchecked_in
from fleet.engine.reuse.shape import shape_of
from fleet.engine.stages import rewriting
from fleet.engine.stages.resources import earlier_run, workspace
from fleet.files.reads import merged
from fleet.plans.schema import Task
from fleet.store.basis import Basis, Spent, fingerprint, result_of
from fleet.store.table import Item, ItemAnswer, StoredTable

_ASKED = "it was resumed"
_MOST_REASONS = 10


def basis_of(step: LeasedStep, task: Task) -> Basis:
    """What is known before the work. The source of a task's items is no input: each item is compared by itself."""
    given = [each for each in step.dependencies() if each.output is not None and each.task.task_id != task.source_task]
    return Basis(
        shape=shape_of(step.parts, step.request, task, is_report=task.task_id == step.run.report_task),
        inputs={each.task.task_id: result_of(each.step.metadata, each.output) for each in given},
    )


def reuse_task(step: LeasedStep, task: Task, now: Basis) -> tuple[str | None, dict[str, Any]]:
    """The earlier output and its details, or else None and the details that say why the task runs."""
    if (earlier := earlier_run(step)) is None:
        return None, {}
    reason = step.recorded("reuse")
    if rewriting.failed_program(step, task):
        reason = "its program failed"
    elif step.state.restarts or step.state.first_entry > 1:
        reason = _ASKED
    if not reason:
        are_reused = all(each.step.metadata.get("reused") for each in step.dependencies() if each.output is not None)
        reason = step.read(partial(_judge(step, task, now).about_task, inputs_are_reused=are_reused))
    if reason:
        return None, {"ran_because": step.once("reuse", lambda: reason)}
    before = earlier.by_id[task.task_id]
    unrecorded = {"unchecked": [UNRECORDED_ROLE, *unchecked_in(before.called)], "result": fingerprint(before.output)}
    basis = before.basis or now.model_copy(update=unrecorded)
    return before.output, before.details_when_reused(step.request.after, basis)


def with_work(step: LeasedStep, job: Assignment, now: Basis, output: str) -> dict[str, Any]:
    """The whole basis of a task that has run, as its details hold it."""
    read, unchecked, spent = work_done(step, job)
    result = fingerprint(now.stamp, read, output)
    whole = now.model_copy(update={"read": read, "unchecked": unchecked, "spent": spent, "result": result})
    return whole.model_dump(mode="json", exclude_defaults=True)


def work_done(step: LeasedStep, job: Assignment) -> tuple[dict[str, str], list[str], Spent | None]:
    """What this step read, what it used that cannot be checked, and what it took, over all its attempts and reviews."""
    calls, replies = step.journal.entries("tool"), step.journal.entries("reply")
    unchecked = unchecked_in(entry["value"]["tool"] for entry in calls if entry["value"]["tool"] in job.tools)
    others = {"the memory": job.memory, "its function": job.role.function, "findings": job.task.subscribes_to}
    unchecked += [name for name, is_used in others.items() if is_used and name not in unchecked]
    tokens = (sum(entry["value"].get(name, 0) for entry in replies) for name in ("input_tokens", "output_tokens"))
    seconds = sum(entry.get("seconds", 0) - entry.get("waited", 0) for entry in (*calls, *replies))
    spent = Spent(len(step.items) or 1, len(replies), next(tokens), next(tokens), round(seconds, 2))
    return merged(entry.get("read", {}) for entry in calls), unchecked, spent if replies else None


def reuse_items(step: LeasedStep, task: Task, now: Basis, items: Sequence[Item]) -> tuple[dict[str, ItemAnswer], str]:
    """The earlier run's answers that still hold, by their items' keys, and why the other items have none."""
    if earlier_run(step) is None:
        return {}, ""
    table, judge = earlier_table(step, task.task_id), _judge(step, task, now)
    reason = _ASKED if step.state.restarts else step.read(partial(judge.about_table, table))
    if reason or table is None:
        return {}, reason or ""
    answers, ids_by_reason = {}, defaultdict(list)
    for item, found in zip(items, step.read(partial(judge.about_items, table, items)), strict=True):
        if isinstance(found, str):
            ids_by_reason[found].append(item.id)
        else:
            answers[item.key] = found
    most = sorted(ids_by_reason.items(), key=lambda pair: -len(pair[1]))
    reasons = [f"{why} ({len(ids):,}): {differences.listed(ids)}" for why, ids in most[:_MOST_REASONS]]
    if rest := sum(len(ids) for _, ids in most[_MOST_REASONS:]):
        reasons.append(f"files that they read changed ({rest:,} more)")
    return answers, "; ".join(reasons)


def earlier_table(step: LeasedStep, task_id: str) -> StoredTable | None:
    earlier = earlier_run(step)
    return step.reader.table(task_id).earlier if earlier and task_id in earlier.tables else None


def table_details(step: LeasedStep, task: Task, digest: str) -> dict[str, Any]:
    """What a finished table rests on, what of it was reused, and how it differs from the one before."""
    table = step.reader.table(task.task_id)
    layout = table.layout
    assert layout.basis is not None
    result = fingerprint(layout.basis.stamp, digest)
    details: dict[str, Any] = {"basis": {"shape": layout.basis.shape, "result": result}}
    if layout.ran_because:
        details["ran_because"] = layout.ran_because
    if layout.reused:
        details |= {"reused_from": step.request.after, "unchecked": layout.unchecked}
        details |= {"reused": True} if layout.reused == layout.total else {}
    if before := earlier_table(step, task.task_id):
        details["changes"] = differences.describe(list(differences.row_changes(before, table)))
    return details


def _judge(step: LeasedStep, task: Task, now: Basis) -> Judge:
    earlier = earlier_run(step)
    assert earlier is not None
    view, reader = workspace(step).view, step.reader
    return Judge(step.parts, step.request, earlier, task, now, view, lambda: reader.snapshot(outputs=False).tasks)
