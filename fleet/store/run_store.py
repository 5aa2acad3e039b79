"""The operations on a run's record that need no claim. Those of a claimed step are in step_store.py."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from fleet.store.keys import RUN_PARTS
from fleet.store.reader import RunReader
from fleet.store.scripts import Declined, Outcome, Scripts

Json = Mapping[str, Any]


class Claim(TypedDict):
    """A worker's right to write for a step. `replaces` is the token before it, and `lease` is in milliseconds."""

    run_id: str
    step: str
    token: str
    replaces: str | None
    lease: int


class ClaimedJournal(NamedTuple):
    entries: list[dict[str, Any]]
    # A run in format 1 is written as that format's readers expect: not compressed, and with whole histories.
    is_compact: bool


class RunStore:
    """Each operation is atomic, and sends the messages that it frees. One that the record refuses raises `Declined`."""

    def __init__(self, scripts: Scripts, send: Callable[[Outcome], object]) -> None:
        self._scripts = scripts
        self._send = send

    def apply(self, operation: str, **arguments: Any) -> Any:
        """For the typed methods, here and in step_store.py."""
        return self._run(operation, **arguments).value

    def _run(self, operation: str, **arguments: Any) -> Outcome:
        outcome = self._scripts.run(operation, **arguments)
        if outcome.messages:
            self._send(outcome)
        if outcome.declined:
            raise Declined(outcome.declined)
        return outcome

    def create(self, run_id: str, *, state: Json, fields: Json, change: Json | None, seconds: float) -> str | None:
        """If a run has that id already, its fingerprint."""
        answer = self.apply("create", run_id=run_id, state=state, fields=fields, change=change, seconds=seconds)
        return None if answer["created"] else str(answer["fingerprint"])

    def cancel(self, run_id: str) -> bool:
        """False if it had ended."""
        return bool(self.apply("cancel", run_id=run_id))

    def resume(
        self,
        run_id: str,
        *,
        change: Json | None,
        keep_planning: bool,
        request: str,
        max_parallel: int,
        retention_days: float,
        seconds: float,
    ) -> None:
        limits = {"max_parallel": max_parallel, "retention_days": retention_days, "seconds": seconds}
        self.apply("resume", run_id=run_id, change=change, keep_planning=keep_planning, request=request, **limits)

    def adopt(self, run_id: str) -> None:
        """Move it to this process's queues."""
        self.apply("adopt", run_id=run_id)

    def decide(self, run_id: str, wait_id: str, *, decision: str, text: str) -> bool:
        """False if that wait is over."""
        return bool(self.apply("decide", run_id=run_id, id=wait_id, decision=decision, text=text))

    def claim(
        self, run_id: str, step: str, *, role: str, token: str, worker: str, lease: int, suspect_after: int
    ) -> Json | None:
        """All that the step starts from, or None if it is not there to be claimed."""
        about = {"role": role, "token": token, "worker": worker, "lease": lease, "suspect_after": suspect_after}
        outcome = self._run("claim", run_id=run_id, step=step, **about)
        if not (claimed := outcome.value):
            return None
        entries = RunReader(self._scripts.redis, self._scripts.keys, run_id).entries_to_replay(outcome.attached)
        return {**claimed, "journal": ClaimedJournal(entries, is_compact=claimed["format"] > 1)}

    def renew(self, claims: Sequence[Claim]) -> set[str]:
        """The tokens of those that no longer hold."""
        return set(self.apply("renew", claims=claims))

    def pass_relay(self, run_id: str, step: str, *, chord_id: str) -> bool:
        """Whether the step still waits on this chord."""
        return bool(self.apply("pass_relay", run_id=run_id, step=step, chord_id=chord_id))

    def beat(self, worker: Json) -> Json | None:
        """If it is this worker's turn to reconcile: the time, the unclaimed messages and the expired runs."""
        return self.apply("beat", worker=worker) or None

    def resend(self, lost: Sequence[tuple[str, int]]) -> None:
        """Each is a step's name, and when its lost message was sent."""
        self.apply("resend", lost=[{"name": name, "sent_at": at} for name, at in lost])

    def log(self, run_id: str, records: Sequence[Json]) -> None:
        self.apply("log", run_id=run_id, logs=records)

    def close_trace(self, run_id: str) -> Json | None:
        """The run's state, for the first who asks after it has ended."""
        return self.apply("close_trace", run_id=run_id) or None

    def condemn(self, run_id: str) -> None:
        """The first half of a deletion, after which the run cannot be resumed."""
        self.apply("condemn", run_id=run_id)

    def delete(self, run_id: str) -> None:
        self.apply("delete", run_id=run_id, parts=RUN_PARTS)

    def describe_for_archive(self, run_id: str) -> Json:
        """When it ended, and a signature that changes with any write to it."""
        return dict(self.apply("describe_for_archive", run_id=run_id, parts=RUN_PARTS))

    def archive(self, run_id: str, *, signature: Any, file: str) -> None:
        self.apply("archive", run_id=run_id, parts=RUN_PARTS, signature=signature, file=file)

    def restore(self, run_id: str, *, file: str, staging: str) -> None:
        self.apply("restore", id=run_id, file=file, staging=staging, parts=RUN_PARTS)

    def enter_archived(self, run_id: str, *, state: Json, file: str, rank: int) -> None:
        self.apply("enter_archived", id=run_id, state=state, file=file, rank=str(rank))

    def condemn_archived(self, run_id: str) -> bool:
        """False if it has just been resumed."""
        return bool(self.apply("condemn_archived", id=run_id))

    def delete_archived(self, run_id: str) -> None:
        self.apply("delete_archived", id=run_id)
