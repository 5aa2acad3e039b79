"""Turning the tasks that a model drafted into tasks that can join a run."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count

from fleet.agents.planning.briefing import Briefing
from fleet.errors import PlanError
from fleet.plans.code import code_sources
from fleet.plans.schema import Task

_INHERITED = ("role", "expected_output", "context", "output_schema", "review", "fan_out", "needs")


def only_new(drafts: Sequence[Task], kept: Sequence[Task], *, failed: str | None = None) -> list[Task]:
    """Drops a draft that repeats a kept task, and renames one that reuses its id or is a new try at `failed`."""
    goals = {task.task_id: task.goal for task in kept}
    drafts = [draft for draft in drafts if draft.task_id == failed or goals.get(draft.task_id) != draft.goal]
    if len(drafts) > 1 and not any(failed in draft.depends_on for draft in drafts):
        # Unchanged and unused, the failed task is only part of a plan that was written out whole.
        drafts = [draft for draft in drafts if draft.task_id != failed or draft not in kept]
    taken = {*goals, *(draft.task_id for draft in drafts)}
    renamed = {}
    for draft in drafts:
        if draft.task_id in goals:
            renamed[draft.task_id] = free_id(draft.task_id, taken)
            taken.add(renamed[draft.task_id])
    return [_rename(draft, renamed) for draft in drafts] if renamed else drafts


def free_id(wanted: str, taken: Collection[str]) -> str:
    numbered = (f"{wanted[:120]}-{number}" for number in count(2))
    return wanted if wanted not in taken else next(name for name in numbered if name not in taken)


def _rename(draft: Task, renamed: Mapping[str, str]) -> Task:
    def link(other: str) -> str:
        # A draft that depends on its own id means the kept task.
        return other if other == draft.task_id else renamed.get(other, other)

    changes: dict[str, object] = {
        "task_id": renamed.get(draft.task_id, draft.task_id),
        "depends_on": tuple(map(link, draft.depends_on)),
        "subscribes_to": tuple(map(link, draft.subscribes_to)),
        "run_code_from": draft.run_code_from and link(draft.run_code_from),
    }
    if draft.for_each and draft.source_task:
        changes["for_each"] = draft.for_each.model_copy(update={"output": link(draft.source_task)})
    if draft.when:
        changes["when"] = draft.when.model_copy(update={"task": link(draft.when.task)})
    return draft.model_copy(update=changes)


def inherit(draft: Task, replaced: Task | None) -> Task:
    """A task that a revision lists again keeps what the revision leaves unsaid, such as its context."""
    if replaced is None:
        return draft
    fields = [*_INHERITED]
    if "role" not in draft.model_fields_set or draft.role == replaced.role:
        fields.append("tools")
    if replaced.run_code_from in draft.depends_on:
        fields.append("run_code_from")
    if replaced.source_task in (None, *draft.depends_on):
        fields += ["for_each", "per_call", "quotes"]
    if replaced.when and replaced.when.task in draft.depends_on:
        fields.append("when")
    changes = {field: getattr(replaced, field) for field in fields if field not in draft.model_fields_set}
    return draft.model_copy(update=changes | {"review": draft.review or replaced.review})


def review_code_first(tasks: Sequence[Task], tools: Mapping[str, Sequence[str]]) -> list[Task]:
    """A task whose code another will run is reviewed, and cannot run it beforehand."""
    sources = code_sources(tasks)

    def guarded(task: Task) -> Task:
        return _without_python(task, tools).model_copy(update={"review": True})

    return [guarded(task) if task.task_id in sources else task for task in tasks]


def keep_code_reviewed(tasks: Sequence[Task], before: Sequence[Task], briefing: Briefing) -> list[Task]:
    """If a plan had its code reviewed before it ran, its revision must do the same."""
    tools = briefing.role_tools
    calculating = {role.name for role in briefing.roles if role.discards_writes}

    def runs_its_own(task: Task) -> bool:
        return task.run_code_from is None and "run_python" in _tools_of(task, tools)

    if not code_sources(before) or any(runs_its_own(task) and task.role not in calculating for task in before):
        return list(tasks)
    reviewed = code_sources(before) | {task.task_id for task in tasks}
    # A role that only calculates with the sandbox can still do its other work without it.
    tasks = [_without_python(t, tools) if t.role in calculating and runs_its_own(t) else t for t in tasks]
    for task in tasks:
        if runs_its_own(task) or (task.run_code_from and task.run_code_from not in reviewed):
            raise PlanError(
                f"Task {task.task_id!r} could run code that nobody reviewed. Give it run_code_from, naming a new task "
                "that writes the program, or a list of tools without run_python."
            )
    return tasks


def _without_python(task: Task, tools: Mapping[str, Sequence[str]]) -> Task:
    return task.model_copy(update={"tools": tuple(tool for tool in _tools_of(task, tools) if tool != "run_python")})


def _tools_of(task: Task, tools: Mapping[str, Sequence[str]]) -> Sequence[str]:
    return tools.get(task.role, ()) if task.tools is None else task.tools
