"""A run as a task of the host's own Celery app: a step in its chains, or an entry in its beat schedule."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from celery import Celery, Task
from celery.exceptions import Ignore

from fleet.client import Fleet
from fleet.errors import FleetError, InputError, RedisUnavailable
from fleet.results import RunResult
from fleet.states import RunStatus

__all__ = ["RunFailed", "run_task"]


class RunFailed(FleetError):
    """The run ended with no report."""

    exit_code = 1


class _Replaceable(Task):  # type: ignore[misc]
    def on_replace(self, sig: Any) -> Any:
        """Celery would send the rest of the chain now. The run sends it, when it ends."""
        return sig


def run_task(app: Celery, fleet: Fleet | Callable[[], Fleet], *, name: str = "fleet.run", **task_options: Any) -> Any:
    """Register a task that takes `submit`'s arguments, and whose result is the run's, as JSON data.

    It holds no worker meanwhile: it runs once to submit, and once more when the run has ended.
    """

    def run(task: Any, goal: str | Mapping[str, Any] = "", *, _ended: str | None = None, **options: Any) -> Any:
        own = fleet if isinstance(fleet, Fleet) else fleet()
        if _ended:
            # It may have been resumed since, and then it calls again.
            if not (result := own.get(_ended).status()).status.is_final:
                raise Ignore
            return _passed_on(result)
        arguments = {**options, **goal} if isinstance(goal, Mapping) else {**options, "goal": goal}
        if "id" in arguments:
            raise InputError(f"{name} takes no id. It makes one from its task's, so that a retry starts no second run.")
        if task.request.is_eager or task.request.called_directly:
            return _passed_on(own.submit(**arguments).result())
        run_id = hashlib.sha256(task.request.id.encode()).hexdigest()[:24]
        also = arguments.get("on_end") or []
        rest = task.replace(task.si(_ended=run_id))
        own.submit(**{**arguments, "id": run_id, "on_end": [rest, *(also if isinstance(also, list) else [also])]})
        raise Ignore

    base = type("RunTask", (_Replaceable, task_options.pop("base", app.Task)), {})
    retries = {
        "autoretry_for": (RedisUnavailable,),
        "retry_backoff": True,
        "retry_backoff_max": 60,
        "max_retries": None,
    }
    return app.task(run, name=name, base=base, bind=True, shared=False, **{**retries, **task_options})


def _passed_on(result: RunResult) -> dict[str, Any]:
    if result.status not in (RunStatus.SUCCEEDED, RunStatus.PARTIAL):
        raise RunFailed(f"Run {result.run_id} is {result.status}. {result.error or ''}".strip())
    return result.model_dump(mode="json")
