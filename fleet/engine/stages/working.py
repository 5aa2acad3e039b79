"""The step that does one task of the plan."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fleet.agents.attempts import Failed
from fleet.agents.work.task import do_task
from fleet.engine.changes import Change, compile_change, with_earlier_follow_ups
from fleet.engine.leased_step import LeasedStep
from fleet.engine.observers.base import Ending
from fleet.engine.stages import follow_ups, for_each, replanning, reusing, rewriting
from fleet.engine.stages.assigning import assignment, files_written
from fleet.engine.stages.conditions import reason_to_skip
from fleet.engine.stages.outcome import finish
from fleet.engine.stages.resources import earlier_run
from fleet.errors import PlanError
from fleet.states import TaskStatus
from fleet.store.reader import Snapshot
from fleet.store.scripts import Declined, drop_none


def work_on_task(step: LeasedStep) -> Ending:
    task = step.task
    assert task is not None
    role = step.parts.roles[task.role]
    remember = step.parts.settings.memory.enabled and "write" in role.shared_memory and role.function is None
    ending = partial(_end, step, remember=(remember and not task.for_each) or None)
    about_reuse: dict[str, Any] = {}
    try:
        if step.state.items:
            output, details = for_each.sum_up(step, task)
            return ending(TaskStatus.SUCCEEDED, None, details, output=output)
        if skipped := reason_to_skip(step, task):
            return finish(step, TaskStatus.SKIPPED, error=skipped[0], cause=skipped[1])
        if task.for_each:
            for_each.spread_items(step, task, role)
            return Ending("waiting")
        basis = reusing.basis_of(step, task)
        reused, about_reuse = reusing.reuse_task(step, task, basis)
        if reused is not None and (earlier := earlier_run(step)):
            bring = (
                partial(with_earlier_follow_ups, task.task_id, earlier) if task.task_id in earlier.follow_ups else None
            )
            return _end(step, TaskStatus.SUCCEEDED, bring, about_reuse, output=reused)
        job = assignment(step, task, role)
        done = do_task(step, job)
    except Failed as failed:
        if rewriting.send_back(step, task, failed):
            return Ending("waiting")
        revise = replanning.revision_after(step, task, failed)
        return ending(
            TaskStatus.FAILED,
            revise,
            drop_none(unread=failed.unread or None, **about_reuse),
            error=str(failed),
            cause=failed.cause,
        )
    history = done.history
    details = drop_none(model=history.model, sources=history.sources or None, unread=history.files.unread() or None)
    details |= {**about_reuse, "basis": reusing.with_work(step, job, basis, done.output)}
    writers = {"write_file"} if role.discard_writes else {"write_file", "run_python"}
    has_context = job.function and job.function.contexts
    if (has_context or job.tools.keys() & writers) and (files := files_written(step, task)):
        details["files"] = files
    proposals = [proposal for proposal in history.proposals if proposal["tasks"]]
    revise = partial(follow_ups.change_for, step, task, proposals) if proposals else None
    return ending(TaskStatus.SUCCEEDED, revise, details, output=step.parts.redact(done.output))


def _end(
    step: LeasedStep,
    status: TaskStatus,
    revise: Callable[[Snapshot], Change | None] | None,
    details: dict[str, Any],
    **outcome: Any,
) -> Ending:
    """A revision of the plan commits with the outcome, so that no dependent starts in between."""
    while revise:
        snapshot = step.read(partial(step.reader.snapshot, outputs=False))
        try:
            if (change := revise(snapshot)) is None:
                break
            compiled = compile_change(step.parts.dispatcher, step.run_id, change, snapshot)
            return finish(step, status, details=details, change=compiled, **outcome)
        except Declined:
            continue  # another task started or revised the plan meanwhile
        except PlanError as error:
            details["warning"] = f"The plan was not revised after task {step.task_id}: {error}"
            break
    return finish(step, status, details=details, **outcome)
