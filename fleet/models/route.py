"""Sending requests to one model at one endpoint, through its accounts, until one is not rate limited."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from fleet.models.admission import Accounts, Admission, Order, Ticket, rate_limited_too_long
from fleet.models.answer import Answer
from fleet.models.cleaning import clean_text
from fleet.models.endpoints import Redactor, Target
from fleet.models.errors import BadReply, BudgetSpent, ContextOverflow, ModelError, Refused, TryLater
from fleet.models.exchange import Caller
from fleet.models.faults import Fault, Kind, find_fault
from fleet.models.parameters import encode
from fleet.models.prices import Tariff
from fleet.models.tokens import Size, tokens_used

if TYPE_CHECKING:
    from fleet.models.transport import Transport

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    body: dict[str, Any]
    answer: Answer
    fault: Fault | None
    ticket: Ticket


@dataclass(frozen=True, kw_only=True)
class Route:
    target: Target
    tariff: Tariff | None
    transport: "Transport"
    accounts: Accounts
    redact: Redactor

    def send(
        self,
        path: str,
        build: Callable[[Ticket], dict[str, Any]],
        *,
        caller: Caller,
        role: str,
        purpose: str,
        size: Size,
        cap: int | None,
        seconds: float,
        on_text: Callable[[str], None] | None = None,
        learn: Callable[[Outcome], dict[str, str]] = lambda _: {},
    ) -> Outcome:
        """`build` makes the body once the ticket says what it may hold. What `learn` gives is kept for all workers."""
        order = Order(
            target=self.target, tariff=self.tariff, caller=caller, role=role, size=size, cap=cap, seconds=seconds
        )
        named = {"X-Fleet-Run": caller.run_id, "X-Fleet-Purpose": purpose, "X-Fleet-Task": caller.task_id}
        headers = {name: quote(value, safe="", errors="replace") for name, value in named.items() if value}
        patience, first_refusal = self.target.provider.options.give_up_after or float("inf"), None
        while True:
            admission = Admission(self.accounts, order)
            with admission.ticket() as ticket:
                body = build(ticket)
                answer = self.transport.post(
                    path,
                    encode(body),
                    headers,
                    seconds=seconds,
                    on_sending=admission.sending,
                    on_sent=admission.sent,
                    on_text=on_text,
                )
                fault = find_fault(answer, self.redact)
                if not _broke_off(answer, fault):
                    ticket.used = tokens_used(answer, size, ticket.cap)
                outcome = Outcome(body, answer, fault, ticket)
                if fault is None or fault.kind is not Kind.RATE:
                    ticket.learnt = learn(outcome)
                    return outcome
                ticket.rate_limited = True
                if fault.wait is not None and fault.wait > patience:
                    raise Refused(f"its rate limit asks for a wait of {fault.wait:.0f} s (429): {fault.detail}")
                ticket.wait = fault.wait
            # The endpoint's own count of unbroken 429s misses a request that is refused while others pass.
            first_refusal = first_refusal or time.monotonic()
            if time.monotonic() - first_refusal >= patience:
                raise rate_limited_too_long(self.target)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Say which model an error is about, and keep keys out of it."""
        try:
            yield
        except BudgetSpent:
            raise
        except ModelError as error:
            text = f"{error}"
            if not isinstance(error, BadReply):
                log.info("A call to %s failed", self.redact(self.target.provider.address))
                text = f"{self.target}: {error}"
            error.args = (self.redact(clean_text(f"{text[0].upper()}{text[1:].rstrip('.')}.")),)
            raise error from None


def _broke_off(answer: Answer, fault: Fault | None) -> bool:
    """Whether the model began a reply whose size we never learnt."""
    if isinstance(answer.body, str):
        return answer.status < 300 and answer.body.startswith("{")
    return fault is not None and bool(answer.choice) and not answer.body.get("usage")


def as_error(fault: Fault, target: Target) -> ModelError:
    said = f"(HTTP {fault.status}): {fault.detail.rstrip('.')}"
    key = target.provider.key_source or "the endpoint's api_key_env"
    match fault.kind:
        case Kind.DOWN if fault.wait and 0 < target.provider.options.give_up_after < fault.wait:
            return Refused(f"the endpoint is unavailable, and asks for a wait of {fault.wait:.0f} s {said}")
        case Kind.DOWN | Kind.RATE:
            return TryLater(f"the endpoint is unavailable {said}", seconds=fault.wait or 0)
        case Kind.BAD_GENERATION:
            return BadReply(f"the endpoint could not read the tool call or JSON in the reply {said}")
        case Kind.OVERFLOW:
            return ContextOverflow(f"the request does not fit the model's context {said}. Give it less input")
        case Kind.TOO_LARGE:
            return ContextOverflow(f"the request is too large {said}. Give it less input, or lower max_output_tokens")
        case Kind.CREDIT:
            return Refused(f"the account is out of credit {said}. Add credit or raise its limit, then resume")
        case Kind.FILTER:
            return Refused(f"the provider's content filter refused the request {said}")
        case Kind.KEY:
            return Refused(f"access was refused {said}. Check {key}")
        case Kind.NOT_FOUND:
            return Refused(f"not found {said}. Check the model's name, and the base URL, which often ends in /v1")
        case Kind.INVALID:
            return Refused(f"the request was refused {said}")


def not_a_reply(answer: Answer, redact: Redactor) -> TryLater:
    body = answer.body if isinstance(answer.body, str) else encode(answer.body).decode()
    return TryLater(f"the endpoint's answer holds no reply: {' '.join(redact(body).split())[:200] or 'it is empty'}")
