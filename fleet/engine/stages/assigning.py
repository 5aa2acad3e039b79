"""What a task's agent is given: its tools, its inputs and its workspace."""

import random
from dataclasses import replace
from functools import partial
from typing import Any

from fleet.agents.asking import backoff
from fleet.agents.attempts import Failed
from fleet.agents.planning.overview import task_listing
from fleet.agents.work.inputs import Input
from fleet.agents.work.role_function import RoleFunction
from fleet.agents.work.task import Assignment
from fleet.engine.effects import has_open_call
from fleet.engine.leased_step import LeasedStep
from fleet.engine.stages import rewriting
from fleet.engine.stages.resources import output_check, recall, task_check, workspace
from fleet.engine.stages.run_tools import run_tools
from fleet.engine.stages.tables import provide_table, rows_as_json, table_input
from fleet.files.entry import Entry
from fleet.files.workspace import Workspace
from fleet.models.errors import TryLater
from fleet.plans.schema import Task
from fleet.settings import Role
from fleet.store.reader import Dependency
from fleet.store.records import UNMET
from fleet.store.table import task_of_step
from fleet.tools.definition import Tool, ToolContext, ToolError
from fleet.tools.toolbox import load_function

_WORKSPACE_TOOLS = {"list_files", "read_file", "write_file", "search_files", "run_python"}


def assignment(step: LeasedStep, task: Task, role: Role) -> Assignment:
    parts, request = step.parts, step.request
    role = role.model_copy(
        update={"soft_time_limit": step.soft_time_limit, "retries": 0 if step.state.single_try else role.retries}
    )
    tools = _tools(step, task, role) if task.per_call == 1 else {}
    if task.per_call == 1 and not role.function:
        _require_named_tools(step, task, role, tools)
    folder = workspace(step)
    if tools.keys() & _WORKSPACE_TOOLS:
        folder.require()
    inputs, references = _inputs(step, task, role, folder, tools)
    is_report = step.state.id == step.run.report_task
    is_typed_report = is_report and request.output_schema is not None
    context = ToolContext(
        run_id=step.run_id,
        task_id=task.task_id,
        scope=request.scope,
        context=request.context,
        idempotency_key=f"{step.run.uid}/{task.task_id}",
        workspace=folder,
    )
    task = task.model_copy(update={"output_schema": request.output_schema}) if is_typed_report else task
    function = None
    if role.function:
        outputs = {each.task_id: each.output for each in inputs if each.output is not None}
        function = RoleFunction(
            function=load_function(role.function),
            arguments=(task, outputs) if step.items else (outputs, task),
            role=role,
            context=context,
            step=step,
            toolbox=parts.toolbox,
            flush=step.journal.write_answer,
            redact=parts.redact,
        )
    return Assignment(
        goal=request.whole_goal,
        task=task,
        role=role,
        reviewer=parts.roles["reviewer"],
        inputs=inputs,
        references=references,
        tools=tools,
        approve=[name for name, tool in tools.items() if parts.toolbox.needs_approval(role, tool)],
        toolbox=parts.toolbox,
        context=context,
        redact=parts.redact,
        function=function,
        memory=step.layout.memory if step.layout else memory_for(step, task, role),
        read_findings=partial(_findings, step, task) if task.subscribes_to else None,
        is_code=step.state.is_code,
        check_value=output_check(step) if is_typed_report else task_check(step, task),
        is_report=is_report,
        list_files=partial(task_listing, folder) if tools.keys() & _WORKSPACE_TOOLS and not step.items else None,
        starts_without_files=not step.had_files and request.workspace is None,
        failed_program=rewriting.failed_program(step, task),
    )


def memory_for(step: LeasedStep, task: Task, role: Role) -> str:
    return "" if role.function else recall(step, role, task.goal, key="memory")


def _tools(step: LeasedStep, task: Task, role: Role) -> dict[str, Tool]:
    """An MCP server that is down is tried again, as a model's endpoint is."""
    number = 0
    while True:
        number += 1
        try:
            with step.attempt(number, seconds=0):
                return step.parts.toolbox.for_task(role, task.tools) | run_tools(step, task, role)
        except ToolError as error:
            if number > role.retries:
                raise Failed(str(error), cause="outage") from None
        step.sleep(backoff(number, TryLater(""), random.random))


def _require_named_tools(step: LeasedStep, task: Task, role: Role, tools: dict[str, Tool]) -> None:
    """The plan was checked against the roles of whoever made it, and this worker's may differ."""
    toolbox = step.parts.toolbox
    if missing := [name for name in task.tools or () if not toolbox.is_among(name, tools) and name not in role.tools]:
        reason = f"It needs the tool {missing[0]}, which the role {role.name} lacks on the worker that took it."
        if step.read(partial(has_open_call, step.reader, step.state)):
            raise Failed(f"The result of its last call is unknown. {reason}", cause="unknown_effect", final=True)
        raise Failed(f"{reason} Give every worker the same roles, then resume.", cause="missing_tool", final=True)


def _inputs(
    step: LeasedStep, task: Task, role: Role, folder: Workspace, tools: dict[str, Tool]
) -> tuple[list[Input], dict[str, str]]:
    """The dependencies' outputs, and the references by which their tables can be read."""
    inputs, references = [], dict[str, str]()
    for each in step.dependencies():
        if each.step.cause == UNMET:
            continue
        task_id, files = each.task.task_id, each.step.metadata.get("files", ())
        given = Input(task_id=task_id, goal=each.task.goal, output=each.output, error=each.step.error, files=files)
        if _has_table(each) and role.function:
            given = replace(given, output=rows_as_json(step, task_id))
        elif _has_table(each):
            given, more = table_input(step, each, given, folder, tools)
            references |= more
        elif task_id == task.run_code_from:  # the code reads the tables that its author was told of
            for source in filter(_has_table, step.read(partial(step.reader.dependencies, each.task.depends_on))):
                provide_table(step, source, folder)
        inputs.append(given)
    return inputs, references


def _has_table(dependency: Dependency) -> bool:
    return dependency.step.items is not None and dependency.output is not None


def _findings(step: LeasedStep, task: Task) -> list[dict[str, Any]]:
    return [finding for finding in step.read(step.reader.findings) if finding["task_id"] in task.subscribes_to]


def files_written(step: LeasedStep, task: Task) -> list[str]:
    stored = step.read(partial(step.parts.files.stored, step.run_id))
    entries = {name: Entry.load(entry) for name, entry in stored.items()}
    owners = {name: entry.owners[-1] for name, entry in entries.items() if entry.digest and entry.owners}
    return sorted(name for name, owner in owners.items() if task_of_step(owner) == task.task_id)
