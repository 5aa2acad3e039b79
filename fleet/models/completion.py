"""One chat completion from one model: the request is changed and sent again for as long as that can help."""

from collections.abc import MutableMapping, Sequence
from typing import Any

from fleet.models.admission import Ticket
from fleet.models.budget import budget_spent, has_budget
from fleet.models.errors import Refused
from fleet.models.exchange import Caller, Message, Reply, Request
from fleet.models.faults import Fault, Kind
from fleet.models.history import shorten
from fleet.models.parameters import LEAST_OUTPUT, OFF, build_body, holds_for_others, room_for_output, step_down
from fleet.models.replies import CutOff, read_turn
from fleet.models.route import Outcome, Route, as_error, not_a_reply
from fleet.models.streaming import LiveText
from fleet.models.tokens import Size, Tokens, measure
from fleet.models.usage import NANO

MOST_OVERFLOWS_KEPT = 1000


class Completion:
    def __init__(
        self,
        route: Route,
        request: Request,
        caller: Caller,
        *,
        seconds: float,
        stream: bool,
        overflows: MutableMapping[tuple[str | None, ...], int],
    ) -> None:
        """`overflows` holds the size at which each conversation last overflowed, so that its next turn need not."""
        self._route = route
        self._request = request
        self._caller = caller
        self._seconds = seconds
        self._stream = stream
        self._overflows = overflows
        self._conversation = (caller.run_id, caller.task_id, request.purpose, route.target.model)
        self._messages: Sequence[Message] = request.messages
        self._cap = request.role.max_output_tokens
        self._quirks: dict[str, str] = {}

    def run(self) -> Reply:
        if too_big := self._overflows.get(self._conversation):
            while self._size().bound >= too_big and (shorter := shorten(self._messages)):
                self._messages = shorter
        while True:
            live = LiveText(self._request.on_text, self._route.redact) if self._request.on_text else None
            outcome = self._route.send(
                "chat/completions",
                self._build,
                caller=self._caller,
                role=self._request.role.name,
                purpose=self._request.purpose,
                size=self._size(),
                cap=self._cap,
                seconds=self._seconds,
                on_text=live,
                learn=self._learn,
            )
            if outcome.fault is None:
                reply = self._reply(outcome)
                if live:
                    live.finish()
                return reply
            if change := self._step_down(outcome):
                self._quirks |= change
            elif not self._make_room(outcome.fault, outcome.ticket.cap):
                raise as_error(outcome.fault, self._route.target)

    def _size(self) -> Size:
        return measure([self._messages, self._request.tools or self._request.schema])

    def _build(self, ticket: Ticket) -> dict[str, Any]:
        quirks, target = ticket.quirks | self._quirks, self._route.target
        if quirks.get("cap_name") == OFF and has_budget(self._caller):
            raise Refused("it takes no cap on its output, so a budget cannot be kept. Run without one")
        return build_body(
            self._request,
            self._messages,
            model=target.model,
            endpoint=target.provider.options,
            quirks=quirks,
            cap=ticket.cap,
            stream=self._stream,
        )

    def _step_down(self, outcome: Outcome) -> dict[str, str]:
        fault = outcome.fault
        # Some servers answer 500 to a parameter that they lack.
        if fault and (fault.kind is Kind.INVALID or (fault.status == 500 and "support" in fault.detail.lower())):
            return step_down(outcome.body, outcome.ticket.quirks | self._quirks, fault.detail)
        return {}

    def _learn(self, outcome: Outcome) -> dict[str, str]:
        return self._step_down(outcome) if outcome.fault and holds_for_others(outcome.fault.detail) else {}

    def _make_room(self, fault: Fault, cap: int) -> bool:
        if fault.kind not in (Kind.OVERFLOW, Kind.TOO_LARGE):
            return False
        room = room_for_output(fault.detail)
        if 4 * LEAST_OUTPUT <= room < cap:
            self._cap = room
            return True
        if (shorter := shorten(self._messages)) is None:
            return False
        if len(self._overflows) >= MOST_OVERFLOWS_KEPT:
            self._overflows.clear()
        self._overflows[self._conversation] = self._size().bound
        self._messages = shorter
        return True

    def _reply(self, outcome: Outcome) -> Reply:
        ticket, used = outcome.ticket, outcome.ticket.used or Tokens()
        if not outcome.answer.choice:
            raise not_a_reply(outcome.answer, self._route.redact)
        try:
            text, calls, message = read_turn(outcome.answer.choice, self._request, self._route.redact)
        except CutOff:
            if ticket.squeezed:
                raise budget_spent(self._caller) from None
            raise
        return Reply(
            text=text,
            calls=calls,
            message=message,
            model=self._route.target.model,
            input_tokens=used.input,
            output_tokens=used.output,
            cost_usd=ticket.cost / NANO if self._route.tariff else None,
        )
