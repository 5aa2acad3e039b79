"""What a Celery task does with its message: claim the step, do it, and record how it ended."""

import json
import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from fleet.agents.attempts import Failed
from fleet.agents.step import Waiting
from fleet.engine.interrupts import HandOver, Revoked
from fleet.engine.leased_step import LeasedStep
from fleet.engine.patience import patiently
from fleet.engine.reconciler import worker_name
from fleet.engine.services import Services
from fleet.engine.stages import chores, merging, planning, working
from fleet.engine.stages.outcome import Ending, fail
from fleet.errors import FleetError, NewerFormat, RunNotFound
from fleet.models.errors import ModelError
from fleet.store.scripts import stated

log = logging.getLogger(__name__)

# A step that has lost this many workers in a row runs apart from other such steps, so that the one that kills them
# does not take the others with it to the limit.
SUSPECT_AFTER = 2
MOST_CRASHES = 4

_STAGES: dict[str, Callable[[LeasedStep], Ending]] = {
    "plan": planning.plan_run,
    "task": working.work_on_task,
    "merge": merging.merge_run,
    "chore": chores.do_chore,
}


class Runner:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._one_suspect = threading.Lock()

    def run(self, role: str, run_id: str, step_id: str, *, soft_time_limit: float) -> Ending:
        step = self._claim(role, run_id, step_id)
        if step is None:
            return Ending("ignored")
        step.soft_time_limit = soft_time_limit
        with self._services.leases.holding(step.claim, step.interrupter):
            try:
                return self._conclude(step)
            except Revoked:
                return Ending("revoked")

    def _claim(self, role: str, run_id: str, step_id: str) -> LeasedStep | None:
        services = self._services
        lease = round(services.settings.worker.lease_seconds * 1000)
        claim = {"step": step_id, "role": role, "token": secrets.token_hex(8), "worker": worker_name(), "lease": lease}
        try:
            claimed = patiently(lambda: services.change("claim", run_id=run_id, suspect_after=SUSPECT_AFTER, **claim))
        except RunNotFound:
            return None
        except NewerFormat as error:
            log.error("%s", error)
            return None
        return LeasedStep(services, run_id, claimed, lease=lease) if claimed else None

    def _conclude(self, step: LeasedStep) -> Ending:
        if step.state.crashes >= MOST_CRASHES:
            reason = f"Its worker died {step.state.crashes} times in a row while running it, so it was given up."
            return fail(step, reason, cause="crash")
        try:
            with step.interrupter.armed(), self._apart_from_other_suspects(step):
                return _STAGES[step.state.kind](step)
        except Waiting as waiting:
            waits = [stated(**{**asdict(ask), "arguments": json.dumps(ask.arguments)}) for ask in waiting.asks]
            seconds = step.request.limits.approval_seconds
            step.write("park", waits=waits, plan=waiting.plan, seconds=seconds, entries_seen=step.entries_seen)
            return Ending("waiting")
        except HandOver:
            step.write("hand_over")
            return Ending("handed over")
        except Failed as failed:
            return fail(step, str(failed), cause=failed.cause)
        except (FleetError, ModelError) as error:
            return fail(step, str(error), cause="error")
        except Exception as error:
            log.exception("Step %s of run %s failed", step.state.id, step.run_id)
            return fail(step, f"{type(error).__name__}: {error}", cause="error")

    @contextmanager
    def _apart_from_other_suspects(self, step: LeasedStep) -> Iterator[None]:
        if not step.state.sheltered:
            yield
            return
        with step.interrupter.waiting():
            self._one_suspect.acquire()
        turns = [self._one_suspect]

        def cleared() -> None:
            with suppress(IndexError):
                turns.pop().release()

        step.on_progress = cleared
        try:
            step.write("leave_shelter")
            yield
        finally:
            cleared()
