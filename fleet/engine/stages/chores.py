"""Steps off the critical path: remembering what a task concluded, and telling the host that a run has ended."""

import logging
from contextlib import suppress
from functools import partial

from fleet.agents.conclusion import conclude
from fleet.engine.leased_step import LeasedStep
from fleet.engine.observers.base import Ending
from fleet.engine.stages.batching import BatchPass
from fleet.engine.stages.outcome import finish
from fleet.errors import RunNotFound
from fleet.models.quota.budget import charge_lost
from fleet.states import TaskStatus
from fleet.store.records import BATCHES_STEP, NOTIFY_STEP, REMEMBER_STEP

log = logging.getLogger(__name__)

CALL_SECONDS = 30
LONGEST_PAUSE_SECONDS = 60


def do_chore(step: LeasedStep) -> Ending:
    if step.state.id == NOTIFY_STEP:
        return _notify(step)
    if step.state.id == BATCHES_STEP:
        return BatchPass(step).run()
    _remember(step, step.state.id.removeprefix(REMEMBER_STEP))
    return finish(step, TaskStatus.SUCCEEDED)


def _notify(step: LeasedStep) -> Ending:
    """It never fails. Between tries it waits in the record, so that a broker's outage holds up no merge."""
    parts = step.parts
    # A run that was resumed meanwhile calls at its next end.
    signatures = (step.request.on_end or {})["signatures"] if step.run.ended_at else []
    try:
        for index, signature in enumerate(signatures):
            call = partial(parts.host().call, signature, step.run_id)
            step.once(f"call/{index}", partial(parts.toolbox.run_function, call, seconds=CALL_SECONDS))
    except Exception as error:
        text = parts.redact(f"The on_end task is not sent yet, and will be tried again. {error}")
        log.warning("Run %s: %s", step.run_id, text)
        step.store.postpone(seconds=min(2 ** min(step.state.attempts - 1, 10), LONGEST_PAUSE_SECONDS))
        return Ending("postponed")
    return finish(step, TaskStatus.SUCCEEDED)


def _remember(step: LeasedStep, task_id: str) -> None:
    parts = step.parts
    step.task_id = task_id
    if step.state.taken_over:  # the run may have ended, and then nothing else would
        step.read(partial(charge_lost, parts.redis, parts.keys, step.run_id))
    for ended in step.read(partial(step.reader.dependencies, [task_id])):
        if ended.step.status not in (TaskStatus.SUCCEEDED, TaskStatus.FAILED):
            return  # resumed meanwhile
        role = parts.roles.get(ended.task.role, parts.roles["merger"])
        text = conclude(step, role=role, task=ended.task, output=ended.output, error=ended.step.error)
        origin = {"scope": step.request.scope, "run_id": step.run_id, "task_id": task_id}
        step.read(partial(parts.memory().remember, text, failed=ended.output is None, caller=step.caller, **origin))
        step.read(partial(_forget_if_deleted, step))


def _forget_if_deleted(step: LeasedStep) -> None:
    """Deleting the run may have cleared its memory just before this write."""
    with suppress(RunNotFound):
        if not step.reader.state().condemned:
            return
    step.parts.memory().forget_run(step.run_id)
