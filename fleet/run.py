"""A handle on one run, from any process."""

import json
import re
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fleet.engine.parts import ClientParts
from fleet.engine.retention.removal import delete_run
from fleet.errors import Archived, Conflict, InputError, RedisUnavailable, RunNotFound
from fleet.frozen import describe_errors
from fleet.models.quota.usage import read_usage
from fleet.models.quota.waiting import read_waiting
from fleet.plans.reading import dump_plan
from fleet.plans.schema import Plan
from fleet.results import Event, JournalEntry, RowChange, RunResult, RunSummary, WaitingFor
from fleet.states import RunStatus
from fleet.store import views
from fleet.store.connection import explained, full_warning
from fleet.store.overview import Overview, queue_name
from fleet.store.reader import EVENT_PAGE
from fleet.store.records import RunRequest, RunState
from fleet.store.scripts import Declined
from fleet.store.table import StoredTable
from fleet.submission.checks import MOST_GOAL_CHARS, PlanLike, check_text, checked_plan
from fleet.text.names import unknown_name
from fleet.threads.polling import Pause, awaiting, blocking, pause_after

T = TypeVar("T")

# How long a waiting client sits out an outage before it gives up.
OUTAGE_SECONDS = 60


def check_event_id(after: str | None) -> str | None:
    if after and not re.fullmatch(r"[0-9]{1,18}-[0-9]{1,18}", after):
        raise InputError(f"{after!r:.100} is not an event's id. Pass the `id` of the last event that you have.")
    return after


def damaged(run_id: str) -> RunNotFound:
    """Lists leave such a run out, as they do one that was just deleted."""
    return RunNotFound(f"The record of run {run_id!r} is damaged, and cannot be read. Submit it under another id.")


def is_at_rest(status: RunStatus) -> bool:
    return status.is_final or status == RunStatus.WAITING_INPUT


def _typed(result: RunResult, model: type[BaseModel]) -> RunResult:
    try:
        return result.model_copy(update={"output": model.model_validate_json(json.dumps(result.output))})
    except ValidationError as error:
        warning = (
            f"The value in the report does not fit {model.__name__}: {describe_errors(error)}. To have such a value "
            "asked for again, submit with a model from a module that the workers can import."
        )
        status = RunStatus.PARTIAL if result.status == RunStatus.SUCCEEDED else result.status
        return result.model_copy(update={"output": None, "status": status, "warnings": [*result.warnings, warning]})


