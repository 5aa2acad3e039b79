"""From a goal to a plan, and from a failure to a revised one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fleet.agents.asking import ask_json, conversation
from fleet.agents.planning.briefing import Briefing
from fleet.agents.planning.categories import merge_into_categories, split_evenly
from fleet.agents.planning.drafts import inherit, keep_code_reviewed, only_new, review_code_first
from fleet.agents.planning.intent import read_intent
from fleet.agents.planning.plan_schema import plan_properties
from fleet.agents.planning.templates import (
    BUILT_IN_TEMPLATES,
    RESEARCH_AND_COMPARE,
    Intent,
    Template,
    intent_name,
    research_tasks,
)
from fleet.agents.prompts import render
from fleet.agents.step import Step
from fleet.agents.wording import wording_for
from fleet.errors import PlanError
from fleet.models.errors import BadReply
from fleet.models.exchange import Request
from fleet.plans.code import code_sources
from fleet.plans.reading import parse_plan
from fleet.plans.schema import Plan, Task
from fleet.plans.validation import validate_plan
from fleet.states import TaskStatus

TRIES = 3
# A revision must list every task that is still to run, and a reply holds only so many.
MAX_REVISED_TASKS = 100
_NOT_STARTED = (TaskStatus.PENDING, TaskStatus.WAITING_DEPENDENCY)


@dataclass(frozen=True)
class Question:
    text: str


def make_plan(step: Step, briefing: Briefing) -> Plan | Question:
    """When following up, the plan holds only the new tasks. Raises `PlanError` or `ModelError`."""
    # A template knows nothing of earlier work, and would repeat it.
    offered = () if briefing.earlier else (*BUILT_IN_TEMPLATES, *briefing.templates)
    templates = {intent_name(template.name): template for template in offered}
    reply = read_intent(step, briefing, templates.values())
    intent = reply.intent
    if intent.question:
        return Question(intent.question)
    # Only a follow-up can be met with no task. Otherwise an empty list is a model's way to give no plan.
    draft = reply.draft if reply.draft and (reply.draft["tasks"] or briefing.earlier) else None
    template, plan = templates.get(intent.intent), None
    if template and template not in BUILT_IN_TEMPLATES:
        plan = _registered(template, briefing, intent)
    elif template and not draft:
        plan = _built_in(template, briefing, intent)
    if plan is None:
        plan = _models_plan(step, briefing, intent, draft)
    return plan.model_copy(update={"goal": briefing.goal})


def _models_plan(step: Step, briefing: Briefing, intent: Intent, draft: dict[str, Any] | None) -> Plan:
    """The plan that came with the intent, if it is valid. Otherwise the planner is asked."""
    drafts = _Drafts(briefing, briefing.earlier.tasks if briefing.earlier else [], briefing.max_tasks)
    refused = None
    if draft:
        try:
            return drafts.check(_accept(draft))
        except PlanError as error:
            refused = {"draft": draft, "cause": str(error)}
    prompt = render("plan_request", briefing=briefing, intent=intent, refused=refused)
    return drafts.ask(step, f"plan:{len(briefing.answers)}", prompt, tries=TRIES - 1 if refused else TRIES)


def revise_plan(
    step: Step, briefing: Briefing, *, plan: Plan, statuses: Mapping[str, TaskStatus], failed: str, reason: str
) -> list[Task]:
    """The tasks that replace all those that have not started. Raises `PlanError` or `ModelError`."""
    status = {task.task_id: statuses.get(task.task_id, TaskStatus.PENDING) for task in plan.tasks}
    status[failed] = TaskStatus.FAILED
    kept = [task for task in plan.tasks if status[task.task_id] not in _NOT_STARTED]
    waiting = {task.task_id: task for task in plan.tasks if status[task.task_id] in _NOT_STARTED}
    if len(waiting) > MAX_REVISED_TASKS:
        raise PlanError(f"{len(waiting):,} tasks have not started, and a revision can replace {MAX_REVISED_TASKS}.")
    room = briefing.max_tasks and max(briefing.max_tasks, len(plan.tasks)) - len(kept)
    if briefing.max_tasks and not room:
        raise PlanError(f"The run already has {len(kept):,} tasks, so max_tasks leaves no room for a revision.")

    replaced = waiting | {task.task_id: task for task in kept if task.task_id == failed}

    def adapt(drafts: Sequence[Task]) -> list[Task]:
        drafts = [inherit(draft, replaced.get(draft.task_id)) for draft in drafts]
        tasks = review_code_first(only_new(drafts, kept, failed=failed), briefing.role_tools)
        return keep_code_reviewed(tasks, plan.tasks, briefing)

    needed = {failed, *(other for task in waiting.values() for other in task.depends_on)}
    shown = sorted(kept, key=lambda task: (task.task_id != failed, task.task_id not in needed))[:MAX_REVISED_TASKS]
    prompt = render(
        "plan_revision",
        briefing=briefing,
        kept=[{"status": status[task.task_id], **_outline(task)} for task in shown],
        unshown=len(kept) - len(shown),
        waiting=[_outline(task) for task in waiting.values()],
        failed=failed,
        reason=reason,
        report=plan.report if plan.report in waiting else None,
        report_failed=plan.report == failed,
        room=room,
    )
    return list(_Drafts(briefing, kept, room, adapt).ask(step, f"revise:{len(plan.tasks)}:{failed}", prompt).tasks)


def _outline(task: Task) -> dict[str, Any]:
    return {"role": task.role} | task.model_dump(mode="json", exclude_defaults=True, exclude={"context"})


def _built_in(template: Template, briefing: Briefing, intent: Intent) -> Plan | None:
    """None where the template does not suit the goal, the roles as they are set, or the limit."""
    if template.name == RESEARCH_AND_COMPARE and 0 < briefing.max_tasks < len(intent.entities):
        plan: object = research_tasks(briefing.goal, intent, split_evenly(intent.entities, briefing.max_tasks))
    else:
        plan = template.build(briefing.goal, intent)
    if not isinstance(plan, Plan):
        return None
    tools = briefing.role_tools
    answers = [{"question": question, "answer": answer} for question, answer in briefing.answers]

    def fitted(task: Task) -> Task:
        allowed = task.tools and tuple(tool for tool in task.tools if tool in tools.get(task.role, ()))
        return task.model_copy(update={"tools": allowed, "context": answers or None})

    plan = plan.model_copy(update={"tasks": tuple(map(fitted, plan.tasks))})
    try:
        validate_plan(plan, tools, max_tasks=briefing.max_tasks)
    except PlanError:
        return None
    return plan


def _registered(template: Template, briefing: Briefing, intent: Intent) -> Plan | None:
    try:
        built = template.build(briefing.goal, intent)
    except Exception as error:
        raise PlanError(f"The template {template.name!r} raised {type(error).__name__}: {error}") from error
    if built is None:
        return None
    try:
        plan = parse_plan(built, strict=True)
        validate_plan(plan, briefing.role_tools, max_tasks=briefing.max_tasks)
    except PlanError as error:
        raise PlanError(f"The template {template.name!r} made a bad plan. {error}") from None
    return plan.model_copy(update={"tasks": _with_expected_outputs(plan.tasks, briefing.goal)})


@dataclass
class _Drafts:
    """Takes a model's plans until one is valid beside `kept`, with at most `room` tasks unless that is zero."""

    briefing: Briefing
    kept: Sequence[Task]
    room: int
    adapt: Callable[[Sequence[Task]], list[Task]] | None = None
    # The last plan whose only fault, if any, was its size.
    valid: Plan | None = None

    def check(self, draft: Plan) -> Plan:
        briefing, kept, tools = self.briefing, self.kept, self.briefing.role_tools
        tasks = self.adapt(draft.tasks) if self.adapt else review_code_first(only_new(draft.tasks, kept), tools)
        # A report that builds on other work is always merged.
        report = None if kept or briefing.earlier else draft.report
        plan = Plan(tasks=_with_expected_outputs(tasks, briefing.goal), report=report)
        validate_plan(plan, tools, max_tasks=0, beside=kept)
        self.valid = plan
        if self.room and len(tasks) > self.room:
            raise PlanError(
                f"The plan has {len(tasks)} tasks, and the limit (max_tasks) is {self.room}. Merge similar tasks into "
                "categories, one task for each, and leave no work out."
            )
        return plan

    def ask(self, step: Step, key: str, prompt: str, *, tries: int = TRIES) -> Plan:
        briefing = self.briefing
        messages = conversation(render("plan", briefing=briefing), prompt)
        schema = {"type": "object", "properties": plan_properties(items=True, options=True), "required": ["tasks"]}
        request = Request(role=briefing.planner, purpose="plan", messages=messages, schema=schema)
        try:
            ask_json(step, key, request, _accept, tries=tries, check=self.check)
        except BadReply as error:
            if self.valid is None:
                raise PlanError(f"The planner gave no valid plan in {TRIES} tries. {error}") from None
            return merge_into_categories(self.valid, self.room, briefing.role_tools, wording_for(briefing.goal))
        assert self.valid is not None
        return self.valid


def _accept(data: Any) -> Plan:
    if data == []:
        raise PlanError('A plan is {"tasks": [...]}.')
    if isinstance(data, dict) and "tasks" not in data and isinstance(data.get("plan"), list):
        data = data["plan"]
    return parse_plan(data, strict=False)


def _with_expected_outputs(tasks: Sequence[Task], goal: str) -> tuple[Task, ...]:
    words, sources = wording_for(goal), code_sources(tasks)

    def filled(task: Task) -> Task:
        default = words.write_code_output if task.task_id in sources else words.default_output
        return task if task.expected_output.strip() else task.model_copy(update={"expected_output": default})

    return tuple(map(filled, tasks))
