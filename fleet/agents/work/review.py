"""Judging a draft: first the checks that need no model, then the reviewer."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from fleet.agents.asking import conversation
from fleet.agents.attempts import Failed, run_attempts
from fleet.agents.prompts import render
from fleet.agents.step import Step
from fleet.agents.work.conversation import Conversation
from fleet.agents.work.tool_dispatch import ToolDispatcher
from fleet.frozen import Frozen, describe_errors
from fleet.models.errors import BadReply
from fleet.models.exchange import Request
from fleet.models.replies.structured import parse_json
from fleet.plans.json_schema import TOO_SLOW, schema_errors
from fleet.settings import Role
from fleet.tools.toolbox import Toolbox


class Verdict(Frozen):
    approved: bool
    feedback: str | None = None
    # No draft could meet the expected output, so the plan is at fault.
    unreasonable: bool | None = None


def fit_schema(draft: str, schema: dict[str, Any], check: Callable[[Any], object] | None = None) -> str:
    """The draft's JSON value alone, as text."""

    def accept(value: Any) -> Any:
        errors = schema_errors(schema, value)
        if errors == [TOO_SLOW]:  # each further value in the reply could take as long
            raise Failed(f"The output does not fit its JSON Schema: {TOO_SLOW}", cause="rejected")
        if errors:
            raise ValueError("; ".join(errors))
        if check:
            check(value)
        return value

    try:
        return json.dumps(parse_json(draft, accept), ensure_ascii=False)
    except BadReply as error:
        fault = "does not fit its JSON Schema" if schema else "cannot be used"
        raise Failed(f"The output {fault}: {error}", cause="rejected") from None


def run_check(step: Step, key: str, toolbox: Toolbox, role: Role, draft: str) -> None:
    """A role's check refuses by returning False or a text, or by raising."""

    def objection() -> str | None:
        assert role.check is not None
        try:
            answer = toolbox.run_function(role.check, draft, seconds=role.soft_time_limit)
        except Exception as error:
            return str(error) or type(error).__name__
        return "it returned False" if answer is False else answer if isinstance(answer, str) else None

    if role.check is not None and (text := step.once(f"{key}/check", objection)):
        raise Failed(f"The role's check rejected the output: {text}", cause="rejected")


def review(
    step: Step, key: str, attempt: int, *, reviewer: Role, dispatcher: ToolDispatcher, brief: str, draft: str
) -> None:
    system = render("review_system", instructions=reviewer.instructions)
    messages = conversation(system, render("review", brief=brief, draft=draft))
    request = Request(role=reviewer, purpose="review", messages=messages, schema=Verdict.model_json_schema())
    try:
        verdict = run_attempts(
            step,
            Conversation(step, request, dispatcher),
            lambda text, *_: parse_json(text, _as_verdict),
            retries=reviewer.retries,
            seconds=reviewer.soft_time_limit,
            prefix=f"{key}/review/",
            within=attempt,
        )
    except Failed as error:
        raise Failed(f"The output could not be reviewed: {error}", cause=error.cause, final=True) from None
    feedback = verdict.feedback or "It gave no reason."
    if verdict.unreasonable and not verdict.approved:
        raise Failed(f"The reviewer found the expected output unreasonable: {feedback}", cause="plan", final=True)
    if not verdict.approved:
        raise Failed(f"The reviewer rejected the output: {feedback}", cause="rejected")


def _as_verdict(value: Any) -> Verdict:
    try:
        return Verdict.model_validate(value)
    except ValidationError as error:
        raise ValueError(describe_errors(error)) from None
