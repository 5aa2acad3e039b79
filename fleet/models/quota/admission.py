"""The accounts of one request: admitted within quota and budget before it is sent, and settled after."""

import json
import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict
from typing import Any
from weakref import WeakValueDictionary

from redis import Redis

from fleet.models.apis.parameters import LEAST_OUTPUT
from fleet.models.batches.lines import batch_keys
from fleet.models.endpoints import Target
from fleet.models.errors import InBatch, NotTried, Paused, Refused
from fleet.models.prices import Tariff
from fleet.models.quota.budget import budget_spent, budget_terms, cost_of, day_keys, has_budget, ledger_keys
from fleet.models.quota.fair_lock import FairLock
from fleet.models.quota.scripts import run_script
from fleet.models.quota.ticket import AlreadyUp, Order, Ticket
from fleet.models.quota.waiting import TELL_SECONDS, WaitingNotices
from fleet.models.quota.windows import flows, quota_terms, target_keys
from fleet.models.tokens import Tokens
from fleet.store.connection import OUTAGES
from fleet.store.keys import Keys
from fleet.text.encoding import encode
from fleet.threads import interrupts

# The cap of a role that has none, when a budget or a token quota needs one.
USUAL_CAP = 4096
BUDGET_POLL_SECONDS = 0.05
OUTAGE_POLL_SECONDS = 0.2
PAUSE_POLL_SECONDS = 0.25
NOTE_ENDPOINT_SECONDS = 60
# A reservation is taken for lost this long after its call's deadline, or after an hour if there is no deadline.
GRACE_SECONDS = 10
LONGEST_CALL_SECONDS = 3600


class Accounts:
    """One process's way to quota and budget."""

    def __init__(self, redis: Redis, keys: Keys) -> None:
        self.redis = redis
        self.keys = keys
        self._lines: WeakValueDictionary[tuple[str, str], FairLock] = WeakValueDictionary()
        self._guard = threading.Lock()
        self.notices = WaitingNotices(redis, keys)
        # By key: when this process last noted that an endpoint answers, and until when it takes a model for paused.
        self.noted: dict[str, float] = {}
        self.paused: dict[str, tuple[float, dict[str, Any]]] = {}

    def line(self, kind: str, name: str) -> FairLock:
        with self._guard:
            return self._lines.get((kind, name)) or self._lines.setdefault((kind, name), FairLock())


