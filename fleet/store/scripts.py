"""Every change to a run is one operation, which is one Lua script, so it is atomic."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic_core import from_json
from redis import Redis

from fleet.errors import Archived, NewerFormat, RunNotFound
from fleet.store.keys import Keys
from fleet.store.lua_source import LuaSource, link

# Each file uses what the ones before it define.
_FILES = (
    "record", "queues", "graph", "items", "runs", "steps", "spread", "waits", "batches", "reconcile",
    "watch", "archive", "main",
)  # fmt: skip
_FIXED_ARGUMENTS = 4


class Declined(Exception):
    """The record did not allow the operation: its claim is `revoked`, its reading `stale`, or its run `unfinished`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True)
class Outcome:
    value: Any
    # What the caller must now hand to Celery. The record already counts it as sent.
    messages: list[dict[str, Any]]
    declined: str | None
    # What JSON cannot hold.
    attached: Sequence[bytes] = ()


def not_found(run_id: str) -> RunNotFound:
    return RunNotFound(f"There is no run {run_id!r}. `fleet runs` lists them.")


def archived(run_id: str) -> Archived:
    return Archived(f"Run {run_id!r} is archived. To open it, set [archive] url as the workers have it.")


def newer_format(run_id: str) -> NewerFormat:
    return NewerFormat(f"Run {run_id!r} was stored in a newer format. Upgrade celery-fleet to open it.")


def drop_none(**fields: Any) -> dict[str, Any]:
    """Without the fields that are None, since JSON's null is true in Lua."""
    return {name: value for name, value in fields.items() if value is not None}


@cache
def source_of(operation: str) -> LuaSource:
    return link(__package__, _FILES, wanted=[f"operations.{operation}"])


class Scripts:
    def __init__(self, redis: Redis, keys: Keys, lane: str) -> None:
        self.redis = redis
        self.keys = keys
        self._address = (keys.prefix, lane)

    def run(self, operation: str, **arguments: Any) -> Outcome:
        """Bytes among the arguments go beside the JSON, which holds their place: see `raw` in lua/record.lua."""
        beside: list[bytes] = []

        def place_of(value: object) -> int:
            if not isinstance(value, bytes):
                raise TypeError(f"{type(value).__name__} is not JSON")
            beside.append(value)
            return _FIXED_ARGUMENTS + len(beside)

        encoded = json.dumps(drop_none(**arguments), ensure_ascii=False, separators=(",", ":"), default=place_of)
        reply = source_of(operation).run(self.redis, *self._address, operation, encoded, *beside)
        text, *attached = [reply] if isinstance(reply, bytes) else reply
        answer = from_json(text)
        declined = answer.get("refused")
        if declined == "missing":
            raise not_found(arguments["run_id"])
        if declined == "archived":
            raise archived(arguments["run_id"])
        if declined == "newer":
            raise newer_format(arguments["run_id"])
        return Outcome(answer.get("value"), list(answer["messages"]), declined, attached)
