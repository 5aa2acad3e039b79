"""One task, from its brief to its output."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fleet.agents.asking import conversation
from fleet.agents.attempts import Drafter, Failed, run_attempts
from fleet.agents.prompts import render
from fleet.agents.step import Step
from fleet.agents.work.conversation import Conversation, History
from fleet.agents.work.direct import Direct, FailedProgram, run_code
from fleet.agents.work.inputs import ALL_INPUTS, Fitted, Input, fit
from fleet.agents.work.review import fit_schema, review, run_check
from fleet.agents.work.role_function import RoleFunction
from fleet.agents.work.tool_dispatch import ToolDispatcher
from fleet.models.exchange import Request
from fleet.plans.code import fenced_code
from fleet.plans.schema import Task
from fleet.settings import Role
from fleet.tools.definition import Tool, ToolContext
from fleet.tools.toolbox import Toolbox

_WRITING_TOOLS = ("write_file", "run_python")
_READING_TOOLS = {"list_files", "read_file", "search_files", "run_python"}
# How a model says that it could not do its task. It is text, so that a task with no tools can say it too.
UNABLE = "CANNOT DO:"
_UNABLE = re.compile(r"CANNOT DO[*_]*(?: ?[:：–—-]|\.?$)[*_]*", re.MULTILINE)
_MARKS = ' \t\n>*_#`"“-'


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """All that a task may know and use."""

    goal: str
    task: Task
    role: Role
    reviewer: Role
    inputs: Sequence[Input]
    tools: dict[str, Tool]
    approve: Collection[str]
    toolbox: Toolbox
    context: ToolContext
    redact: Callable[[str], str]
    # The role's function, bound to this task.
    function: RoleFunction | None = None
    memory: str = ""
    read_findings: Callable[[], list[dict[str, Any]]] | None = None
    # Another task will run the code in this one's output.
    is_code: bool = False
    # A further check of the JSON value, which refuses with ValueError.
    check_value: Callable[[Any], object] | None = None
    # Its output is the run's report.
    is_report: bool = False
    # Gives the workspace's files, for a task that can read them.
    list_files: Callable[[], str] | None = None
    # Known from its claim, so its first brief need not ask.
    starts_without_files: bool = False
    failed_program: FailedProgram | None = None
    # What follows the brief, for an agent that has one item of a for_each task. `check_value` then judges its answer.
    item: str = ""
    # Is told what the agent has read, before each draft is judged.
    note_sources: Callable[[list[str]], None] = lambda _: None
    # Further long texts that it can read on in, by reference.
    references: Mapping[str, str] = field(default_factory=dict)
    # `item` holds a file's text, so the task has read one.
    item_is_file: bool = False


@dataclass(frozen=True)
class Done:
    output: str
    history: History = field(default_factory=lambda: History([]))


def do_task(step: Step, job: Assignment) -> Done:
    """Raises `Failed` when the task has failed for good."""
    task, role = job.task, job.role
    fitted = fit(job.inputs)
    dispatcher = _dispatcher(step, job, job.tools, fitted, approve=job.approve)
    drafter: Drafter
    if job.function:
        drafter = Direct(job.function.draft)
    elif task.run_code_from:
        drafter = run_code(step, dispatcher, task.run_code_from, job.inputs)
    else:
        system = system_prompt(role, job.tools, is_report=job.is_report)
        brief = _brief(job, fitted, job.tools, has_no_files=job.starts_without_files)
        # What all the items share goes in the system message, which providers cache.
        messages = conversation(f"{system}\n\n{brief}", job.item) if job.item else conversation(system, brief)
        request = Request(role=role, purpose="work", messages=messages, schema=task.output_schema)
        drafter = Conversation(step, request, dispatcher, read_findings=job.read_findings)

    def judge(draft: str, key: str, attempt: int) -> str:
        if isinstance(drafter, Conversation):
            if not (job.item_is_file or drafter.history.sources):
                drafter.history.files.refuse_if_none_read()
            refuse_if_unable(draft)
            job.note_sources(drafter.history.sources)
        if task.output_schema is not None:
            draft = fit_schema(draft, {} if job.item else task.output_schema, job.check_value)
        if job.is_code:
            _require_code(draft)
        run_check(step, key, job.toolbox, role, draft)
        if role.review or task.review:
            tools = _reading_tools(job)
            reviewers_desk = _dispatcher(step, job, tools, fitted)
            brief = f"{_brief(job, fitted, tools)}\n\n{job.item}".strip()
            review(step, key, attempt, reviewer=job.reviewer, dispatcher=reviewers_desk, brief=brief, draft=draft)
        return draft

    try:
        output = run_attempts(step, drafter, judge, retries=role.retries, seconds=role.soft_time_limit)
    except Failed as failed:
        failed.unread = drafter.history.files.unread() if isinstance(drafter, Conversation) else []
        raise
    return Done(output, drafter.history) if isinstance(drafter, Conversation) else Done(output)


def system_prompt(role: Role, tools: Collection[str], *, is_report: bool = False) -> str:
    return render("work_system", instructions=role.instructions, tools=tools, is_report=is_report, unable=UNABLE)


def refuse_if_unable(draft: str) -> None:
    """Models put the words first, last, or on a line of their own. In a block of code or a list they may be data."""
    text = draft.strip().removeprefix("```json").lstrip()
    # An endpoint that enforces a schema leaves a model only a text field to say it in.
    if text.startswith(("{", "[")) and (field := re.search(rf'[:\[]\s*"({UNABLE}[^"]*)', text)):
        text = field[1]
    text = re.sub(rf"(?i)\A[*_]*{UNABLE}", UNABLE, text)
    prose = re.sub(r"(?s)```.*?```", "", text).splitlines() or [""]
    starts = [text.lstrip(_MARKS), *(line.lstrip(" *_#") for line in prose), prose[-1].lstrip(_MARKS)]
    starts += re.split(r"(?<=[.!。]) ", prose[0])
    if any(map(_UNABLE.match, starts)):
        reason = _UNABLE.sub(" ", text[:4000], count=1).strip(_MARKS)
        raise Failed(f"It could not do the task: {reason}", cause="unable", final=True)


def _dispatcher(
    step: Step, job: Assignment, tools: dict[str, Tool], fitted: Fitted, approve: Collection[str] = ()
) -> ToolDispatcher:
    references = {**fitted.references, **job.references}
    return ToolDispatcher(step, job.toolbox, job.context, tools, approve, references, job.redact)


def _brief(job: Assignment, fitted: Fitted, tools: Collection[str], *, has_no_files: bool = False) -> str:
    path, listing = None, ""
    if fitted.references and "run_python" in tools:
        path = job.context.workspace.provide(ALL_INPUTS, fitted.references[ALL_INPUTS].encode())
    if job.list_files and not _READING_TOOLS.isdisjoint(tools):
        listing = ("" if has_no_files else job.list_files()) or "There are no files."
    return render_brief(
        job.goal,
        job.task,
        fitted,
        inputs_path=path,
        memory=job.memory,
        listing=listing,
        failed_program=job.failed_program,
    )


def render_brief(goal: str, task: Task, inputs: Fitted, **more: Any) -> str:
    unset = dict.fromkeys(("inputs_path", "memory", "listing", "failed_program"))
    return render("work", goal=goal, task=task, inputs=inputs, **(unset | more))


def _reading_tools(job: Assignment) -> dict[str, Tool]:
    toolbox, reviewer = job.toolbox, job.reviewer
    return {
        name: tool
        for name, tool in toolbox.within_reach(reviewer, {}).items()
        if name not in _WRITING_TOOLS and not tool.unsafe and not toolbox.needs_approval(reviewer, tool)
    }


def _require_code(draft: str) -> None:
    try:
        fenced_code(draft)
    except ValueError as error:
        raise Failed(f"The output must hold the code to run: {error}", cause="rejected") from None
