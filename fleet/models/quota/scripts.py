"""Running the Lua scripts of quota, budget and usage. Each takes one JSON argument."""

from functools import cache
from typing import Any

from redis import Redis

from fleet.store.lua_source import LuaSource, link
from fleet.text.encoding import encode

_NEEDS = {
    "admit": ("quota", "budget", "health"),
    "sent": ("quota",),
    "settle": ("quota", "health", "learn"),
    "defer": ("batched",),
    "collect": ("batched",),
}


@cache
def _source_of(name: str) -> LuaSource:
    return link(__package__, ("ledger", *_NEEDS.get(name, ()), name))


def run_script(redis: Redis, name: str, arguments: dict[str, Any]) -> Any:
    # Lua takes JSON's null for true, and a missing field for false.
    fields = {field: value for field, value in arguments.items() if value is not None and value is not False}
    return _source_of(name).run(redis, encode(fields))
