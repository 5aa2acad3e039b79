"""What a step finds around it on this worker: the workspace, the roles' tools and the memory."""

import logging
import random
import time
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

from fleet.agents.asking import backoff
from fleet.agents.planning.briefing import Briefing, Earlier, RoleCard
from fleet.agents.planning.overview import overview
from fleet.agents.planning.templates import BUILT_IN_TEMPLATES
from fleet.engine.changes import reachable
from fleet.engine.leased_step import LeasedStep
from fleet.engine.output_models import find_validators
from fleet.engine.parts import WorkerParts
from fleet.files.reads import Author
from fleet.files.workspace import Workspace
from fleet.models.errors import TryLater
from fleet.plans.json_schema import schema_digest
from fleet.plans.schema import Task
from fleet.settings import Role
from fleet.store.records import EarlierRun
from fleet.store.table import task_of_step
from fleet.tools.definition import ToolError
from fleet.tools.toolbox import RUN_TOOLS

log = logging.getLogger(__name__)

# A server that hangs has held the planner up for its start_timeout already.
_RETRY_SECONDS = 10


def earlier_run(step: LeasedStep) -> EarlierRun | None:
    return step.read(partial(_earlier_run, step.parts, step.run_id, step.run.uid)) if step.request.after else None


@lru_cache(maxsize=8)
def _earlier_run(parts: WorkerParts, run_id: str, uid: str) -> EarlierRun | None:
    """It never changes, and each task of the run needs it."""
    return parts.reader(run_id).earlier()


def workspace(step: LeasedStep) -> Workspace:
    @cache
    def ancestors() -> set[str]:
        own, read = {step.task_id} if step.task_id else set(), step.reader.dependencies
        return reachable(own, lambda layer: (i for each in read(layer) for i in each.task.depends_on)) - own

    def earlier() -> EarlierRun | None:
        return _earlier_run(step.parts, step.run_id, step.run.uid) if step.request.after else None

    def author(owner: str) -> Author:
        if (task_id := task_of_step(owner)) == step.task_id:
            return "self"
        is_of_the_run = step.reader.step(task_id) or ((before := earlier()) and task_id in before.proposers)
        return "beside" if is_of_the_run and task_id not in ancestors() else "above"

    def may_replace(owner: str) -> bool:
        state = step.reader.step(task_of_step(owner))
        if state is None or state.metadata.get("reused") or state.id in ancestors():
            return True
        # The file came with the earlier run: its item has moved, or its task has yet to be reused.
        return state.phase != "done" and (before := earlier()) is not None and state.id in before.by_id

    return Workspace(
        step.parts.settings,
        step.parts.files,
        run_id=step.run_id,
        run_uid=step.run.uid,
        folder=step.request.workspace,
        # Items do not write over each other's files.
        task_id=step.state.id if step.items else step.task_id,
        inputs_of=step.task_id,
        may_replace=may_replace,
        author=author,
        on_look=step.note_look,
        claim=step.claim,
    )


def tool_names(step: LeasedStep, role: Role, faults: dict[str, Exception]) -> list[str]:
    """What the role really has here."""
    recalls = step.parts.settings.memory.enabled and "read" in role.shared_memory
    of_the_run = RUN_TOOLS if recalls else RUN_TOOLS - {"search_memory"}
    own = step.parts.toolbox.within_reach(role, faults)
    return [*own, *(name for name in role.tools if isinstance(name, str) and name in of_the_run)]


def role_tools(step: LeasedStep, *, retries: int = 0) -> dict[str, list[str]]:
    """Without the tools of a server that stays down, since the run may not need them."""
    roles = [role for role in step.parts.roles.values() if role.takes_tasks]
    started = time.monotonic()
    for attempt in range(1, retries + 2):
        faults: dict[str, Exception] = {}
        tools = {role.name: tool_names(step, role, faults) for role in roles}
        is_down = any(isinstance(fault, ToolError) for fault in faults.values())
        if not is_down or attempt > retries or time.monotonic() - started > _RETRY_SECONDS:
            break
        step.sleep(backoff(attempt, TryLater(""), random.random))
    for fault in faults.values():
        step.warn("missing_tool", f"The run went on without some tools. {fault}")
    return tools


def briefing(step: LeasedStep) -> Briefing:
    parts, planner = step.parts, step.parts.roles["planner"]
    earlier = step.read(step.reader.earlier) if step.request.after else None
    folder = workspace(step)
    folder.require()
    templates = {template.name: template for template in (*BUILT_IN_TEMPLATES, *parts.templates)}
    tools = role_tools(step, retries=planner.retries)
    files = step.once("overview", lambda: step.read(partial(overview, folder)))
    roles = [parts.roles[name] for name in tools]
    return Briefing(
        goal=step.request.whole_goal,
        planner=planner,
        roles=[RoleCard(role.name, role.instructions, tools[role.name], role.discard_writes) for role in roles],
        templates=list(templates.values()),
        listing=files["text"],
        has_many_items=files["has_many_items"],
        max_tasks=step.request.limits.max_tasks,
        answers=[],
        memory=recall(step, planner, step.request.goal, key="planner/memory"),
        earlier=Earlier(earlier.goal, earlier.report or "", [e.task for e in earlier.succeeded]) if earlier else None,
    )


def recall(step: LeasedStep, role: Role, query: str, *, key: str) -> str:
    if not step.parts.settings.memory.enabled or "read" not in role.shared_memory:
        return ""
    return step.once(key, lambda: search_memory(step, query))


def search_memory(step: LeasedStep, query: str) -> str:
    try:
        return step.parts.memory().recall(query, scope=step.request.scope, run_id=step.run_id, caller=step.caller)
    except Exception as error:
        log.warning("Going on without the memory: %s", step.parts.redact(str(error)))
        return ""


def output_check(step: LeasedStep) -> Callable[[Any], object] | None:
    """The validators of the caller's pydantic model, where this worker can find it. Its schema holds regardless."""
    return find_validators(step.parts.settings, step.run_id, step.request.output_model)


def task_check(step: LeasedStep, task: Task) -> Callable[[Any], object] | None:
    """The same for a model that was given as a task's `output_schema`."""
    if task.output_schema is None or not step.request.task_models:
        return None
    digest = schema_digest(task.output_schema)
    return find_validators(step.parts.settings, f"{step.run_id}.{digest}", step.request.task_models.get(digest))
