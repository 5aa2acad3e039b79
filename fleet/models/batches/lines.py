"""A run's requests while they are in a batch. Each is a line, which holds its budget until its answer is charged."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from redis import Redis

from fleet.frozen import Frozen
from fleet.models.exchange import Caller
from fleet.models.prices import Tariff
from fleet.models.quota.budget import cost_of, ledger_keys
from fleet.models.quota.scripts import run_script
from fleet.models.replies.response import Response
from fleet.models.tokens import Size, Tokens, tokens_used
from fleet.store.keys import Keys
from fleet.text.encoding import encode

# The status of a line whose batch the provider did not take within `give_up_after`.
GAVE_UP = 0


class Pool(Frozen):
    """What the lines of one batch have in common."""

    endpoint: str
    model: str
    api: str
    # How often the run had been stopped. A line from before a cancel is not sent, or its batch is cancelled.
    stops: int


class Queued(Frozen):
    """A line that is in no batch yet."""

    pool: Pool
    size: int
    at: float


class Result(Frozen):
    status: int
    # JSON text, which Lua would not keep exactly.
    body: str
    used: Tokens
    cost: int

    @property
    def answer(self) -> Response:
        return Response(self.status, {}, json.loads(self.body))


class BatchLine(Frozen):
    step: str
    epoch: int
    estimate: int
    cap: int
    squeezed: bool
    quirks: dict[str, str]
    result: Result | None = None


class Lines:
    def __init__(self, redis: Redis, keys: Keys, run_id: str) -> None:
        self._redis: Any = redis
        self._keys = batch_keys(keys, run_id) | ledger_keys(keys, run_id)

    def read(self, ids: Sequence[str]) -> list[BatchLine | None]:
        return [
            stored and BatchLine.model_validate_json(stored) for stored in self._redis.hmget(self._keys["lines"], ids)
        ]

    def queued(self) -> dict[str, Queued]:
        found = self._redis.hscan_iter(self._keys["queue"], count=1000)
        return {line_id.decode(): Queued.model_validate_json(stored) for line_id, stored in found}

    def bodies(self, ids: Sequence[str]) -> list[bytes]:
        return list(self._redis.hmget(self._keys["bodies"], ids))

    def settle(self, answers: Mapping[str, Response | None], tariff: Tariff | None, by: Caller) -> Iterable[str]:
        """Keep and charge each answer, once. None is a line that was never sent. Returns the lines' steps."""
        lines, results = self.read(list(answers)), []
        for (line_id, answer), line in zip(answers.items(), lines, strict=True):
            if line and not line.result:
                given = answer or Response(408, {}, {"error": "the run was stopped before this was sent"})
                used = tokens_used(given, Size(bound=0, estimate=line.estimate), line.cap)
                result = {"status": given.status, "body": encode(given.body).decode(), "used": asdict(used)}
                results.append(
                    {"id": line_id, "sent": bool(answer), "result": result | {"cost": cost_of(used, tariff)}}
                )
        claim = {"step": by.step, "claim": by.claim, "replaces": by.replaces}
        run_script(self._redis, "collect", {"keys": self._keys, "results": results, **claim})
        return {line.step for line in lines if line}


def batch_keys(keys: Keys, run_id: str) -> dict[str, str]:
    return {
        "lines": keys.run(run_id, "batch_lines"),
        "bodies": keys.run(run_id, "batch_bodies"),
        "queue": keys.run(run_id, "batch_queue"),
        "waiters": keys.run(run_id, "batch_waiters"),
    }
