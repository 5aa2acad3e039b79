"""A task's attempts: which faults get another one, and what the next one is told."""

import hashlib
import random
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from fleet.agents.asking import backoff
from fleet.agents.step import Step
from fleet.models.errors import BadReply, BudgetSpent, ModelError, Refused, TryLater

T = TypeVar("T")

# Causes that may be gone if the task is tried later.
PASSING_CAUSES = ("timeout", "outage")


class Failed(Exception):
    """An attempt failed. `cause` is one word for programs, and the text is for people and models."""

    def __init__(self, reason: str, *, cause: str, final: bool = False) -> None:
        super().__init__(reason)
        self.cause = cause
        self.final = final
        # The files that its task could not read.
        self.unread: list[dict[str, str]] = []


class Drafter(Protocol):
    """Makes a task's output: a conversation with a model, or a plain function."""

    def draft(self, key: str, /) -> str: ...

    def save(self) -> Any:
        """What the next attempt goes on from, as JSON."""

    def restore(self, saved: Any, reason: str) -> None: ...


def run_attempts(
    step: Step,
    drafter: Drafter,
    judge: Callable[[str, str, int], T],
    *,
    retries: int,
    seconds: float,
    prefix: str = "",
    within: int | None = None,
) -> T:
    """What `judge(draft, key, attempt)` makes of the first draft that it does not refuse. Raises the last `Failed`.

    A reviewer's attempts lie `within` one attempt of its task, and are not counted as the task's.
    """
    number = 0
    while True:
        number += 1
        key = f"{prefix}{number}"
        failure, pause = step.recorded(f"{key}/failure"), 0.0
        if failure is None:
            try:
                with step.attempt(within or number, seconds=seconds):
                    draft = drafter.draft(key)
                return judge(draft, key, number)
            except Exception as error:
                failed = as_failed(error)
                if failed.cause == "budget" or not isinstance(error, Failed | TimeoutError | ModelError):
                    # Under a key that no replay reads, so that a resume with a larger budget goes on from this turn.
                    digest = hashlib.sha256(f"{failed}{drafter.save()}".encode(errors="replace")).hexdigest()[:8]
                    _record_failure(step, f"{key}/stopped/{digest}", failed, drafter)
                    if isinstance(error, BudgetSpent):
                        raise failed from None
                    raise
                failure = _record_failure(step, f"{key}/failure", failed, drafter)
                pause = backoff(number, error, random.random)
        if failure["final"] or number > retries:
            raise Failed(failure["reason"], cause=failure["cause"], final=True)
        step.sleep(pause)
        drafter.restore(failure["saved"], failure["reason"])


def _record_failure(step: Step, key: str, failed: Failed, drafter: Drafter) -> dict[str, Any]:
    failure = {"reason": str(failed), "cause": failed.cause, "final": failed.final, "saved": drafter.save()}
    return step.once(key, lambda: failure, kind="failure")


def as_failed(error: Exception) -> Failed:
    if isinstance(error, Failed):
        return error
    if isinstance(error, Refused):
        return Failed(str(error), cause=error.cause, final=True)
    if isinstance(error, BadReply):
        return Failed(str(error), cause="bad_reply")
    if isinstance(error, TryLater | TimeoutError):
        return Failed(str(error), cause="outage" if isinstance(error, TryLater) else "timeout")
    return Failed(f"{type(error).__name__}: {error}", cause="error", final=True)
