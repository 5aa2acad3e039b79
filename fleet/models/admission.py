"""The accounts of one request: admitted within quota and budget before it is sent, and settled after."""

import json
import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from redis import Redis

from fleet.models.budget import budget_spent, budget_terms, cost_of, has_budget, ledger_keys
from fleet.models.endpoints import Target
from fleet.models.errors import Refused
from fleet.models.exchange import Caller
from fleet.models.line import Line
from fleet.models.parameters import LEAST_OUTPUT, encode
from fleet.models.prices import Tariff
from fleet.models.quota import flows, quirks_key, quota_key, quota_terms
from fleet.models.scripts import run_script
from fleet.models.tokens import Size, Tokens
from fleet.store.connection import OUTAGES
from fleet.store.keys import Keys

# The cap of a role that has none, when a budget or a token quota needs one.
USUAL_CAP = 4096
BUDGET_POLL_SECONDS = 0.05
OUTAGE_POLL_SECONDS = 0.2
# A reservation is taken for lost this long after its call's deadline, or after an hour if there is no deadline.
GRACE_SECONDS = 10
LONGEST_CALL_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a request asks for."""

    target: Target
    tariff: Tariff | None
    caller: Caller
    role: str
    size: Size
    # 0 is no cap, and None is a request that has no output.
    cap: int | None
    seconds: float


@dataclass(kw_only=True)
class Ticket:
    """Leave to send one request. Its holder fills in what came of it."""

    cap: int = 0
    # Whether the budget lowered the cap.
    squeezed: bool = False
    quirks: dict[str, str] = field(default_factory=dict)
    sent: bool = False
    # None after sending means that the call was lost, and it is charged in full.
    used: Tokens | None = None
    rate_limited: bool = False
    wait: float | None = None
    learnt: dict[str, str] = field(default_factory=dict)
    # Billionths of a dollar, once settled.
    cost: int = 0


class Accounts:
    """One process's way to quota and budget."""

    def __init__(self, redis: Redis, keys: Keys) -> None:
        self.redis = redis
        self.keys = keys
        self._lines: WeakValueDictionary[tuple[str, str], Line] = WeakValueDictionary()
        self._guard = threading.Lock()

    def line(self, kind: str, name: str) -> Line:
        with self._guard:
            return self._lines.get((kind, name)) or self._lines.setdefault((kind, name), Line())


