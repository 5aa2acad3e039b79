"""Tasks that need no model: a role that is a function, and code that is run as it was reviewed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fleet.agents.attempts import Failed
from fleet.agents.step import Step
from fleet.agents.work.inputs import Input
from fleet.agents.work.tool_dispatch import ToolDispatcher
from fleet.models.exchange import ToolCall
from fleet.plans.code import fenced_code


@dataclass(frozen=True)
class FailedProgram:
    """An output whose code was run, and how that failed."""

    output: str
    error: str


def program_failed(author: str) -> str:
    """How the reason starts when the fault is the program's, and its author could mend it."""
    return f"The code of task {author} failed: "


class Direct:
    """A drafter with nothing to carry from one attempt to the next."""

    def __init__(self, draft: Callable[[str], str]) -> None:
        self.draft = draft

    def save(self) -> None:
        return None

    def restore(self, saved: Any, reason: str) -> None:
        pass


def run_code(step: Step, dispatcher: ToolDispatcher, source: str, inputs: Sequence[Input]) -> Direct:
    def run(key: str) -> str:
        output = next((each.output for each in inputs if each.task_id == source), None)
        try:
            code = fenced_code(output or "")
        except ValueError as error:
            raise Failed(f"Task {source} left no code to run: {error}", cause="error", final=True) from None
        [result] = dispatcher.run(key, [ToolCall(id=key, name="run_python", arguments={"code": code})], [])
        if result.failed:
            decision = step.recorded(f"decision/{step.ask_id(f'{key}/0')}")
            was_run = decision is None or decision.get("approved")
            start = program_failed(source) if was_run else f"The code of task {source} was not run: "
            raise Failed(start + result.text[-2000:], cause="error", final=True)
        return result.text

    return Direct(run)
