"""An endpoint's quota, as one process sees it. `lua/quota.lua` keeps the windows."""

from contextlib import suppress
from typing import Any

from redis import Redis

from fleet.models.endpoints import Target, endpoint_options
from fleet.models.exchange import Caller
from fleet.models.quota.scripts import run_script
from fleet.settings import Settings
from fleet.store.connection import OUTAGES
from fleet.store.keys import Keys
from fleet.text.encoding import digest


def quota_key(keys: Keys, endpoint: str) -> str:
    return keys.shared("models", "quota", endpoint)


def target_keys(keys: Keys, target: Target) -> dict[str, str]:
    return {
        "quota": quota_key(keys, target.provider.name),
        "quirks": keys.shared("models", "quirks", target.key),
        "health": keys.shared("models", "health", target.key),
        "answered": keys.shared("models", "answered", digest(target.provider.options.base_url)),
    }


def learn_quirks(redis: Redis, keys: Keys, target: Target, quirks: dict[str, str]) -> None:
    """For a refusal that came in a batch. Any other is noted as its call is settled."""
    if quirks:
        with suppress(*OUTAGES):
            run_script(redis, "learn", {"keys": target_keys(keys, target), "learnt": quirks})


def quota_terms(target: Target) -> dict[str, Any]:
    options = target.provider.options
    return {"rate": options.requests_per_second, "tokens": options.tokens_per_minute}


def flows(caller: Caller, role: str) -> list[str]:
    """The scope, run and role whose turn a call takes. They are hashed, since the quota's keys outlive a run."""
    return [digest(caller.scope), digest(caller.scope, caller.run_id), digest(caller.scope, caller.run_id, role)]


def announce_quotas(redis: Redis, keys: Keys, settings: Settings) -> None:
    quotas = {}
    for name, options in endpoint_options(settings).items():
        limits = {"rate": options.requests_per_second, "tokens": options.tokens_per_minute}
        if fields := [f"{kind}={value}" for kind, value in limits.items() if value]:
            quotas[f"{quota_key(keys, name)}:state"] = fields
    if quotas:
        run_script(redis, "announce", {"quotas": quotas})
