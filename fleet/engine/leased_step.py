"""A claimed step: a journal, a clock, a way back to the record, and a list of observers."""

import contextvars
import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar

from fleet.engine.effects import made_before
from fleet.engine.journal import Entry, Journal
from fleet.engine.observers.base import Observer
from fleet.engine.parts import WorkerParts
from fleet.engine.redis_retry import retry_on_outage
from fleet.errors import RunNotFound
from fleet.files.reads import merged
from fleet.models.exchange import Batching, Caller, Reply, Request
from fleet.observe.alerts import AlertKind
from fleet.plans.schema import Task
from fleet.store.reader import Dependency, Snapshot
from fleet.store.records import RunRequest, RunState, StepState
from fleet.store.run_store import Claim, Json
from fleet.store.scripts import Declined, drop_none
from fleet.store.step_store import StepStore
from fleet.store.table import Item, Layout
from fleet.threads import interrupts
from fleet.threads.interrupts import Interrupter, Revoked, TimeUp
from fleet.threads.pool import at_once

T = TypeVar("T")
U = TypeVar("U")

_MOST_AT_ONCE = 16
_BRIEF_CHARS = 500
_waited: contextvars.ContextVar[list[float]] = contextvars.ContextVar("waited")
# What the tool call that is under way has seen of the workspace.
_looks: contextvars.ContextVar[list[dict[str, str]] | None] = contextvars.ContextVar("looks", default=None)


