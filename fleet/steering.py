"""What a person does to a run that exists: resuming it, archiving it, and deciding what it waits for."""

import json
import time
from collections.abc import Mapping
from typing import Any

from fleet.engine.changes import Change, compile_change, with_descendants
from fleet.engine.effects import has_open_call
from fleet.engine.parts import ClientParts
from fleet.engine.retention.removal import archive_run
from fleet.errors import Archived, Conflict, InputError
from fleet.plans.schema import Task
from fleet.states import RunStatus, TaskStatus
from fleet.store.overview import Overview
from fleet.store.reader import Snapshot
from fleet.store.records import MERGE_STEP, PLAN_STEP, Wait
from fleet.store.scripts import Declined, drop_none
from fleet.submission.checks import check_text, run_limits
from fleet.text.names import unknown_name

MOST_NAME_CHARS = 200
ARCHIVE_WAIT_SECONDS = 30
_CALLS_NAMED = 20

# A step that was stopped from outside has done nothing wrong, so it goes on from its recorded turns.
_INTERRUPTED = ("cancelled", "deadline", "budget")
# Planning records no failed attempt, so it also goes on after these, with the answers that a person gave.
_PLANNING_INTERRUPTED = (*_INTERRUPTED, "outage", "refused", "crash")


def resume(parts: ClientParts, run_id: str, task_id: str | None, force: bool, limits: Mapping[str, Any] | None) -> None:
    now = parts.reader(run_id).snapshot(outputs=False)
    if not now.state.status.is_final:
        if task_id is None and not limits and not now.waits and adopt(parts, run_id):
            return
        remedy = "answer, approve or reject it" if now.waits else "wait for it, or cancel it first"
        raise Conflict(f"Run {run_id!r} is {now.state.status}, so there is nothing to resume: {remedy}.")
    if task_id is not None and task_id not in now.tasks:
        raise InputError(f"Run {run_id!r} has an {unknown_name('task', task_id, now.tasks)}.")
    if task_id is not None:
        _require_inputs(now, task_id)
    if task_id is None and now.state.status == RunStatus.SUCCEEDED and not (now.report and now.report.warnings):
        return
    raised = run_limits(parts, now.request.limits, limits)
    change = _rerun(parts, run_id, now, task_id, force) if now.tasks else None
    parts.archive.restore(run_id)
    adopt(parts, run_id)
    try:
        parts.store.resume(
            run_id,
            change=compile_change(parts.dispatcher, run_id, change, now) if change else None,
            keep_planning=not now.tasks and now.steps[PLAN_STEP].cause in _PLANNING_INTERRUPTED,
            request=now.request.model_copy(update={"limits": raised}).model_dump_json(),
            max_parallel=raised.max_parallel,
            retention_days=raised.retention_days,
            seconds=raised.run_seconds,
        )
    except Declined:
        raise Conflict(f"Run {run_id!r} has just been resumed by someone else.") from None


def archive(parts: ClientParts, run_id: str) -> None:
    """A run that has just ended may still be writing to the memory, or be charged for a call, so this tries on."""
    give_up = time.monotonic() + ARCHIVE_WAIT_SECONDS
    while True:
        try:
            return archive_run(parts, run_id)
        except Archived:
            return None
        except Declined as declined:
            if declined.reason == "unfinished":
                raise Conflict(f"Run {run_id!r} has not ended, so it cannot be archived.") from None
            if time.monotonic() >= give_up:
                raise Conflict(
                    f"Run {run_id!r} still has a write to the memory or an on_end task due. "
                    "Archive it once a worker has done those."
                ) from None
        time.sleep(0.2)


def adopt(parts: ClientParts, run_id: str) -> bool:
    """Move a run to this process's queues, if it is on those of a private worker that has gone."""
    lane = parts.reader(run_id).state().lane
    if lane == parts.settings.lane or Overview(parts.redis, parts.keys, lane).workers():
        return False
    parts.store.adopt(run_id)
    return True


