"""The chore that takes a run's lines to the provider in batches, and their answers back to the steps that wait.

Each pass moves every batch as far as it can, then rests in the record, holding no worker. What it is about to do is
recorded first, so a pass that dies at any point can be taken over.
"""

import logging
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from fleet.engine.leased_step import LeasedStep
from fleet.engine.observers.base import Ending
from fleet.models.batches.lines import GAVE_UP, Lines, Pool, Queued
from fleet.models.batches.providers import MOST_BYTES, MOST_LINES, Batch, Batches, Undecided
from fleet.models.batches.route import at_half_price
from fleet.models.replies.cleaning import clean
from fleet.models.replies.faults import Fault, Kind, find_fault
from fleet.models.replies.response import Response
from fleet.models.route import Route
from fleet.plans.schema import Plan
from fleet.store.table import in_pieces

log = logging.getLogger(__name__)

# Lines are sent when no task of the run is moving, when none has come for a while, or when the first has waited long.
QUIET_SECONDS, LONGEST_GATHERING_SECONDS = 10, 120
LONGEST_REST_SECONDS = 60
# A batch that was asked for has appeared at the provider by then, if it ever will.
APPEARS_SECONDS = 10
MOST_FAILED_DELETIONS = 20
_AT_ONCE = 200


def require_batches(step: LeasedStep, plan: Plan | None) -> None:
    """Before anything is paid for. With no plan yet, any role may get a task."""
    if step.request.batch and step.parts.gateway().uses_batches:
        roles = [role for role in step.parts.roles.values() if role.takes_tasks and not role.function]
        used = [role for role in roles if plan is None or any(task.role == role.name for task in plan.tasks)]
        if any(role.review for role in used) or (plan and any(task.review for task in plan.tasks)):
            used.append(step.parts.roles["reviewer"])
        step.parts.gateway().require_batches(used)


