"""Compiling a plan, or a change to one, into what the record installs in one transaction."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from celery import Celery

from fleet.engine.canvas import compile_wiring
from fleet.plans.code import code_sources
from fleet.plans.schema import Plan, Task
from fleet.store.reader import Snapshot
from fleet.store.records import MERGE_STEP, EarlierRun, EarlierTask
from fleet.store.scripts import stated


@dataclass(frozen=True, kw_only=True)
class Change:
    # New tasks, and old ones that start afresh.
    put: Sequence[Task]
    remove: Collection[str] = ()
    # Outputs taken over from an earlier run.
    reused: Mapping[str, EarlierTask] = field(default_factory=dict)
    # Steps that go on from their recorded turns.
    keep_journal: Collection[str] = ()
    single_try: Collection[str] = ()
    report_task: str | None = None
    made: int = 0
    # Why the plan was revised, if it was.
    reason: str | None = None


def first_change(plan: Plan, earlier: EarlierRun | None, *, supplied: bool) -> Change:
    """A supplied plan reuses the earlier tasks that it repeats. The planner's comes on top of all of them."""
    before = {each.task.task_id: each for each in earlier.succeeded} if earlier else {}
    if supplied:
        changed = {
            task.task_id for task in plan.tasks if task.task_id not in before or before[task.task_id].task != task
        }
        stale = with_descendants(plan.tasks, changed)
        reused = {task.task_id: before[task.task_id] for task in plan.tasks if task.task_id not in stale}
        return Change(put=plan.tasks, reused=reused, report_task=plan.report)
    planned = {task.task_id for task in plan.tasks}
    reused = {task_id: each for task_id, each in before.items() if task_id not in planned}
    kept = [_linked_within(each.task, reused) for each in reused.values()]
    return Change(put=[*kept, *plan.tasks], reused=reused, report_task=plan.report, made=len(plan.tasks))


def with_descendants(tasks: Iterable[Task], roots: Iterable[str]) -> set[str]:
    dependents: dict[str, list[str]] = {}
    for task in tasks:
        for dependency in task.depends_on:
            dependents.setdefault(dependency, []).append(task.task_id)
    found, frontier = set[str](), list(roots)
    while frontier:
        if (task_id := frontier.pop()) not in found:
            found.add(task_id)
            frontier += dependents.get(task_id, ())
    return found


def tasks_after(change: Change, before: Mapping[str, Task]) -> dict[str, Task]:
    kept = {task_id: task for task_id, task in before.items() if task_id not in change.remove}
    return kept | {task.task_id: task for task in change.put}


def compile_change(app: Celery, run_id: str, change: Change, snapshot: Snapshot | None = None) -> dict[str, Any]:
    before = snapshot.tasks if snapshot else {}
    tasks = tasks_after(change, before)
    # Every other task ends before one of these does, so the final chord needs no more.
    needed = {dependency for task in tasks.values() for dependency in task.depends_on}
    last = [task_id for task_id in tasks if task_id not in needed]
    put = [task.task_id for task in change.put]
    revision = {
        "kind": "revision",
        "reason": change.reason,
        "tasks": put,
        "removed": list(change.remove),
    }
    return stated(
        version=snapshot.state.plan_version if snapshot else 0,
        unstarted=[i for i in (*put, *change.remove) if snapshot and i in before and snapshot.steps[i].is_unstarted],
        remove=list(change.remove),
        tasks=[_compile_task(app, run_id, task, change) for task in change.put],
        publishers=list({publisher for task in tasks.values() for publisher in task.subscribes_to} & tasks.keys()),
        code_sources=list(code_sources(tasks.values())),
        merge={
            **compile_wiring(app, run_id, MERGE_STEP, "merger", last),
            "keep_journal": MERGE_STEP in change.keep_journal,
        },
        report_task=change.report_task if change.report_task in tasks else None,
        made=change.made,
        reason=change.reason,
        revision=json.dumps(revision) if change.reason else None,
    )


def _compile_task(app: Celery, run_id: str, task: Task, change: Change) -> dict[str, Any]:
    # The role is always written, so that a stored task does not change with the default.
    spec = json.dumps({"role": task.role, **task.model_dump(mode="json", exclude_defaults=True)}, ensure_ascii=False)
    compiled = {"id": task.task_id, "role": task.role, "spec": spec}
    if earlier := change.reused.get(task.task_id):
        details = json.dumps({**earlier.metadata, "reused": True})
        return {
            **compiled,
            "outcome": {"status": "succeeded", "output": earlier.output, "details": details, "reused": True},
        }
    return stated(
        **compiled,
        **compile_wiring(app, run_id, task.task_id, task.role, task.depends_on),
        needs_all=task.needs == "all" or None,
        keep_journal=task.task_id in change.keep_journal or None,
        single_try=task.task_id in change.single_try or None,
    )


def _linked_within(task: Task, others: Collection[str]) -> Task:
    depends_on = tuple(task_id for task_id in task.depends_on if task_id in others)
    return task.model_copy(update={"depends_on": depends_on, "subscribes_to": (), "run_code_from": None})