def find_wait(parts: ClientParts, run_id: str, kind: str, task_id: str | None = None, call: str | None = None) -> Wait:
    now = parts.reader(run_id).snapshot(outputs=False)
    if kind == "question":
        found = [wait for wait in now.waits if wait.kind == "question"]
        wanted = "an answer"
    elif task_id is None and call is None:
        found = [wait for wait in now.waits if wait.kind == "plan"]
        wanted = "approval of its plan"
    else:
        asked = (wait for wait in now.waits if wait.kind != "question")
        found = [wait for wait in asked if task_id in (None, wait.task_id) and call in (None, wait.id)]
        wanted = f"approval of call {call!r}" if call else f"approval in task {task_id!r}"
    if len(found) > 1:
        calls = ", ".join(f"{wait.id} ({wait.tool or wait.task_id})" for wait in found[:_CALLS_NAMED])
        calls += f" and {len(found) - _CALLS_NAMED:,} more" if len(found) > _CALLS_NAMED else ""
        raise Conflict(f"Task {task_id!r} has several calls waiting. Choose one with --call: {calls}.")
    if not found:
        tasks = ", ".join(dict.fromkeys(wait.task_id for wait in now.waits if wait.task_id))
        state = f"Calls are waiting in: {tasks}" if tasks else f"It is {now.state.status}"
        raise Conflict(f"Run {run_id!r} is not waiting for {wanted}. {state}.")
    return found[0]


def signed(by: str | None, identity: str | None) -> dict[str, Any]:
    """The fields of a decision that say who made it."""
    name = check_text("name in `by`", "" if by is None else by, MOST_NAME_CHARS)
    return drop_none(by=" ".join(name.split()) or identity or None, identity=identity or None)


def decide(parts: ClientParts, run_id: str, wait: Wait, text: str, **decision: Any) -> None:
    if decision.get("plan") and wait.task_id:
        raise InputError(f"The plan is running, so it cannot be replaced. Approve or reject task {wait.task_id!r}.")
    adopt(parts, run_id)
    if not parts.store.decide(run_id, wait.id, decision=json.dumps(decision), text=text):
        raise Conflict(f"Run {run_id!r} is no longer waiting for that: it was decided, or it expired.")


def _require_inputs(now: Snapshot, task_id: str) -> None:
    task = now.tasks[task_id]
    missing = [other for other in task.depends_on if now.steps[other].status != TaskStatus.SUCCEEDED]
    if missing and (task.needs == "all" or len(missing) == len(task.depends_on)):
        raise Conflict(
            f"Task {task_id!r} needs {missing[0]}, which did not succeed. Resume that task, or the whole run."
        )


def _rerun(parts: ClientParts, run_id: str, now: Snapshot, task_id: str | None, force: bool) -> Change:
    unfinished = [i for i in now.tasks if not now.steps[i].is_complete]
    reset = with_descendants(now.tasks.values(), unfinished if task_id is None else [task_id])
    put = [task for task in now.tasks.values() if task.task_id in reset]
    going_on = {
        task.task_id
        for task in put
        if now.steps[task.task_id].cause in _INTERRUPTED
        and reset.isdisjoint(task.depends_on)
        and not has_open_call(parts.reader(run_id), now.steps[task.task_id])
    }
    # A for_each task that is named does all its items again only if none is left to do.
    restart = {task_id} if task_id and now.steps[task_id].is_complete else set()

    def repeats_an_effect(task: Task) -> bool:
        step = now.steps[task.task_id]
        if (
            task.for_each
            and task.task_id not in restart
            and reset.isdisjoint(set(task.depends_on) - {task.source_task})
        ):
            return step.failed_unsafe  # the items that have an answer are not run again
        return step.unsafe and (task.for_each is not None or task.task_id not in going_on)

    if not force and (unsafe := [task.task_id for task in put if repeats_an_effect(task)]):
        raise Conflict(
            f"This would repeat a tool that is unsafe to repeat, in: {', '.join(unsafe)}. "
            "Check what it did, then resume with --force."
        )
    # Replies that did not fit the schema would only be replayed, and refused again.
    if not put and not (now.request.output_schema is not None and now.report and now.report.value is None):
        going_on.add(MERGE_STEP)
    return Change(put=put, keep_journal=going_on, restart=restart, report_task=now.state.report_task)
