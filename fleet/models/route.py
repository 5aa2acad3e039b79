"""Sending requests to one model at one endpoint, through its accounts, until one is not rate limited."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from fleet.models.apis import choose_api
from fleet.models.apis.neutral import Api, Prompt
from fleet.models.apis.step_down import USE_RESPONSES, Change
from fleet.models.endpoints import Redactor, Target
from fleet.models.errors import (
    BadReply,
    BudgetSpent,
    ContextOverflow,
    ModelError,
    NoConnection,
    Paused,
    Refused,
    TimedOut,
    TryLater,
    Unusable,
)
from fleet.models.prices import Tariff
from fleet.models.quota.admission import rate_limited_too_long
from fleet.models.quota.ticket import Leave, Order, Ticket
from fleet.models.replies.cleaning import clean_text
from fleet.models.replies.faults import Fault, Kind, find_fault
from fleet.models.replies.response import Response
from fleet.models.tokens import Tokens, tokens_used
from fleet.text.encoding import encode

if TYPE_CHECKING:
    from fleet.models.apis.transport import Transport

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sending:
    api: Api
    prompt: Prompt
    body: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    sending: Sending
    answer: Response
    fault: Fault | None
    ticket: Ticket
    change: Change = field(default_factory=lambda: Change({}))


@dataclass(frozen=True, kw_only=True)
class Route:
    target: Target
    tariff: Tariff | None
    transport: "Transport"
    admit: Callable[[Target, Tariff | None, Order], Leave]
    redact: Redactor

    def warm(self, api: Api | None = None) -> None:
        """Load the SDK before taking quota: places lapse during a slow import, and their calls would leave at once."""
        self.transport.client((api or choose_api(self.target.provider.options)).sdk)

    def send(
        self,
        order: Order,
        build: Callable[[Ticket], Sending],
        *,
        on_text: Callable[[str], None] | None = None,
        step_down: Callable[[Fault, Outcome], Change] | None = None,
    ) -> Outcome:
        """`build` makes the request once the ticket says what it may hold."""
        patience, first_refusal = self.target.provider.options.give_up_after or float("inf"), None
        while True:
            leave = self.admit(self.target, self.tariff, order)
            with leave.ticket() as ticket:
                outcome = self._exchange(order, build(ticket), leave, ticket, on_text)
                fault = outcome.fault
                if fault and step_down:
                    outcome = replace(outcome, change=step_down(fault, outcome))
                    ticket.learnt = {} if outcome.change.only_here else outcome.change.quirks
                # Embeddings are never waited for, and nor is an endpoint that asks for too long a wait.
                is_waited_for = fault and order.cap is not None and (fault.wait or 0) <= patience
                if fault and fault.kind is Kind.DOWN and is_waited_for and not outcome.change.quirks:
                    ticket.failure = fault
                ticket.replied = fault is None and bool(outcome.answer.choice)
                if fault is None or fault.kind is not Kind.RATE:
                    return outcome
                ticket.rate_limited = True
                if fault.wait is not None and fault.wait > patience:
                    raise Refused(f"its rate limit asks for a wait of {fault.wait:.0f} s (429): {fault.detail}")
                ticket.wait = fault.wait
            # The endpoint's own count of unbroken 429s misses a request that is refused while others pass.
            first_refusal = first_refusal or time.monotonic()
            if time.monotonic() - first_refusal >= patience:
                raise rate_limited_too_long(self.target)

    def _exchange(
        self, order: Order, sending: Sending, leave: Leave, ticket: Ticket, on_text: Callable[[str], None] | None
    ) -> Outcome:
        caller = order.caller
        named = {"X-Fleet-Run": caller.run_id, "X-Fleet-Purpose": order.purpose, "X-Fleet-Task": caller.task_id}
        try:
            answer = self.transport.post(
                sending.api,
                encode(sending.body),
                {name: quote(value, safe="", errors="replace") for name, value in named.items() if value},
                seconds=order.seconds,
                on_sending=partial(setattr, ticket, "sent", True),
                on_sent=leave.sent,
                on_text=on_text,
            )
        except (NoConnection, TimedOut) as error:
            if isinstance(error, TimedOut) and order.check_after is None:
                raise
            lost = Fault(Kind.DOWN, 0, str(error), unreachable=not ticket.sent)
            return Outcome(sending, Response(0, {}, None), lost, ticket)
        fault = find_fault(answer, self.redact)
        if fault and fault.kind is Kind.CUT:
            ticket.used = Tokens(order.size.estimate, ticket.cap)
        elif not _broke_off(answer, fault):
            ticket.used = tokens_used(answer, order.size, ticket.cap)
        return Outcome(sending, answer, fault, ticket)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Say which model an error is about, and keep keys out of it."""
        try:
            yield
        except (BudgetSpent, Paused):
            raise
        except ModelError as error:
            text = f"{error}"
            if not isinstance(error, BadReply):
                log.info("A call to %s failed", self.redact(self.target.provider.address))
                text = f"{self.target}: {error}"
            error.args = (self.redact(clean_text(f"{text[0].upper()}{text[1:].rstrip('.')}.")),)
            raise error from None


def _broke_off(answer: Response, fault: Fault | None) -> bool:
    """Whether the model began a reply whose size we never learnt."""
    if isinstance(answer.body, str):
        return answer.status < 300 and answer.body.startswith("{")
    return fault is not None and bool(answer.choice) and not answer.body.get("usage")


def as_error(fault: Fault, target: Target) -> ModelError:
    said = f"(HTTP {fault.status}): {fault.detail.rstrip('.')}"
    options = target.provider.options
    key = "api_key_function" if options.api_key_function else target.provider.key_source or "the endpoint's api_key_env"
    refused = Unusable if fault.is_of_the_account else Refused
    match fault.kind:
        case Kind.DOWN if not fault.status:
            return TryLater(fault.detail)
        case Kind.DOWN if fault.wait and 0 < options.give_up_after < fault.wait:
            return Refused(f"the endpoint is unavailable, and asks for a wait of {fault.wait:.0f} s {said}")
        case Kind.DOWN | Kind.RATE:
            return TryLater(f"the endpoint is unavailable {said}", seconds=fault.wait or 0)
        case Kind.BAD_GENERATION | Kind.CUT:
            return BadReply(f"the endpoint could not read the tool call or JSON in the reply {said}")
        case Kind.OVERFLOW:
            return ContextOverflow(f"the request does not fit the model's context {said}. Give it less input")
        case Kind.TOO_LARGE:
            return ContextOverflow(f"the request is too large {said}. Give it less input, or lower max_output_tokens")
        case Kind.CREDIT:
            return refused(f"the account is out of credit {said}. Add credit or raise its limit, then resume")
        case Kind.FILTER:
            return Refused(f"the provider's content filter refused the request {said}")
        case Kind.KEY:
            return refused(f"access was refused {said}. Check {key}")
        case Kind.NOT_FOUND | Kind.INVALID if USE_RESPONSES.search(fault.detail.lower()) and options.api != "responses":
            return Refused(f'the request was refused {said}. Set api = "responses" for this endpoint')
        case Kind.NOT_FOUND:
            return refused(f"not found {said}. Check the model's name, and the base URL, which often ends in /v1")
        case Kind.INVALID:
            return Refused(f"the request was refused {said}")


def not_a_reply(answer: Response, redact: Redactor) -> TryLater:
    body = answer.body if isinstance(answer.body, str) else encode(answer.body).decode()
    return TryLater(f"the endpoint's answer holds no reply: {' '.join(redact(body).split())[:200] or 'it is empty'}")