class BatchPass:
    def __init__(self, step: LeasedStep) -> None:
        self._step = step
        self._redis: Any = step.parts.redis
        self._lines = Lines(self._redis, step.parts.keys, step.run_id)
        self._has_moved = False

    def run(self) -> Ending:
        step = self._step
        stored = step.read(partial(self._redis.hvals, step.parts.keys.run(step.run_id, "batches")))
        batches, queued = list(map(Batch.model_validate_json, stored)), step.read(self._lines.queued)
        is_idle = not batches and not queued
        formed = list(self._form(queued, beside=len(batches)))
        left = sum(line.pool.stops == step.run.stops for line in queued.values()) - sum(len(b.lines) for b in formed)
        for batch in [*batches, *formed]:
            step.interrupter.check()
            try:
                with step.parts.gateway().batches(batch.pool.endpoint, batch.pool.model, batch.pool.api) as opened:
                    self._advance(batch, *opened)
            except Undecided:
                pass
            except Exception as error:  # the provider's, or this worker lacks the endpoint
                log.warning("Batch %s waits, after an error: %s", batch.name, step.parts.redact(str(error))[:300])
        # With nothing of its own under way, the run waits for budget that other runs hold.
        woken = self._wake_for_budget() if is_idle else 0
        rests = 1 if self._has_moved else step.state.attempts
        seconds = min(LONGEST_REST_SECONDS, max(0.5, rests / 4))
        step.store.rest(seconds=seconds, rests=rests + 1, stays=bool(woken) or None, stops=step.run.stops, queued=left)
        return Ending("resting")

    def _now(self) -> float:
        seconds, microseconds = self._step.read(self._redis.time)
        return float(seconds + microseconds / 1e6)

    def _form(self, queued: dict[str, Queued], *, beside: int) -> Iterator[Batch]:
        run, now = self._step.run, self._now()
        self._settle(None, ((line_id, None) for line_id, line in queued.items() if line.pool.stops < run.stops))
        pools: dict[Pool, list[str]] = {}
        for line_id, line in sorted(queued.items(), key=lambda pair: pair[1].at):
            if line.pool.stops == run.stops:
                pools.setdefault(line.pool, []).append(line_id)
        for pool, ids in pools.items():
            is_gathering = run.moving and now - queued[ids[-1]].at < QUIET_SECONDS
            if is_gathering and now - queued[ids[0]].at < LONGEST_GATHERING_SECONDS:
                self._has_moved = True
                continue
            for lines in _within_limits(ids, queued, run.batch_size or MOST_LINES):
                if run.batch_size and beside:  # the provider holds only so many tokens at once
                    return
                beside += 1
                yield self._save(Batch(name=secrets.token_hex(8), pool=pool, lines=lines, formed_at=now), takes=lines)

    def _advance(self, batch: Batch, route: Route, provider: Batches) -> None:
        if not batch.id and not batch.is_collected:
            batch = self._submit(batch, route, provider)
        if batch.id and not batch.is_collected:
            if batch.pool.stops < self._step.run.stops and not batch.is_cancelled:
                provider.cancel(batch.id)
                batch = self._save(batch, is_cancelled=True)
            batch = self._collect(batch, route, provider)
        if not batch.is_collected:
            return
        try:
            provider.delete(batch)
        except Exception:
            if batch.failed_deletions < MOST_FAILED_DELETIONS:
                self._save(batch, failed_deletions=batch.failed_deletions + 1, moves=False)
                self._wake(batch)
                raise
            log.error("The files of batch %s could not be deleted. Delete them at the provider.", batch.id)
        self._wake(batch)
        self._step.store.save_batch(name=batch.name)

    def _submit(self, batch: Batch, route: Route, provider: Batches) -> Batch:
        if batch.asked_at:
            looked_at = self._now()
            if found := provider.find(batch):
                return self._save(batch, id=found, event=_sent_event(batch))
            if looked_at < batch.asked_at + APPEARS_SECONDS:
                return batch
        if batch.pool.stops < self._step.run.stops:
            return self._end(batch, route, None)
        patience = route.target.provider.options.give_up_after
        if batch.failing_since and 0 < patience < self._now() - batch.failing_since:
            return self._end(batch, route, Response(GAVE_UP, {}, {"error": batch.cause}))
        batch = self._save(batch, tries=batch.tries + 1, asked_at=None, moves=False)
        try:
            prepared = provider.prepare(batch, self._step.read(partial(self._lines.bodies, batch.lines)))
            with ExitStack() as unless_used:
                # If this worker was frozen, another may have taken over, and looked for stray uploads before this one.
                unless_used.callback(provider.discard, prepared)
                began = time.monotonic()
                batch = self._save(batch, asked_at=self._now(), moves=False)
                if time.monotonic() - began > APPEARS_SECONDS / 2:
                    return batch
                unless_used.pop_all()
            batch_id = provider.create(prepared)
        except provider.sdk.APIStatusError as error:
            answer = Response(error.status_code, {}, error.body)
            fault = find_fault(answer, route.redact)
            if not fault or fault.kind not in (Kind.DOWN, Kind.RATE):
                return self._end(batch, route, answer)
            self._note_failure(batch, fault)
            raise
        except Exception as error:
            is_unreachable = type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout")  # of httpx or httpx2
            self._note_failure(batch, Fault(Kind.DOWN, 0, "", unreachable=is_unreachable))
            raise
        return self._save(batch, id=batch_id, event=_sent_event(batch))

    def _note_failure(self, batch: Batch, fault: Fault) -> None:
        """A batch that may have been made all the same has its time to appear from now, however long asking took."""
        now, may_exist = self._now(), batch.asked_at and fault.kind is Kind.DOWN and not fault.unreachable
        since = batch.failing_since or now
        self._save(batch, asked_at=now if may_exist else None, failing_since=since, cause=fault.cause, moves=False)

    def _collect(self, batch: Batch, route: Route, provider: Batches) -> Batch:
        assert batch.id
        rest = Response(408, {}, {"error": "the batch ended without an answer to this request"})
        try:
            if (answers := provider.answers(batch.id)) is None:
                return batch
            mine = set(batch.lines)

            def own() -> Iterator[tuple[str, Response]]:
                nonlocal rest
                for line_id, answer in answers:
                    if line_id is None:
                        rest = answer
                    elif line_id in mine:
                        yield line_id, answer

            self._settle(route, own())
        except provider.sdk.NotFoundError:  # somebody has deleted it
            pass
        if "token_limit_exceeded" in str(rest.body):
            batch = self._save(batch, size=max(1, len(batch.lines) // 2))
        return self._end(batch, route, rest)

    def _end(self, batch: Batch, route: Route, answer: Response | None) -> Batch:
        """Give `answer` to each line that has none."""
        self._settle(route, ((line_id, answer) for line_id in batch.lines))
        return self._save(batch, is_collected=True)

    def _settle(self, route: Route | None, answers: Iterable[tuple[str, Response | None]]) -> None:
        redact, tariff = self._step.parts.redact, at_half_price(route.tariff) if route else None
        for some in in_pieces(answers, _AT_ONCE):
            safe = {line_id: answer and _storable(answer, redact) for line_id, answer in some}
            steps = self._step.read(partial(self._lines.settle, safe, tariff, self._step.caller))
            if route is None:
                self._step.store.wake(steps=list(steps))

    def _wake(self, batch: Batch) -> None:
        for some in in_pieces(batch.lines, _AT_ONCE):
            lines = self._step.read(partial(self._lines.read, some))
            self._step.store.wake(steps=[line.step for line in lines if line])
        self._wake_for_budget()

    def _wake_for_budget(self) -> int:
        key = self._step.parts.keys.run(self._step.run_id, "batch_waiters")
        steps = [step.decode() for step in self._step.read(partial(self._redis.hkeys, key))]
        for some in in_pieces(steps, _AT_ONCE):
            self._step.store.wake(steps=some)
        return len(steps)

    def _save(
        self,
        batch: Batch,
        *,
        takes: list[str] | None = None,
        event: dict[str, Any] | None = None,
        size: int | None = None,
        moves: bool = True,
        **changes: Any,
    ) -> Batch:
        batch = batch.model_copy(update=changes)
        self._step.store.save_batch(name=batch.name, batch=batch.model_dump_json(), takes=takes, event=event, size=size)
        self._has_moved |= moves
        return batch


def _sent_event(batch: Batch) -> dict[str, Any]:
    text = f"a batch of {len(batch.lines):,} requests is with endpoint {batch.pool.endpoint!r}"
    return {
        "type": "waiting",
        "text": text,
        "data": {"reason": "batch", "endpoint": batch.pool.endpoint, "since": time.time()},
    }


def _storable(answer: Response, redact: Any) -> Response:
    try:
        return Response(answer.status, {}, clean(answer.body, redact))
    except ValueError as error:
        return Response(500, {}, {"error": f"the reply cannot be read: {error}"})


def _within_limits(ids: list[str], queued: dict[str, Queued], most: int) -> Iterator[list[str]]:
    lines, size = list[str](), 0
    for line_id in ids:
        if lines and (len(lines) == most or size + queued[line_id].size > MOST_BYTES):
            yield lines
            lines, size = [], 0
        lines.append(line_id)
        size += queued[line_id].size
    yield lines
