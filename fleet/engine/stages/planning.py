"""The step that takes a goal to a compiled plan, asking a person on the way if need be."""

import json
from dataclasses import replace
from typing import Any

from fleet.agents.attempts import Failed
from fleet.agents.planning.planner import make_plan
from fleet.agents.step import Ask, Waiting
from fleet.engine.changes import Change, compile_change, first_change
from fleet.engine.leased_step import LeasedStep
from fleet.engine.observers.base import Ending
from fleet.engine.stages import estimates
from fleet.engine.stages.batching import require_batches
from fleet.engine.stages.outcome import finish
from fleet.engine.stages.resources import briefing, earlier_run
from fleet.plans.reading import dump_plan
from fleet.plans.schema import Plan
from fleet.states import RunStatus, TaskStatus


def plan_run(step: LeasedStep) -> Ending:
    request = step.request
    if request.supplied_plan:
        stored = step.read(step.reader.uncompiled_plan)
        require_batches(step, Plan.model_validate(stored))
    else:
        require_batches(step, None)
        stored, goal = _from_goal(step)
        request = request.model_copy(update={"clarified_goal": goal if goal != request.goal else None})
    if request.hold:
        ask = Ask(id=step.ask_id("plan"), kind="plan")
        if (decision := step.recorded(f"decision/{ask.id}")) is None:
            estimate, lack = estimates.of_plan(step, request, _change(step, stored))
            raise Waiting(replace(ask, estimate=estimate, text=lack), plan=json.dumps(stored))
        if not decision.get("approved"):
            why = "Nobody approved the plan in time." if decision.get("expired") else "The plan was rejected."
            error = f"{why} {decision.get('reason', '')}".strip()
            return finish(step, TaskStatus.CANCELLED, error=error, cause="rejected", run_status=RunStatus.CANCELLED)
        stored = decision.get("plan") or stored
    compiled = compile_change(step.parts.dispatcher, step.run_id, _change(step, stored))
    return finish(step, TaskStatus.SUCCEEDED, change=compiled, request=request.model_dump_json())


def _change(step: LeasedStep, stored: Any) -> Change:
    plan = Plan.model_validate(stored)
    return first_change(plan, earlier_run(step), supplied=step.request.supplied_plan, roles=step.parts.roles)


def _from_goal(step: LeasedStep) -> tuple[dict[str, Any], str]:
    """The plan, and the goal as its tasks must understand it."""
    known = briefing(step)

    def plan_or_question() -> dict[str, Any] | str:
        made = make_plan(step, known)
        return dump_plan(made) if isinstance(made, Plan) else made.text

    while True:
        key = f"round/{len(known.answers)}"
        made = step.once(key, plan_or_question)
        if not isinstance(made, str):
            before = [known.earlier.goal] if known.earlier else []
            return made, "\n".join([*before, known.goal, *(text for pair in known.answers for text in pair)])
        ask = Ask(id=step.ask_id(key), kind="question", text=made)
        if (decision := step.recorded(f"decision/{ask.id}")) is None:
            raise Waiting(ask)
        if decision.get("expired"):
            raise Failed(f"Nobody answered in time: {made}", cause="expired")
        known = replace(known, answers=[*known.answers, (made, decision["answer"])])
