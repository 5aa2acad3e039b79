"""A run's budget and its scope's, as one call sees them. `lua/budget.lua` keeps the ceilings."""

from typing import Any

from redis import Redis

from fleet.models.errors import BudgetSpent
from fleet.models.exchange import Caller
from fleet.models.prices import Tariff
from fleet.models.quota.scripts import run_script
from fleet.models.quota.usage import NANO, totals_key
from fleet.models.tokens import Size, Tokens
from fleet.store.keys import Keys

# The share of a run's budget that only calls for the report may spend.
KEPT_FOR_REPORT = 0.2
UNKNOWN_COST = -1


def has_budget(caller: Caller) -> bool:
    return bool(caller.run_tokens or caller.run_usd or caller.scope_tokens or caller.scope_usd)


def ledger_keys(keys: Keys, run_id: str) -> dict[str, str]:
    found = {"totals": totals_key(keys)}
    if run_id:
        found |= {part: keys.run(run_id, part) for part in ("record", "steps", "usage", "reservations")}
    return found


def day_keys(keys: Keys, scope: str) -> dict[str, str]:
    """What a scope has spent today, and what its calls hold."""
    return {part: keys.scope(scope, part) for part in ("day", "day_held")}


def budget_terms(caller: Caller, tariff: Tariff | None, size: Size, cap: int) -> dict[str, Any]:
    share = 1 if caller.for_report else 1 - KEPT_FOR_REPORT
    limits = {
        "run": (caller.run_tokens * share, caller.run_usd * share),
        "scope": (caller.scope_tokens, caller.scope_usd),
    }
    budgets = [
        {"name": name} | ({"tokens": int(tokens)} if tokens else {}) | ({"cost": int(usd * NANO)} if usd else {})
        for name, (tokens, usd) in limits.items()
        if tokens or usd
    ]
    tight = size.tight or size.bound
    input_cost = tight_cost = float(UNKNOWN_COST)
    output_price = 0.0
    if tariff:
        # Writing to the cache may cost more than plain input.
        input_cost, writes = max(
            (tariff(Tokens(size.bound, written=size.bound * each)) * NANO, each) for each in (0, 1)
        )
        output_price = (tariff(Tokens(size.bound, cap, written=size.bound * writes)) * NANO - input_cost) / cap
        tight_cost = tariff(Tokens(tight, written=tight * writes)) * NANO if size.tight else input_cost
    return {
        "budgets": budgets,
        "input": size.bound,
        "input_cost": input_cost,
        "tight_input": tight,
        "tight_input_cost": tight_cost,
        "output_price": output_price,
    }


def cost_of(tokens: Tokens, tariff: Tariff | None) -> int:
    return round(tariff(tokens) * NANO) if tariff else UNKNOWN_COST


def budget_spent(caller: Caller) -> BudgetSpent:
    def listed(**limits: float) -> str:
        return ", ".join(f"{name} = {value}" for name, value in limits.items() if value)

    run = listed(run_tokens=caller.run_tokens, run_usd=caller.run_usd)
    scope = listed(scope_tokens_per_day=caller.scope_tokens, scope_usd_per_day=caller.scope_usd)
    budgets = filter(None, (run and f"the run's budget ({run})", scope and f"the scope's budget for today ({scope})"))
    remedy = "Resume it with a larger one" + (", or after midnight UTC" if scope else "")
    return BudgetSpent(f"T{' or '.join(budgets)[1:]} cannot cover another model call. {remedy}.")


def charge_lost(redis: Redis, keys: Keys, run_id: str) -> None:
    """Charge in full what the run has reserved for steps that no longer run."""
    run_script(redis, "lost", {"keys": ledger_keys(keys, run_id)})