class Run:
    def __init__(self, parts: ClientParts, run_id: str, output_model: type[BaseModel] | None = None) -> None:
        self.id = run_id
        self._parts = parts
        self._reader = parts.reader(run_id)
        self._output_model = output_model

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def summary(self) -> RunSummary:
        """Its status, without its tasks."""
        with self._explained():
            try:
                return views.summary(self.id, *self._reader.head())
            except ValidationError:
                with suppress(TypeError, ValueError, KeyError, RecursionError):
                    return views.summary(self.id, self._reader.state(), self._bare_request())
        raise damaged(self.id)

    def status(self) -> RunResult:
        """The whole run, as it is now."""
        parts = self._parts
        with self._explained():
            try:
                now = self._reader.snapshot()
            except ValidationError as error:
                cause = describe_errors(error, most=1)
                raise Conflict(f"Run {self.id!r} cannot be read: {cause}. Cancel it, and delete it.") from None
            usage = read_usage(parts.archive.records, parts.keys, self.id)
            result = views.result(
                self.id,
                now,
                usage_by_task=usage.by_task,
                warnings=[] if now.state.status.is_final else self.warnings(),
                waiting_for=[] if now.state.status.is_final else self._waiting_for(now.state),
                files=parts.files.names(self.id),
                usage=usage.total,
                usage_by_role=usage.by_role,
                usage_by_model=usage.by_model,
            )
        if self._output_model and result.output is not None:
            return _typed(result, self._output_model)
        return result

    def result(self, timeout: float | None = None) -> RunResult:
        """Wait until the run has ended, or only a person can move it. Raises `TimeoutError` after `timeout` seconds."""
        return next(blocking(self._poll_result(timeout)))

    async def aresult(self, timeout: float | None = None) -> RunResult:
        """`result`, without blocking the event loop."""
        return await anext(awaiting(self._poll_result(timeout)))

    def events(self, after: str | None = None, *, follow: bool = True) -> Iterator[Event]:
        """Replay the events after the one with this id, then follow until `result` would return."""
        for page in blocking(self._poll_events(check_event_id(after), follow)):
            yield from page

    async def aevents(self, after: str | None = None, *, follow: bool = True) -> AsyncIterator[Event]:
        """`events`, without blocking the event loop."""
        async for page in awaiting(self._poll_events(check_event_id(after), follow)):
            for event in page:
                yield event

    def read_events(self, after: str | None = None) -> list[Event]:
        """One page of events, without waiting."""
        with self._explained():
            return self._reader.events(check_event_id(after))[0]

    def warnings(self) -> list[str]:
        """Why the run is not moving, if Redis is full or one of its queues has no worker."""
        parts = self._parts
        with self._explained():
            state = self._reader.state()
            if state.status.is_final:
                return []
            if is_full := full_warning(parts.redis, parts.url):
                return [is_full]
            overview = Overview(parts.redis, parts.keys, state.lane)
            served = {role for worker in overview.workers() for role in worker.queues}
            if served.issuperset(state.roles):
                return []
            steps = self._reader.snapshot(outputs=False).steps.values()
        idle = sorted({step.role for step in steps if step.phase in ("queued", "sent", "leased")} - served)
        if idle and state.lane and state.lane != parts.settings.lane:
            return [f"The command that ran this has gone, so it has no worker. Go on with `fleet resume {self.id}`."]
        return [f"No worker is on the queue {queue_name(role)}. Start one with `fleet worker {role}`." for role in idle]

    def plan(self) -> Plan | None:
        """The plan as it stands, or the one that is held for approval."""
        with self._explained():
            now = self._reader.snapshot(outputs=False)
            if now.tasks:
                return Plan(goal=now.request.goal, tasks=tuple(now.tasks.values()), report=now.state.report_task)
            held = self._reader.uncompiled_plan()
        return Plan.model_validate(held) if held else None

    def journal(self, task_id: str) -> list[JournalEntry]:
        """A task's turns, tool results and failed attempts. `fleet:plan` and `fleet:merge` name the run's own steps."""
        with self._explained():
            if (step := self._reader.step(task_id)) is None:
                raise InputError(f"Run {self.id!r} has no task {task_id!r}.")
            return self._reader.journal(step)

    def table(self, task_id: str, start: int = 0, stop: int | None = None) -> Iterator[dict[str, Any]]:
        """A for_each task's rows as they are now, in its source's order. `start` and `stop` count as in a slice."""
        table = self._table(task_id)

        def rows() -> Iterator[dict[str, Any]]:
            with self._explained():
                yield from table.rows(start, stop)

        return rows()

    def columns(self, task_id: str) -> list[str]:
        """The keys of each row of a table, in order."""
        table = self._table(task_id)
        with self._explained():
            return table.layout.columns

    def changes(self, task_id: str) -> list[RowChange]:
        """How a table's rows differ from those of the run that this one came `after`."""
        from fleet.engine.reuse.differences import row_changes

        table = self._table(task_id)
        with self._explained():
            if (earlier := self._reader.earlier()) is None or task_id not in earlier.tables:
                raise InputError(f"Run {self.id!r} did not come after a run that has the table {task_id!r}.")
            return list(row_changes(table.earlier, table))

    def read_file(self, name: str) -> bytes:
        """One of the result's `files`."""
        with self._explained():
            return self._parts.files.read(self.id, name)

    def has_chores(self) -> bool:
        """Whether a write to the memory, or a call to the host, is still due."""
        with self._explained():
            return self._reader.state().chores > 0

    def cancel(self) -> None:
        """Stop the run and its calls in flight. Finished outputs are kept. A run that has ended stays as it is."""
        from fleet.models.quota.budget import charge_lost

        with self._explained(), suppress(Archived):
            if self._parts.store.cancel(self.id):
                charge_lost(self._parts.redis, self._parts.keys, self.id)

    def resume(self, task: str | None = None, *, force: bool = False, limits: Mapping[str, Any] | None = None) -> None:
        """Run again what did not succeed, or else `task`, and then their descendants and the merge."""
        from fleet import steering

        with self._explained():
            steering.resume(self._parts, self.id, task, force, limits)

    def answer(self, text: str, *, by: str | None = None, identity: str | None = None) -> None:
        """Answer the run's question. `by` is who the caller says it is, and `identity` who a server knows it to be."""
        if not check_text("answer", text, MOST_GOAL_CHARS).strip():
            raise InputError("The answer is empty.")
        self._decide("question", None, None, "The question was answered.", by, identity, answer=text)

    def approve(
        self,
        task: str | None = None,
        *,
        call: str | None = None,
        plan: PlanLike | None = None,
        by: str | None = None,
        identity: str | None = None,
    ) -> None:
        """Approve a task's waiting call, or with no task the held plan, which `plan` replaces if it is given."""
        if plan is not None and task is not None:
            raise InputError("Only a held plan can be replaced, not a task's call.")
        edited = None
        if plan is not None:
            with self._explained():
                # A supplied plan keeps only the earlier tasks that it repeats.
                earlier = None if self._reader.head()[1].supplied_plan else self._reader.earlier()
            beside = [each.task for each in earlier.succeeded] if earlier else []
            edited = dump_plan(checked_plan(self._parts, plan, beside=beside))
        self._decide("approval", task, call, "Approved.", by, identity, approved=True, plan=edited)

    def reject(
        self,
        task: str | None = None,
        *,
        call: str | None = None,
        reason: str = "",
        by: str | None = None,
        identity: str | None = None,
    ) -> None:
        """Reject a task's waiting call, and tell its model why. Rejecting a held plan cancels the run."""
        reason = check_text("reason", reason, MOST_GOAL_CHARS)
        self._decide("approval", task, call, f"Rejected. {reason}".strip(), by, identity, approved=False, reason=reason)

    def archive(self) -> None:
        """Move a run that has ended from Redis to `[archive] url`. It reads as before."""
        from fleet import steering

        with self._explained():
            steering.archive(self._parts, self.id)

    def delete(self) -> None:
        """Delete the run's record, its files and its archived copy."""
        with self._explained():
            try:
                delete_run(self._parts, self.id)
            except Declined as declined:
                if declined.reason == "batches":
                    raise Conflict(
                        f"Run {self.id!r} is still ending its batch at the provider. Try again later."
                    ) from None
                raise Conflict(f"Run {self.id!r} has not ended. Cancel it before you delete it.") from None

    def _decide(
        self,
        kind: str,
        task: str | None,
        call: str | None,
        text: str,
        by: str | None,
        identity: str | None,
        **decision: Any,
    ) -> None:
        from fleet import steering

        decision |= steering.signed(by, identity)
        with self._explained():
            wait = steering.find_wait(self._parts, self.id, kind, task, call)
            steering.decide(self._parts, self.id, wait, text, **decision)

    def _bare_request(self) -> RunRequest:
        """Format 1 may hold a request that is nested too deeply for pydantic to read. Its run is still listed."""
        stored: Any = self._parts.archive.records.hget(self._parts.keys.run(self.id, "record"), "request")
        request = json.loads(stored)
        return RunRequest(goal=request["goal"], scope=request["scope"], limits=request["limits"])

    def _table(self, task_id: str) -> StoredTable:
        with self._explained():
            if (step := self._reader.step(task_id)) and step.items:
                return self._reader.table(task_id)
            now = self._reader.snapshot(outputs=False)
        tables = [other for other, task in now.tasks.items() if task.for_each]
        if step and task_id in tables:
            why = f"{step.status}: {step.error}" if step.error else f"{step.status}, and has not read its items."
            raise InputError(f"Task {task_id!r} has no table. It is {why}")
        if not tables:
            raise InputError(f"Run {self.id!r} has no table: none of its tasks has a for_each.")
        raise InputError(f"Run {self.id!r} has an {unknown_name('table', task_id, tables)}.")

    def _waiting_for(self, state: RunState) -> list[WaitingFor]:
        waits = read_waiting(self._parts.redis, self._parts.keys, self.id)
        if batch := state.batch_wait:
            text = f"a batch at endpoint {batch.endpoint!r}, for {state.batched:,} of its calls"
            since = datetime.fromtimestamp(batch.since / 1000, UTC)
            waits.append(WaitingFor(reason="batch", endpoint=batch.endpoint, since=since, text=text))
        return waits

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self._parts.url)

    def _poll_result(self, timeout: float | None) -> Iterator[RunResult | Pause]:
        started = time.monotonic()
        deadline = None if timeout is None else started + timeout
        while True:
            status = (yield from self._through_outages(self._reader.state, deadline)).status
            if is_at_rest(status):
                result = yield from self._through_outages(self.status, deadline)
                if is_at_rest(result.status):
                    yield result
                    return
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(" ".join([f"Run {self.id!r} is still {status}.", *self.warnings()]))
            yield pause_after(time.monotonic() - started)

    def _poll_events(self, after: str | None, follow: bool) -> Iterator[list[Event] | Pause]:
        quiet_since = time.monotonic()
        while True:
            page, state = yield from self._through_outages(partial(self._reader.events, after), None)
            if page:
                yield page
                after, quiet_since = page[-1].id, time.monotonic()
            if len(page) < EVENT_PAGE:
                if not follow or is_at_rest(state.status):
                    return
                yield pause_after(time.monotonic() - quiet_since, least=0.02)

    def _through_outages(self, read: Callable[[], T], deadline: float | None) -> Generator[Pause, None, T]:
        self._parts.dispatcher.advance()
        give_up = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                with self._explained():
                    return read()
            except RedisUnavailable:
                if time.monotonic() >= min(give_up, deadline or give_up):
                    raise
            yield Pause(0.2)
