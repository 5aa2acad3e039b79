"""The step of a for_each task. It runs twice: to hand out the items, and as their chord's body to sum them up."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fleet.agents.attempts import Failed
from fleet.agents.items.sources import Items, read_items
from fleet.agents.items.summary import TableSummary
from fleet.agents.step import Ask, Waiting
from fleet.engine.leased_step import LeasedStep
from fleet.engine.stages import estimates, reusing
from fleet.engine.stages.assigning import files_written, memory_for
from fleet.engine.stages.resources import workspace
from fleet.errors import InputError
from fleet.plans.schema import Task
from fleet.settings import Role
from fleet.store.basis import THE_DATE
from fleet.store.scripts import Declined, drop_none
from fleet.store.table import PAGE, ItemAnswer, Layout, compact, in_pieces


def spread_items(step: LeasedStep, task: Task, role: Role) -> None:
    """Store the items, and start calls for those that have no answer yet. Raises `Failed` or `Waiting`."""

    def spread() -> None:
        found = _read_source(step, task)
        basis, reused, ran_because = reusing.basis_of(step, task), dict[str, ItemAnswer](), ""
        if step.request.after:
            items = list(found.items)
            found = replace(found, items=iter(items))
            reused, ran_because = reusing.reuse_items(step, task, basis, items)
        _require_approval(step, task, found, reused)
        unchecked = [THE_DATE, *sorted({name for answer in reused.values() for name in answer.unchecked})]
        about = {"basis": basis, "reused": len(reused), "unchecked": unchecked, "ran_because": ran_because}
        _store(step, _layout(step, task, role, found).model_copy(update=about), found, reused)

    while True:
        try:
            return step.read(spread)  # all of it, since items that come from a table are read as they are stored
        except InputError as error:
            raise Failed(str(error), cause="input", final=True) from None
        except Declined:
            continue  # Redis has lost some of them in a restart


def sum_up(step: LeasedStep, task: Task) -> tuple[str, dict[str, Any]]:
    """The task's output and its details. Raises `Failed` if it has items, and none has an answer."""
    items = step.state.items
    assert items is not None
    summary = step.read(lambda: TableSummary(step.reader.table(task.task_id), stopped=items.stopped))
    details = drop_none(sources=list(summary.sources) or None, unread=summary.unread or None)
    if items.total and not summary.done:
        failed = Failed(f"{summary.shortfall} {summary.first_error}", cause=items.cause or "error", final=True)
        failed.unread = summary.unread
        raise failed
    if summary.shortfall:
        details["warning"] = f"Task {task.task_id}: {summary.shortfall}"
    if files := files_written(step, task):
        details["files"] = files
    details |= step.read(partial(reusing.table_details, step, task, summary.digest))
    return summary.output, {**details, "figures": summary.figures, "shows_all": summary.shows_all}


def _read_source(step: LeasedStep, task: Task) -> Items:
    if task.source_task is None:
        return read_items(task, workspace(step), sample=step.request.sample)
    [source] = step.reader.dependencies([task.source_task])
    given = step.reader.table(task.source_task) if source.step.items else source.output
    return read_items(task, workspace(step), given, sample=step.request.sample)


def _require_approval(step: LeasedStep, task: Task, found: Items, reused: Mapping[str, ItemAnswer]) -> None:
    count = found.count - len(reused)
    request, most = step.request, step.request.limits.max_items
    was_seen = (request.supplied_plan or request.hold) and not step.run.replans
    if was_seen or not most or (total := step.store.count_items(count=count)) <= most:
        return
    others = f", which makes {total:,} in the run" if total > count else ""
    text = f"It has {count:,} items{others}. A model's plan runs at most {most:,} (max_items) without approval."
    ask = Ask(id=step.ask_id(f"items/{count}"), kind="plan", text=text)
    if count <= step.state.approved_items:
        return
    decision = step.recorded(f"decision/{ask.id}")
    if decision is None:
        estimate, _ = estimates.of_items(step, task, found.source, [i for i in found.items if i.key not in reused])
        raise Waiting(replace(ask, estimate=estimate))
    if not decision.get("approved"):
        why = "Nobody approved that in time." if decision.get("expired") else "A person rejected that."
        raise Failed(f"{text} {why} {decision.get('reason', '')}".strip(), cause="not_approved", final=True)


def _layout(step: LeasedStep, task: Task, role: Role, found: Items) -> Layout:
    others = tuple(task_id for task_id in task.depends_on if task_id != task.source_task)
    # A reviewer judges one draft, so a reviewed item has a call to itself.
    per_call = 1 if role.review or task.review else task.per_call
    shared = task.model_copy(update={"for_each": None, "when": None, "depends_on": others, "per_call": per_call})
    # Answers are kept through a resume, unless another input has run again or a person asked for all of them anew.
    inputs = [(each.task.task_id, each.step.epoch) for each in step.read(partial(step.reader.dependencies, others))]
    shaping = compact([step.run.uid, step.state.restarts, shared.model_dump(mode="json"), inputs])
    return Layout(
        task=shared,
        source=found.source,
        total=found.count,
        sample_of=found.sample_of,
        salt=hashlib.sha256(shaping.encode()).hexdigest()[:12],
        memory=memory_for(step, task, role),
    )


def _store(step: LeasedStep, layout: Layout, found: Items, earlier: Mapping[str, ItemAnswer]) -> None:
    task, pieces = layout.task, 0
    table = step.reader.table(task.task_id)
    has_answers = table.has_answers()

    def store(fields: dict[Any, str], failed: list[str], reused: Sequence[str] = ()) -> None:
        nonlocal pieces
        pieces += 1
        flat = [part for name, text in fields.items() for part in (f"{task.task_id}/{name}", text)]
        step.store.store_items(piece=pieces, fields=flat, failed=failed, reused=reused)

    store({"layout": layout.model_dump_json()}, [])
    untried, failed_before, position = list[int](), list[int](), 0
    for page in in_pieces(found.items, PAGE):
        fingerprints = [layout.salt + item.key for item in page]
        answers = table.answers(fingerprints) if has_answers else [None] * len(page)
        fields, failed, reused = {}, [], []
        for item, fingerprint, answer in zip(page, fingerprints, answers, strict=True):
            position += 1
            fields[position] = item.dump()
            if answer is None and item.key in earlier:
                reused += [fingerprint, earlier[item.key].dump()]
            elif answer is None:
                untried.append(position)
            elif answer.error is not None:
                failed_before.append(position)
                failed.append(fingerprint)
        store(fields, failed, reused)
    # Those that failed come last, so that they cannot stop the task again before the others have had their turn.
    calls = [*in_pieces(untried, task.per_call), *in_pieces(failed_before, task.per_call)]
    for numbered in in_pieces(enumerate(calls, 1), PAGE):
        store({f"call/{number}": compact(positions) for number, positions in numbered}, [])
    # The members of a chord differ only in their place, so two stand for all, and the record sets its size.
    wiring = step.parts.dispatcher.wire(step.run_id, task.task_id, task.role, ["call"] * min(len(calls), 2))
    counts = {"total": position, "kept": position - len(untried) - len(failed_before), "calls": len(calls)}
    counts |= drop_none(reused=layout.reused, sample_of=layout.sample_of)
    step.store.spread(pieces=pieces, salt=layout.salt, wiring=wiring, counts=counts)