class Admission:
    def __init__(self, accounts: Accounts, target: Target, tariff: Tariff | None, order: Order) -> None:
        self._accounts = accounts
        self._target = target
        self._tariff = tariff
        self._order = order
        self._born = time.monotonic()
        self._ticket = Ticket()
        self._grant: dict[str, Any] = {}
        self._marked = False
        self._waiting = False
        keys, caller = accounts.keys, order.caller
        self._keys = ledger_keys(keys, caller.run_id) | target_keys(keys, target)
        self._common = {
            "id": secrets.token_hex(8),
            "keys": self._keys,
            "account": {
                "in_run": encode([caller.task_id, order.role, target.model]).decode(),
                "in_totals": encode([order.role, target.model]).decode(),
                "scope_key": keys.scope(caller.scope, "usage"),
                **(day_keys(keys, caller.scope) if caller.scope_tokens or caller.scope_usd else {}),
            },
            "step": caller.step,
            "claim": caller.claim,
            "replaces": caller.replaces,
            **quota_terms(target),
        }

    @contextmanager
    def ticket(self) -> Iterator[Ticket]:
        """Wait for leave to send, and settle however the block ends."""
        until, pause = self._accounts.paused.get(self._target.key, (0, {}))
        if time.monotonic() < until and not self._order.caller.batch:
            raise _paused(pause)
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
            if self._ticket.line:
                self._defer()
            elif noted := json.loads(self._run("settle", self._settlement()) or "{}"):
                self._ticket.endpoint_failed, self._ticket.down_since = "known" in noted, noted.get("since")
                self._ticket.settled_at = float(noted["at"])
        except BaseException as error:
            if not isinstance(error, Exception):
                # An interrupted caller cannot wait for Redis. If this fails, the reservation lapses.
                with suppress(*OUTAGES):
                    run_script(self._accounts.redis, "settle", self._settlement() | {"repeated": tried})
            raise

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
            **budget_terms(caller, self._tariff, order.size, cap or USUAL_CAP),
            "in_batch": bool(caller.batch),
            "estimate": order.size.estimate,
            "cap": cap,
            "usual_cap": 0 if order.cap is None else USUAL_CAP,
            "least_output": LEAST_OUTPUT,
            "lifetime": (order.seconds or LONGEST_CALL_SECONDS) + GRACE_SECONDS,
            "give_up_after": self._target.provider.options.give_up_after,
            "flows": flows(caller, order.role),
            "target": self._target.key,
            "unstarted": bool(caller.task_id) and not caller.under_way,
            "check_after": order.check_after,
        }
        line = self._accounts.line("quota", self._target.provider.name)
        # With a budget even a call that must queue asks once, to free what an earlier claim of its step held.
        queues_at_once = line.busy and not has_budget(caller) and not caller.batch
        reply: dict[str, Any] = {"verdict": "quota"} if queues_at_once else self._ask(terms, line)
        if reply["verdict"] != "go" and caller.batch:
            raise InBatch(self._target.provider.name, None)
        if reply["verdict"] != "go":
            reply = self._wait(terms, line, reply)
        self._grant = reply
        self._ticket.cap, self._ticket.squeezed = reply["cap"], reply["squeezed"]
        self._ticket.quirks = dict(reply["quirks"])
        self._ticket.is_probe = reply.get("probe", False)

    def _wait(self, terms: dict[str, Any], line: FairLock, reply: dict[str, Any]) -> dict[str, Any]:
        """A call that waits for its run's budget steps out of the endpoint's line, so that it holds up no other run."""
        caller, first_in_run = self._order.caller, False
        first = caller.under_way and has_budget(caller)
        with caller.waiting(), ExitStack() as stack:
            self._waiting = True
            stack.callback(setattr, self, "_waiting", False)
            while reply["verdict"] != "go":
                if reply["verdict"] == "quota":
                    with line.turn(terms["flows"], first=first, each_second=lambda: self._tell(line.reason)):
                        while (reply := self._ask(terms, None))["verdict"] == "quota":
                            line.reason = "rate_limit" if reply.get("slowed") else "quota"
                            self._tell(line.reason)
                            interrupts.sleep(reply["seconds"] + 0.001)
                    continue
                if first_in_run:
                    self._tell("budget")
                    interrupts.sleep(BUDGET_POLL_SECONDS)
                else:
                    stack.enter_context(self._accounts.line("budget", caller.run_id).turn(first=first))
                    first_in_run = True
                reply = self._ask(terms, line)
        return reply

    def _defer(self) -> None:
        ticket, caller = self._ticket, self._order.caller
        kept = {"step": caller.step, "estimate": self._order.size.estimate, "cap": ticket.cap}
        kept |= {"squeezed": ticket.squeezed, "quirks": ticket.quirks, "epoch": caller.batch and caller.batch.epoch}
        keys = self._keys | batch_keys(self._accounts.keys, caller.run_id)
        self._run("defer", {**self._common, "keys": keys, "line": ticket.line, "ticket": kept})

    def _tell(self, reason: str) -> None:
        if (age := time.monotonic() - self._born) >= TELL_SECONDS:
            self._accounts.notices.tell(self._order.caller.run_id, self._target, reason, age=age)

    def _ask(self, terms: dict[str, Any], beside: FairLock | None) -> dict[str, Any]:
        """`beside` is the endpoint's line, unless this call is at its head."""
        place = {"at_head": True} if beside is None else {"behind_others": beside.busy}
        reply: dict[str, Any] = json.loads(self._run("admit", {**terms, **place, "age": time.monotonic() - self._born}))
        if reply["verdict"] == "revoked":
            raise Refused("the request was not sent, since its step was cancelled or taken over")
        if reply["verdict"] == "stopped":
            raise NotTried(**reply["stop"])
        if reply["verdict"] == "up":
            raise AlreadyUp
        if reply["verdict"] == "paused":
            if "since" in reply:
                self._accounts.paused[self._target.key] = (
                    time.monotonic() + min(reply["seconds"], PAUSE_POLL_SECONDS),
                    reply,
                )
            raise _paused(reply)
        if reply["verdict"] == "spent":
            raise budget_spent(self._order.caller)
        if reply["verdict"] == "refused":
            raise rate_limited_too_long(self._target)
        if reply["verdict"] == "too_large":
            raise Refused(
                f"the request, of about {self._order.size.estimate} tokens, with its reply is larger than the whole "
                f"quota of tokens_per_minute = {reply['quota']}. Raise the quota, or give the task less input"
            )
        return reply

    def _settlement(self) -> dict[str, Any]:
        ticket, order, used = self._ticket, self._order, None
        if ticket.sent:
            tokens = ticket.used or Tokens(self._grant["input"], ticket.cap)
            if ticket.used and 0 < order.size.tight < ticket.used.input:
                ticket.learnt = ticket.learnt | {"dense": "on"}
            ticket.cost = cost_of(tokens, self._tariff)
            # Providers count a failed request's input against the token quota.
            in_window = tokens.input + tokens.output or order.size.estimate
            used = {**asdict(tokens), "cost": ticket.cost, "in_window": in_window}
        failure = ticket.failure and {
            "cause": ticket.failure.cause,
            "wait": ticket.failure.wait or 0,
            "pauses": ticket.is_probe or ticket.failure.unreachable or bool(ticket.failure.wait),
        }
        noted, endpoint = self._accounts.noted, self._keys["answered"]
        if is_first := ticket.replied and time.monotonic() > noted.get(endpoint, 0):
            noted[endpoint] = time.monotonic() + NOTE_ENDPOINT_SECONDS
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
            "failure": failure,
            "watched": self._grant.get("watched"),
            "first_reply": is_first,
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
                interrupts.sleep(OUTAGE_POLL_SECONDS)


def _paused(verdict: dict[str, Any]) -> Paused:
    return Paused(verdict.get("cause", ""), since=verdict.get("since"), seconds=PAUSE_POLL_SECONDS)


def rate_limited_too_long(target: Target) -> Refused:
    return Refused(
        f"it has answered 429 (rate limit) for {target.provider.options.give_up_after:g} s without a break. "
        "Check the account's limits, and set requests_per_second and tokens_per_minute below them"
    )
