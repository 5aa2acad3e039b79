"""Tasks that a task proposes on its way."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from fleet.agents.planning.drafts import free_id
from fleet.engine.changes import Change, tasks_after, with_follow_ups
from fleet.engine.leased_step import LeasedStep
from fleet.engine.stages.resources import role_tools
from fleet.errors import PlanError
from fleet.plans.reading import parse_plan
from fleet.plans.schema import Plan, Task
from fleet.plans.validation import validate_plan
from fleet.store.reader import Snapshot

_PROPOSED_KEYS = ("task_id", "goal", "role", "expected_output", "context", "depends_on", "output_schema")


def accept(step: LeasedStep, proposer: Task, proposed: list[dict[str, Any]]) -> int:
    """Tell the model now what is wrong with a proposal, and keep room for it in `max_tasks`. Raises `PlanError`."""
    tasks = _read(step, proposer, proposed)
    change_for(step, proposer, [{"tasks": proposed}], step.read(partial(step.reader.snapshot, outputs=False)))
    most = step.request.limits.max_tasks
    name = " ".join(task.task_id for task in tasks)
    left = step.store.reserve_tasks(name=name, content=str(proposed), count=len(tasks), most=most)
    if left is not True:
        raise PlanError(f"That is over max_tasks ({most}): there is room for {left} more. Group the work.")
    return len(tasks)


def change_for(step: LeasedStep, proposer: Task, proposals: Sequence[Mapping[str, Any]], now: Snapshot) -> Change:
    """The follow-ups come after their proposer, and its dependents come after them."""
    added: dict[str, Task] = {}
    # What a resumed proposer proposes again replaces its earlier follow-up, instead of doubling it.
    taken = {task_id for task_id in now.tasks if now.steps[task_id].proposer != proposer.task_id}
    for proposal in {str(proposal): proposal for proposal in proposals}.values():
        tasks = _read(step, proposer, proposal["tasks"])
        names = {task.task_id: free_id(task.task_id, {*taken, *added}) for task in tasks}
        for task in tasks:
            after = (proposer.task_id, *(names[task_id] for task_id in task.depends_on if task_id in names))
            added[names[task.task_id]] = task.model_copy(update={"task_id": names[task.task_id], "depends_on": after})
    reason = f"Task {proposer.task_id} proposed {len(added)} follow-up tasks."
    change = with_follow_ups(proposer.task_id, added.values(), now, reason=reason)
    check(change, now)
    return change


def check(change: Change, now: Snapshot) -> None:
    """The graph only: each task's role and tools were checked where it was made."""
    tasks = tuple(tasks_after(change, now.tasks).values())
    validate_plan(Plan(tasks=tasks), dict.fromkeys(task.role for task in tasks), max_tasks=0)


def _read(step: LeasedStep, proposer: Task, proposed: list[dict[str, Any]]) -> list[Task]:
    named = [{"role": proposer.role, **task} for task in proposed]
    tasks = [_within_rights(step, proposer, task) for task in parse_plan(named, strict=False).tasks]
    ids = [task.task_id for task in tasks]
    if len(set(ids)) < len(ids):
        raise PlanError("Two of the tasks have the same task_id.")
    for task in tasks:
        if others := set(task.depends_on) - {*ids, proposer.task_id}:
            raise PlanError(f"Task {task.task_id!r} may depend only on tasks of this call, not on {sorted(others)}.")
    return tasks


def _within_rights(step: LeasedStep, proposer: Task, task: Task) -> Task:
    """No tool that the proposer lacks, no way around an approval or a review, and no proposals of its own."""
    if task.for_each or task.when:
        raise PlanError(f"Task {task.task_id!r} cannot have for_each or when: a follow-up task runs once.")
    roles, toolbox, tools = step.parts.roles, step.parts.toolbox, role_tools(step)
    if task.role not in tools or (roles[task.role].function and task.role != proposer.role):
        raise PlanError(f"Task {task.task_id!r} cannot have the role {task.role!r}. Leave it out to use your own.")
    own, other = roles[proposer.role], roles[task.role]
    unguarded = {
        name
        for name, tool in toolbox.for_role(own).items()
        if toolbox.needs_approval(own, tool) and not toolbox.needs_approval(other, tool)
    }
    if own.discard_writes and not other.discard_writes:
        unguarded.add("run_python")
    held = set(tools[proposer.role] if proposer.tools is None else proposer.tools) - unguarded - {"propose_tasks"}
    allowed = [name for name in tools[task.role] if name in held]
    if more := set(task.tools or ()) - set(allowed):
        raise PlanError(f"Task {task.task_id!r} cannot have tools that you do not have: {', '.join(sorted(more))}.")
    kept = {key: getattr(task, key) for key in _PROPOSED_KEYS}
    return Task(
        **kept, tools=tuple(allowed) if task.tools is None else task.tools, review=own.review or proposer.review
    )
