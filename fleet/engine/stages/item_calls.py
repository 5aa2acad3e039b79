"""The step that works on one item of a for_each task, or on the few that share a call."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import pydantic_core

from fleet.agents.attempts import Failed, run_attempts
from fleet.agents.items.answers import AnswerForm
from fleet.agents.items.content import Content
from fleet.agents.items.prompts import item_instructions, shared_brief
from fleet.agents.items.shared_calls import SharedCalls
from fleet.agents.work.direct import Direct
from fleet.agents.work.review import run_check
from fleet.agents.work.task import Assignment, do_task
from fleet.agents.work.tool_dispatch import PAGE_CHARS, read_on
from fleet.documents import Unread
from fleet.engine.leased_step import LeasedStep
from fleet.engine.observers.base import Ending
from fleet.engine.stages.assigning import assignment
from fleet.engine.stages.outcome import finish
from fleet.engine.stages.reusing import work_done
from fleet.states import TaskStatus
from fleet.store.table import ItemAnswer

# An agent is shown the start of a longer item, and reads on with its tools.
MOST_ITEM_CHARS = 200_000
_MOST_ERROR_CHARS = 1_000
_REFERENCE = "item"

# By item id, and the cause of the failures among them.
Answers = tuple[dict[str, ItemAnswer], str | None]


def work_on_items(step: LeasedStep) -> Ending:
    layout = step.layout
    assert layout is not None
    job = assignment(step, layout.task, step.parts.roles[layout.task.role])
    form = AnswerForm(layout.task, job.check_value)
    contents = [Content(item, layout.source, job.context.workspace) for item in step.items]
    unread = {each.item.id: cause for each in contents if (cause := _why_unreadable(each, job))}
    readable = [each for each in contents if each.item.id not in unread]
    work = _alone if layout.task.per_call == 1 else _by_function if job.function else _together
    answers, cause = work(step, job, form, readable) if readable else ({}, "unread")
    for name, why in unread.items():
        answers[name] = ItemAnswer(error=f"{name} cannot be read: {why}.", unread=[{"name": name, "cause": why}])
    for each in readable if not job.function else ():
        if each.unread:
            answers[each.item.id].unread.append({"name": each.item.id, "cause": each.unread})
    read, unchecked, spent = work_done(step, job)
    stamp = layout.basis.stamp if layout.basis else ""
    for number, answer in enumerate(each for each in answers.values() if each.error is None):
        answer.stamp, answer.read, answer.unchecked = stamp, read, unchecked
        answer.spent = list(spent) if spent and not number else []
    return _record(step, [answers[item.id] for item in step.items], cause)


def _record(step: LeasedStep, answers: list[ItemAnswer], cause: str | None) -> Ending:
    redact, error = step.parts.redact, None
    for answer in answers:
        if answer.error is not None:
            error = answer.error = redact(answer.error)[:_MOST_ERROR_CHARS]
    done = sum(answer.error is None for answer in answers)
    rows = redact("\n".join(answer.dump() for answer in answers)).split("\n")
    given = {"rows": rows, "done": done, "waited": round(1000 * step.journal.seconds_waited)}
    return finish(step, TaskStatus.SUCCEEDED if done else TaskStatus.FAILED, error=error, cause=cause, answers=given)


def _why_unreadable(content: Content, job: Assignment) -> str | None:
    try:
        if job.function:
            content.argument()
        elif content.is_scan and "read_file" not in job.tools:
            return "it is a scan or a picture, which takes per_call = 1 and the tool read_file"
    except Unread as unread:
        return unread.cause
    except OSError as error:
        return str(error).rstrip(".")
    return None


def _alone(step: LeasedStep, job: Assignment, form: AnswerForm, contents: list[Content]) -> Answers:
    """An agent of its own, with all that a task has."""
    [content] = contents
    item_id = content.item.id
    job = replace(
        job,
        task=job.task.model_copy(update={"output_schema": form.schema}),
        context=replace(job.context, idempotency_key=f"{job.context.idempotency_key}/{content.item.key}"),
        check_value=partial(form.read, content=content),
        note_sources=partial(setattr, content, "sources"),
        item_is_file=not job.function and content.document is not None and not content.is_scan,
    )
    if job.function:
        job = replace(job, function=job.function.for_item(content.argument(), content.item.key))
        text = "" if not (job.role.review or job.task.review) else content.text
    else:
        text = content.text
    if len(text) > MOST_ITEM_CHARS and not job.function:
        job = replace(job, references={**job.references, _REFERENCE: text})
        text = f"{text[:PAGE_CHARS]}\n{read_on(_REFERENCE, PAGE_CHARS, len(text))}"
    try:
        done = do_task(
            step, replace(job, item=f"{item_instructions(job.task, shared=False)}\n\n{content.tagged(text)}")
        )
        sources = done.history.sources
        if not job.function and content.is_scan and not any(source.startswith(item_id) for source in sources):
            unseen = [{"name": item_id, "cause": "it is a picture or a scan, and the model did not look at it"}]
            return {item_id: ItemAnswer(error="It answered without looking at the scan.", unread=unseen)}, "unread"
        if _REFERENCE in job.references and not any(turn["role"] == "tool" for turn in done.history.messages):
            raise Failed(f"It answered from the first {PAGE_CHARS:,} characters, and did not read on.", cause="unread")
        answer = form.read(done.output if form.schema is None else json.loads(done.output), content)
    except Failed as failed:
        return {item_id: ItemAnswer(error=str(failed), unread=failed.unread)}, failed.cause
    except ValueError as error:
        return {item_id: ItemAnswer(error=str(error))}, "rejected"
    answer.sources, answer.unread = sources, done.history.files.unread()
    return {item_id: answer}, None


def _together(step: LeasedStep, job: Assignment, form: AnswerForm, contents: list[Content]) -> Answers:
    brief = shared_brief(job.goal, job.task, form, job.inputs, job.memory)
    calls = SharedCalls(step, job.role, brief, form, partial(_check, step, job))
    calls.run(contents)
    return calls.answers, calls.cause


def _by_function(step: LeasedStep, job: Assignment, form: AnswerForm, contents: list[Content]) -> Answers:
    """The function is called for each item in turn, and its results are recorded together."""
    function, role = job.function, job.role
    assert function is not None

    def result_for(key: str, content: Content) -> dict[str, Any]:
        for number in range(role.retries + 1):
            try:
                call = function.for_item(content.argument(), content.item.key)
                return {"value": call(f"{key}/{content.item.id}/{number}", pydantic_core.to_jsonable_python)}
            except Failed as failed:
                fault = str(failed)
                if failed.final:
                    break
        return {"error": fault}

    def results(key: str) -> str:
        return function.recorded(key, lambda: json.dumps([result_for(key, content) for content in contents]))

    given = run_attempts(
        step, Direct(results), lambda text, *_: json.loads(text), retries=role.retries, seconds=role.soft_time_limit
    )
    answers = {}
    for content, result in zip(contents, given, strict=True):
        try:
            if "error" in result:
                raise ValueError(result["error"])
            answers[content.item.id] = form.read(result["value"], content)
            _check(step, job, content.item.key, result["value"])
        except (Failed, ValueError) as error:
            answers[content.item.id] = ItemAnswer(error=str(error))
    return answers, "error" if any(answer.error for answer in answers.values()) else None


def _check(step: LeasedStep, job: Assignment, key: str, value: Any) -> None:
    if job.role.check is not None:
        draft = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        run_check(step, key, job.toolbox, job.role, draft)
