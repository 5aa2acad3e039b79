"""The final chord's callback: find what is missing, then summarize and merge."""

from functools import partial

from fleet.agents.attempts import PASSING_CAUSES
from fleet.agents.items.summary import rows_for_a_reader
from fleet.agents.report.material import Finished
from fleet.agents.report.merge import write_report
from fleet.engine.changes import Change, compile_change, with_descendants
from fleet.engine.leased_step import LeasedStep
from fleet.engine.observers.base import Ending
from fleet.engine.stages.evidence import evidence_of
from fleet.engine.stages.outcome import fail, finish
from fleet.engine.stages.resources import output_check, tool_names
from fleet.engine.stages.tables import unfinished_tables, with_figures
from fleet.plans.code import without_program
from fleet.states import RunStatus, TaskStatus
from fleet.store.reader import Snapshot
from fleet.store.records import UNMET, StepState, StoredReport
from fleet.store.views import missing_tasks, unread_files

_NAMED_FAILURES = 5
# With no tool but these, and nothing read through them, a researcher had only what the model knows.
_NO_SEARCH = {"list_files", "read_file", "search_files", "fetch_url", "run_python"}


def merge_run(step: LeasedStep) -> Ending:
    now = step.read(step.reader.snapshot)
    if change := _second_chance(now):
        step.store.second_chance(change=compile_change(step.parts.dispatcher, step.run_id, change, now))
        return Ending("waiting")
    missing = missing_tasks(now)
    tables = unfinished_tables(step, now)
    finished = _finished(now)
    finished += [Finished(i, now.tasks[i].goal, table.output, is_summary=True) for i, table in tables.items()]
    if not finished:
        reasons = " ".join(f"{task.task_id}: {task.reason}" for task in missing[:_NAMED_FAILURES])
        return fail(step, f"No task succeeded. {reasons}", cause="dependency")
    earlier = step.read(step.reader.earlier) if now.request.after and not now.request.supplied_plan else None
    report_task = now.state.report_task
    report = write_report(
        step,
        merger=step.parts.roles["merger"],
        goal=now.request.whole_goal,
        finished=finished,
        missing=missing,
        unread=unread_files(now),
        report_task=None if report_task and now.steps[report_task].cause == UNMET else report_task,
        output_schema=now.request.output_schema,
        check_output=output_check(step),
        earlier_report=earlier.report if earlier else None,
        unsearched=_rests_on_the_model(step, now),
        evidence=evidence_of(step, now),
        may_add_call=partial(step.parts.may_add_call, "merge", ""),
    )
    text = report.text
    if report.value is None:
        text = with_figures(_with_more_rows(step, now, text), now, tables)
    stored = StoredReport(
        text=text,
        value=report.value,
        untraced=report.untraced,
        untraced_sources=report.citations.sources,
        untraced_quotes=report.citations.quotes,
        warnings=report.warnings,
    )
    lacks_value = now.request.output_schema is not None and report.value is None
    is_complete = all(now.steps[task_id].is_complete for task_id in now.tasks)
    status = RunStatus.PARTIAL if lacks_value or not is_complete else RunStatus.SUCCEEDED
    return finish(step, TaskStatus.SUCCEEDED, report=stored.model_dump_json(), run_status=status)


def _finished(now: Snapshot) -> list[Finished]:
    """The merge needs what a program printed, and not the program."""
    ran = {task.run_code_from for task_id, task in now.tasks.items() if task_id in now.outputs} - {
        now.state.report_task
    }
    return [
        Finished(
            task_id,
            task.goal,
            without_program(now.outputs[task_id]) if task_id in ran else now.outputs[task_id],
            now.steps[task_id].metadata.get("sources", []),
            is_summary=task.for_each is not None,
        )
        for task_id, task in now.tasks.items()
        if task_id in now.outputs
    ]


def _with_more_rows(step: LeasedStep, now: Snapshot, report: str) -> str:
    """Where a table is the report, a person reads it, and its output has only the few rows that suit a prompt."""
    task_id = now.state.report_task or ""
    if task_id not in now.outputs or not (items := now.steps[task_id].items) or not items.done:
        return report
    rows = step.read(partial(rows_for_a_reader, step.reader.table(task_id), items.done))
    return report.replace(now.outputs[task_id], f"{now.steps[task_id].metadata['figures']}\n\n{rows}", 1)


def _second_chance(now: Snapshot) -> Change | None:
    if not now.request.limits.retry_missing or now.state.had_second_chance or now.state.out_of_time:
        return None
    descendants = partial(with_descendants, now.tasks.values())
    unsafe = {task_id for task_id in now.tasks if now.steps[task_id].unsafe}
    again = [
        task_id
        for task_id in now.tasks
        if _cause(now.steps[task_id]) in PASSING_CAUSES and not (unsafe and unsafe & descendants([task_id]))
    ]
    reset = descendants(again)
    put = [task for task_id, task in now.tasks.items() if task_id in reset]
    return Change(put=put, single_try=set(again), report_task=now.state.report_task) if put else None


def _cause(step: StepState) -> str | None:
    return step.cause or (step.items.cause if step.items and not step.is_complete else None)


def _rests_on_the_model(step: LeasedStep, now: Snapshot) -> bool:
    research = [task_id for task_id, task in now.tasks.items() if task.role == "researcher" and task_id in now.outputs]
    if now.state.report_task or not research or any(now.steps[task_id].metadata.get("sources") for task_id in research):
        return False
    if any(now.tasks[task_id].context is not None or now.tasks[task_id].for_each for task_id in research):
        return False
    if not set(tool_names(step, step.parts.roles["researcher"], {})) <= _NO_SEARCH:
        return False
    # A program reads files without naming them as sources. A task with one entry called no tool.
    journals = (step.read(partial(step.reader.journal, now.steps[i])) for i in research if now.steps[i].entries > 1)
    return not any(e.kind == "tool" and e.value["tool"] == "run_python" for journal in journals for e in journal)
