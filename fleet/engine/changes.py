"""Compiling a plan, or a change to one, into what the record installs in one transaction."""

import json
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fleet.engine.dispatcher import Dispatcher
from fleet.plans.code import code_sources
from fleet.plans.schema import Plan, Task
from fleet.store.reader import Snapshot
from fleet.store.records import MERGE_STEP, EarlierRun, EarlierTask
from fleet.store.scripts import drop_none


@dataclass(frozen=True, kw_only=True)
class Change:
    # New tasks, and old ones that start afresh.
    put: Sequence[Task]
    remove: Collection[str] = ()
    # Outputs that are taken over from an earlier run unchecked.
    reused: Mapping[str, EarlierTask] = field(default_factory=dict)
    # Steps that go on from their recorded turns.
    keep_journal: Collection[str] = ()
    single_try: Collection[str] = ()
    # for_each tasks that keep none of their answers.
    restart: Collection[str] = ()
    # Who proposed each follow-up that is taken over from an earlier run.
    proposers: Mapping[str, str] = field(default_factory=dict)
    report_task: str | None = None
    made: int = 0
    # Why the plan was revised, if it was.
    reason: str | None = None


def first_change(plan: Plan, earlier: EarlierRun | None, *, supplied: bool, roles: Collection[str] = ()) -> Change:
    """The planner's plan comes on top of all the earlier tasks. Each task's step decides whether it is reused.

    A follow-up must not repeat an effect that nobody asked for again, nor wait for a role that is not among `roles`.
    So such tasks are taken over unchecked.
    """
    if supplied or earlier is None:
        return Change(put=plan.tasks, report_task=plan.report, made=0 if supplied else len(plan.tasks))
    planned = {task.task_id for task in plan.tasks}
    kept = {task_id: each for task_id, each in earlier.by_id.items() if task_id not in planned}
    return Change(
        put=[*(_linked_within(each.task, kept) for each in kept.values()), *plan.tasks],
        reused={task_id: each for task_id, each in kept.items() if each.unsafe or each.task.role not in roles},
        proposers={task_id: proposer for task_id, proposer in earlier.proposers.items() if task_id in kept},
        report_task=plan.report,
        made=len(plan.tasks),
    )


def with_earlier_follow_ups(proposer: str, earlier: EarlierRun, now: Snapshot) -> Change | None:
    """A proposer that is reused proposes nothing, so it brings along what it proposed before."""
    brought = earlier.follow_ups.get(proposer, [])
    if not brought or not can_join(proposer, brought, now.tasks):
        return None
    proposers = {task.task_id: proposer for task in brought}
    return with_follow_ups(proposer, brought, now, proposers=proposers, made=len(brought))


def with_follow_ups(proposer: str, follow_ups: Collection[Task], now: Snapshot, **more: Any) -> Change:
    ids = [task.task_id for task in follow_ups]
    dependents = (task for task in now.tasks.values() if proposer in task.depends_on and task.task_id not in ids)
    waiting = [after_follow_ups(task, {proposer: ids}) for task in dependents]
    # An output that was written before its follow-ups ran cannot be the report.
    report_task = None if now.state.report_task == proposer else now.state.report_task
    return Change(put=[*follow_ups, *waiting], report_task=report_task, **more)


def after_follow_ups(task: Task, follow_ups: Mapping[str, Sequence[str]]) -> Task:
    """What depends on a proposer waits for its follow-ups too."""
    more = [task_id for dependency in task.depends_on for task_id in follow_ups.get(dependency, ())]
    if not more or task.task_id in more:
        return task
    return task.model_copy(update={"depends_on": tuple(dict.fromkeys((*task.depends_on, *more)))})


def reachable(roots: Iterable[str], next_to: Callable[[list[str]], Iterable[str]]) -> set[str]:
    """`next_to` is given a whole layer, since it may have to ask Redis."""
    found, layer = set[str](), set(roots)
    while layer:
        found |= layer
        layer = set(next_to(list(layer))) - found
    return found


def with_descendants(tasks: Iterable[Task], roots: Iterable[str]) -> set[str]:
    dependents: dict[str, list[str]] = {}
    for task in tasks:
        for dependency in task.depends_on:
            dependents.setdefault(dependency, []).append(task.task_id)
    return reachable(roots, lambda layer: (i for task_id in layer for i in dependents.get(task_id, ())))


def tasks_after(change: Change, before: Mapping[str, Task]) -> dict[str, Task]:
    kept = {task_id: task for task_id, task in before.items() if task_id not in change.remove}
    return kept | {task.task_id: task for task in change.put}


def compile_change(
    dispatcher: Dispatcher, run_id: str, change: Change, snapshot: Snapshot | None = None
) -> dict[str, Any]:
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
    return drop_none(
        version=snapshot.state.plan_version if snapshot else 0,
        unstarted=[i for i in (*put, *change.remove) if snapshot and i in before and snapshot.steps[i].is_unstarted],
        remove=list(change.remove),
        tasks=[_compile_task(dispatcher, run_id, task, change) for task in change.put],
        publishers=list({publisher for task in tasks.values() for publisher in task.subscribes_to} & tasks.keys()),
        code_sources=list(code_sources(tasks.values())),
        merge={
            **dispatcher.wire(run_id, MERGE_STEP, "merger", last),
            "keep_journal": MERGE_STEP in change.keep_journal,
        },
        report_task=change.report_task if change.report_task in tasks else None,
        made=change.made,
        reason=change.reason,
        revision=json.dumps(revision) if change.reason else None,
    )


def _compile_task(dispatcher: Dispatcher, run_id: str, task: Task, change: Change) -> dict[str, Any]:
    # The role is always written, so that a stored task does not change with the default.
    spec = json.dumps({"role": task.role, **task.model_dump(mode="json", exclude_defaults=True)}, ensure_ascii=False)
    compiled = drop_none(id=task.task_id, role=task.role, spec=spec, proposer=change.proposers.get(task.task_id))
    if earlier := change.reused.get(task.task_id):
        why = "it used a tool that is unsafe to repeat" if earlier.unsafe else "its role is not known"
        unchecked = {
            "unchecked": [f"nothing was compared, since {why}"],
            "reused_from": earlier.metadata.get("reused_from"),
        }
        details = json.dumps(drop_none(**earlier.details_when_reused(None, earlier.basis) | unchecked))
        items = earlier.items and {**earlier.items.model_dump(exclude_none=True), "reused": earlier.items.done}
        outcome = drop_none(status="succeeded", output=earlier.output, details=details, reused=True, items=items)
        return {**compiled, "outcome": outcome}
    return drop_none(
        **compiled,
        **dispatcher.wire(run_id, task.task_id, task.role, task.depends_on),
        needs_all=task.needs == "all" or None,
        keep_journal=task.task_id in change.keep_journal or None,
        single_try=task.task_id in change.single_try or None,
        restart=task.task_id in change.restart or None,
    )


def _linked_within(task: Task, others: Collection[str]) -> Task:
    links = {name: tuple(i for i in getattr(task, name) if i in others) for name in ("depends_on", "subscribes_to")}
    source = task.run_code_from if task.run_code_from in others else None
    when = task.when if task.when and task.when.task in others else None
    return task.model_copy(update={**links, "run_code_from": source, "when": when})


def can_join(proposer: str, follow_ups: Sequence[Task], ids: Container[str]) -> bool:
    """Whether a plan with these ids has none of the follow-ups, and no revision has tied them to other tasks."""
    own = {task.task_id for task in follow_ups}
    are_linked = all(i in own or i == proposer for task in follow_ups for i in task.depends_on)
    return are_linked and not any(i in ids for i in own)