class Admission:
    def __init__(self, accounts: Accounts, order: Order) -> None:
        self._accounts = accounts
        self._order = order
        self._born = time.monotonic()
        self._ticket = Ticket()
        self._grant: dict[str, Any] = {}
        self._marked = False
        self._waiting = False
        keys, caller, target = accounts.keys, order.caller, order.target
        shared = {"quota": quota_key(keys, target.provider.name), "quirks": quirks_key(keys, target)}
        self._common = {
            "id": secrets.token_hex(8),
            "keys": ledger_keys(keys, caller.run_id) | shared,
            "account": {
                "in_run": encode([caller.task_id, order.role, target.model]).decode(),
                "in_totals": encode([order.role, target.model]).decode(),
                "scope_key": keys.scope(caller.scope, "usage"),
            },
            **quota_terms(target),
        }

    @contextmanager
    def ticket(self) -> Iterator[Ticket]:
        """Wait for leave to send, and settle however the block ends."""
        tried = False
        try:
            try:
                self._admit()
                yield self._ticket
            except Exception:
                tried = True
                self._run("settle", self._settlement())
                raise
            tried = True
            self._run("settle", self._settlement())
        except BaseException as error:
            if not isinstance(error, Exception):
                # An interrupted caller cannot wait for Redis. If this fails, the reservation lapses.
                with suppress(*OUTAGES):
                    run_script(self._accounts.redis, "settle", self._settlement() | {"repeated": tried})
            raise

    def sending(self) -> None:
        self._ticket.sent = True

    def sent(self) -> None:
        """Start the quota's window from now, however long connecting took."""
        if self._grant["counted"]:
            with suppress(*OUTAGES):  # settling makes up for it
                run_script(self._accounts.redis, "sent", self._common)
                self._marked = True

    def _admit(self) -> None:
        order, caller = self._order, self._order.caller
        cap = 0 if order.cap is None else order.cap or (USUAL_CAP if has_budget(caller) else 0)
        terms = {
            **self._common,
            **budget_terms(caller, order.tariff, order.size.bound, cap or USUAL_CAP),
            "input": order.size.bound,
            "estimate": order.size.estimate,
            "cap": cap,
            "usual_cap": 0 if order.cap is None else USUAL_CAP,
            "least_output": LEAST_OUTPUT,
            "lifetime": (order.seconds or LONGEST_CALL_SECONDS) + GRACE_SECONDS,
            "give_up_after": order.target.provider.options.give_up_after,
            "flows": flows(caller, order.role),
        }
        line = self._accounts.line("quota", order.target.provider.name)
        # With a budget even a call that must queue asks once, to free what an earlier claim of its step held.
        queues_at_once = line.busy and not has_budget(caller)
        reply: dict[str, Any] = {"verdict": "quota"} if queues_at_once else self._ask(terms, line)
        if reply["verdict"] != "go":
            reply = self._wait(terms, line, reply)
        self._grant = reply
        self._ticket.cap, self._ticket.squeezed = reply["cap"], reply["squeezed"]
        self._ticket.quirks = dict(reply["quirks"])

    def _wait(self, terms: dict[str, Any], line: Line, reply: dict[str, Any]) -> dict[str, Any]:
        """A call that waits for its run's budget steps out of the endpoint's line, so that it holds up no other run."""
        caller, first_in_run = self._order.caller, False
        first = caller.under_way and has_budget(caller)
        with caller.waiting(), ExitStack() as stack:
            self._waiting = True
            stack.callback(setattr, self, "_waiting", False)
            while reply["verdict"] != "go":
                if reply["verdict"] == "quota":
                    with line.turn(terms["flows"], first=first):
                        while (reply := self._ask(terms, None))["verdict"] == "quota":
                            time.sleep(reply["seconds"] + 0.001)
                    continue
                if first_in_run:
                    time.sleep(BUDGET_POLL_SECONDS)
                else:
                    stack.enter_context(self._accounts.line("budget", caller.run_id).turn(first=first))
                    first_in_run = True
                reply = self._ask(terms, line)
        return reply

    def _ask(self, terms: dict[str, Any], beside: Line | None) -> dict[str, Any]:
        """`beside` is the endpoint's line, unless this call is at its head."""
        place = {"at_head": True} if beside is None else {"behind_others": beside.busy}
        reply: dict[str, Any] = json.loads(self._run("admit", {**terms, **place, "age": time.monotonic() - self._born}))
        if reply["verdict"] == "revoked":
            raise Refused("the request was not sent, since its step was cancelled or taken over")
        if reply["verdict"] == "spent":
            raise budget_spent(self._order.caller)
        if reply["verdict"] == "refused":
            raise rate_limited_too_long(self._order.target)
        if reply["verdict"] == "too_large":
            raise Refused(
                f"the request, of about {self._order.size.estimate} tokens, with its reply is larger than the whole "
                f"quota of tokens_per_minute = {reply['quota']}. Raise the quota, or give the task less input"
            )
        return reply

    def _settlement(self) -> dict[str, Any]:
        ticket, order, used = self._ticket, self._order, None
        if ticket.sent:
            tokens = ticket.used or Tokens(order.size.bound, ticket.cap)
            ticket.cost = cost_of(tokens, order.tariff)
            # Providers count a failed request's input against the token quota.
            in_window = tokens.input + tokens.output or order.size.estimate
            used = {"input": tokens.input, "output": tokens.output, "cost": ticket.cost, "in_window": in_window}
        return {
            **self._common,
            "used": used,
            "reserved": self._grant.get("reserved"),
            "counted": self._grant.get("counted"),
            "unmarked": self._grant.get("counted") and not self._marked,
            "admitted_at": float(self._grant.get("at", 0)),
            "answered": ticket.used is not None,
            "rate_limited": ticket.rate_limited,
            "wait": ticket.wait,
            "jitter": random.random(),
            "learnt": ticket.learnt,
        }

    def _run(self, name: str, arguments: dict[str, Any]) -> Any:
        """Outlast an outage, unless no run is waiting for the answer."""
        try:
            return run_script(self._accounts.redis, name, arguments)
        except OUTAGES:
            if not self._order.caller.run_id:
                raise
        caller = self._order.caller
        keeping = caller.keeping if self._ticket.sent else nullcontext
        with keeping(), nullcontext() if self._waiting else caller.waiting():
            while True:
                with suppress(*OUTAGES):
                    return run_script(self._accounts.redis, name, arguments | {"repeated": True})
                time.sleep(OUTAGE_POLL_SECONDS)


def rate_limited_too_long(target: Target) -> Refused:
    return Refused(
        f"it has answered 429 (rate limit) for {target.provider.options.give_up_after:g} s without a break. "
        "Check the account's limits, and set requests_per_second and tokens_per_minute below them"
    )
