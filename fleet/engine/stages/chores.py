"""Steps off the critical path: remembering what a task concluded, and telling the host that a run has ended."""

from functools import partial

from fleet.agents.conclusion import conclude
from fleet.engine.leased_step import LeasedStep
from fleet.engine.stages.outcome import Ending, finish
from fleet.states import TaskStatus
from fleet.store.records import REMEMBER_STEP


def do_chore(step: LeasedStep) -> Ending:
    _remember(step, step.state.id.removeprefix(REMEMBER_STEP))
    return finish(step, TaskStatus.SUCCEEDED)


def _remember(step: LeasedStep, task_id: str) -> None:
    services = step.services
    step.task_id = task_id
    for ended in step.read(partial(step.reader.dependencies, [task_id])):
        if ended.step.status not in (TaskStatus.SUCCEEDED, TaskStatus.FAILED):
            return  # resumed meanwhile
        role = services.roles.get(ended.task.role, services.roles["merger"])
        text = conclude(step, role=role, task=ended.task, output=ended.output, error=ended.step.error)
        origin = {"scope": step.request.scope, "run_id": step.run_id, "task_id": task_id}
        step.read(partial(services.memory.remember, text, failed=ended.output is None, caller=step.caller, **origin))