class LeasedStep:
    """The `Step` that agents are given."""

    def __init__(self, parts: WorkerParts, run_id: str, claimed: Json, *, lease: int) -> None:
        self.parts = parts
        self.run_id = run_id
        self.reader = parts.reader(run_id)
        self.state = StepState.model_validate(claimed["step"])
        self.run = RunState.model_validate(claimed["run"])
        self.request = RunRequest.model_validate_json(claimed["request"])
        self.task = Task.model_validate_json(claimed["spec"]) if "spec" in claimed else None
        # A call of a for_each task has these, and that task as its own.
        self.items = [Item.load(stored) for stored in claimed.get("items", ())]
        self.layout = Layout.model_validate_json(claimed["layout"]) if self.items else None
        if self.layout:
            self.task = self.layout.task
        # The task that this step's calls are counted to.
        self.task_id = self.task.task_id if self.task else None
        token = claimed["step"]["token"]
        self.claim: Claim = {
            "run_id": run_id,
            "step": self.state.id,
            "token": token,
            "replaces": self.state.replaced,
            "lease": lease,
        }
        self.interrupter = Interrupter()
        self.soft_time_limit = 0.0
        self.observers: list[Observer] = []
        self.store = StepStore(self._apply)
        self.journal = Journal(self.state, claimed["journal"], self.store)
        # Whether the run had any when this task was claimed.
        self.had_files = claimed.get("has_files", True)
        self._attempt = self.state.attempts
        self._sent_inputs = claimed.get("inputs")
        self._lines: Counter[str] = Counter()
        # By the key of the entry that is about to be recorded. Under None, the last call that got no reply.
        self._requests: dict[str | None, Request] = {}

    def observed(self, hook: Literal["run", "call_model", "produce"], *about: Any, work: Callable[[], T]) -> T:
        """Do `work` inside that hook of each observer, the first outermost."""
        for observer in reversed(self.observers):
            work = partial(getattr(observer, hook), *about, work)
        return work()

    def once(self, key: str, produce: Callable[[], T], *, kind: str = "note") -> T:
        if (entry := self.journal.get(key)) is None:
            self.journal.write_answer()
            if kind != "failure":  # its attempt is paid for, so a worker that is stopping records it too
                self.interrupter.check()
            started, waited = time.monotonic(), [0.0]
            _waited.set(waited)
            looks = list[dict[str, str]]()
            token = _looks.set(looks if kind == "tool" else _looks.get())
            try:
                value = self.observed("produce", kind, work=produce)
            finally:
                _looks.reset(token)
            seconds = {"seconds": round(time.monotonic() - started, 4), "waited": round(waited[0], 4)}
            entry = {"key": key, "kind": kind, "value": value, **seconds, **drop_none(read=merged(looks) or None)}
            self._record(entry)
        recorded: T = entry["value"]
        return recorded

    def recorded(self, key: str) -> Any:
        return entry["value"] if (entry := self.journal.get(key)) else None

    def note_look(self, seen: Callable[[], dict[str, str]]) -> None:
        if (looks := _looks.get()) is not None:
            looks.append(seen())

    def ask_id(self, key: str) -> str:
        name = f"{self.run.uid}/{self.state.id}/{self.state.first_entry}/{key}"
        return hashlib.sha256(name.encode()).hexdigest()[:10]

    def made_before(self, key: str, signature: str) -> str | None:
        return self.read(partial(made_before, self.reader, self.state, key, signature))

    def complete(self, key: str, request: Request) -> Reply:
        def call() -> dict[str, Any]:
            # Re-planning runs in the failed task's step, but is the run's work.
            caller = replace(self.caller, task_id=None) if request.purpose == "plan" else self.caller
            if request.purpose == "summarize":  # it must leave the merge what was kept back for it
                caller = replace(caller, for_report=False)
            if self.request.batch and request.purpose in ("work", "review") and self.parts.gateway().uses_batches:
                next_line = partial(self._next_line, key)
                batch = Batching(next_line=next_line, epoch=self.state.epoch, stops=self.run.stops, read=self.read)
                caller = replace(caller, batch=batch)
            self._requests[None] = request
            reply = self.observed("call_model", request, work=partial(self.parts.gateway().complete, request, caller))
            if self._requests.get(None) is request:
                self._requests.pop(None, None)
            self._requests[key] = replace(request, messages=reply.shortened) if reply.shortened else request
            stored = reply.model_dump(mode="json", exclude_defaults=True)
            if reply.message.get("content") == reply.text:
                del stored["message"]["content"]
            return {**stored, "purpose": request.purpose}

        with self.interrupter.calling():
            stored = self.once(key, call, kind="reply")
        return Reply.model_validate({**stored, "message": {"content": stored.get("text", ""), **stored["message"]}})

    def _next_line(self, key: str, target: str) -> str:
        key = f"{key}/{target}"
        self._lines[key] += 1
        name = f"{self.run.uid}/{self.state.id}/{self.state.journal_epoch}/{key}/{self._lines[key]}"
        return hashlib.sha256(name.encode()).hexdigest()[:32]

    @property
    def caller(self) -> Caller:
        limits = self.request.limits
        return Caller(
            run_id=self.run_id,
            task_id=self.task_id,
            scope=self.request.scope,
            step=self.state.id,
            claim=str(self.claim["token"]),
            replaces=self.state.replaced,
            run_tokens=limits.run_tokens,
            run_usd=limits.run_usd,
            for_report=self.state.kind == "merge" or (self.state.parent or self.state.id) == self.run.report_task,
            under_way=self.task is not None and bool(self.journal.entries("reply")),
            waiting=self._waiting,
            keeping=self.interrupter.shielded,
        )

    def parallel(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        jobs = [partial(work, item) for item in items]
        if len(jobs) < 2:
            return [contextvars.copy_context().run(job) for job in jobs]
        was_parallel, self.interrupter.is_parallel = self.interrupter.is_parallel, True
        try:
            return at_once(jobs, most=_MOST_AT_ONCE)
        finally:
            self.interrupter.is_parallel = was_parallel

    def sleep(self, seconds: float) -> None:
        if seconds:
            with self.interrupter.waiting():
                interrupts.sleep(seconds)

    @contextmanager
    def attempt(self, number: int, *, seconds: float) -> Iterator[None]:
        if number > self._attempt:
            self._attempt = number
            self.store.begin_attempt(number)
        try:
            with self.interrupter.time_limit(seconds):
                yield
        except TimeUp:
            raise TimeoutError(f"It timed out: the soft time limit of {seconds:g} s was exceeded.") from None

    @contextmanager
    def if_time_is_up(self, error: Exception) -> Iterator[None]:
        try:
            yield
        except TimeUp:
            raise error from None

    def emit(self, type: str, text: str, **data: Any) -> None:
        self.store.emit(drop_none(type=type, task_id=self.task_id, text=text, data=data))

    def read(self, act: Callable[[], T]) -> T:
        """Anything else that asks Redis, and is safe to repeat."""
        self.journal.write_answer()
        with self.interrupter.shielded():
            try:
                value = retry_on_outage(act)
            except RunNotFound:
                raise Revoked from None
        if isinstance(value, Snapshot):
            self.journal.sent.outputs |= value.outputs
        return value

    def dependencies(self) -> list[Dependency]:
        if self._sent_inputs is not None:
            found = [Dependency.parse(each["spec"], each["step"], each.get("output")) for each in self._sent_inputs]
        else:
            found = self.read(partial(self.reader.dependencies, self.task.depends_on if self.task else ()))
        self.journal.sent.outputs |= {each.task.task_id: each.output for each in found if each.output}
        return found

    def warn(self, kind: AlertKind, text: str) -> None:
        """For what only the operator can mend. It goes to the run's warnings, the log and the alerts."""
        self.store.warn(self.brief(text))
        for observer in self.observers:
            observer.warned(kind, text)

    def brief(self, text: str) -> str:
        """For an event, a log line or an alert."""
        return self.parts.redact(text)[:_BRIEF_CHARS]

    def keep_failure(self, reason: str, cause: str) -> None:
        """Put why the step fails in its journal, whole, unless its last attempt has."""
        if not (entries := self.journal.entries()) or entries[-1]["kind"] != "failure":
            value = {"reason": reason, "cause": cause, "final": True, "saved": None}
            self._record({"key": f"stopped/{self.journal.entries_seen}", "kind": "failure", "value": value})

    def _apply(self, operation: str, **arguments: Any) -> Any:
        logs = [event for observer in self.observers for event in observer.take_events()]
        unsaved = self.journal.sent.unsaved

        def apply() -> Any:
            sent = dict(unsaved) if operation in ("record", "finish") else {}
            riders = {"sent": sent or None, "logs": logs or None}
            value = self.parts.store.apply(operation, run_id=self.run_id, claim=self.claim, **riders, **arguments)
            for field in sent:
                unsaved.pop(field, None)
            return value

        try:
            return self.read(apply)
        except Declined as declined:
            if declined.reason == "revoked":
                raise Revoked from None
            raise

    def _record(self, entry: Entry) -> None:
        is_failure = entry["kind"] == "failure"
        if is_failure:  # a function's or a check's own words
            entry["value"] = {**entry["value"], "reason": self.parts.redact(entry["value"]["reason"])}
        entry |= {"epoch": self.state.epoch, "attempt": self._attempt, "time": round(time.time(), 3)}
        self.journal.add(entry, self._event(entry), self._requests.pop(None if is_failure else entry["key"], None))
        for observer in self.observers:
            observer.recorded(entry)

    def _event(self, entry: dict[str, Any]) -> dict[str, Any] | None:
        event: Entry
        value, timing = entry["value"], {name: entry.get(name, 0) for name in ("seconds", "waited")}
        if entry["kind"] == "reply":
            event = {"type": "turn", "data": {"purpose": value["purpose"], "model": value["model"], **timing}}
        elif entry["kind"] == "tool":
            event = {"type": "tool", "data": {"tool": value["tool"][:100], "failed": value["failed"], **timing}}
            event["text"] = self.brief(value["text"]) if value["failed"] else None
        elif entry["kind"] == "failure":
            data = {"level": "WARNING", "cause": value["cause"], "attempt": self._attempt}
            event = {"type": "log", "text": value["reason"], "data": data}
        else:
            return None
        return drop_none(**event, task_id=self.task_id)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            with self.interrupter.waiting():
                yield
        finally:
            _waited.get([0.0])[0] += time.monotonic() - started
