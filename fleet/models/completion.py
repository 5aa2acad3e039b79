"""One reply from one model: the request is changed and sent again for as long as that can help."""

from collections.abc import MutableMapping
from dataclasses import replace
from functools import partial
from itertools import takewhile
from urllib.parse import urlsplit

from fleet.models.apis import APIS, choose_api
from fleet.models.apis.neutral import count_images
from fleet.models.apis.parameters import LEAST_OUTPUT, OFF, maker, prepare
from fleet.models.apis.step_down import Change, room_for_output, step_down
from fleet.models.errors import ContextOverflow, Refused, TimedOut, TooSlow
from fleet.models.exchange import Caller, Reply, Request
from fleet.models.history import shorten
from fleet.models.outages import OutageWatch
from fleet.models.prices import OLLAMA_PORT
from fleet.models.quota.budget import budget_spent, has_budget
from fleet.models.quota.ticket import AlreadyUp, Order, Ticket
from fleet.models.quota.usage import NANO
from fleet.models.replies.faults import Fault, Kind
from fleet.models.replies.live_text import LiveText
from fleet.models.replies.response import as_object, content_text
from fleet.models.replies.turn import CutOff, has_own_fields, read_turn
from fleet.models.route import Outcome, Route, Sending, as_error, not_a_reply
from fleet.models.tokens import Size, Tokens, measure_request, tight_bound, was_cut
from fleet.settings import Role

# The output caps that a role which states none goes up through.
LARGER_CAPS = (16_384, 32_000, 64_000)
MOST_LESSONS = 1000
CHECK_SECONDS = 10
_CHECK = Request(role=Role("probe"), purpose="probe", messages=[{"role": "user", "content": "Say OK."}])

# What a process has found out in its runs, so that their next calls need not: the size at which a conversation
# overflows, that it has timed out, and the output cap that a role needs.
Lessons = MutableMapping[tuple[str | None, ...], int]


class Completion:
    """After `Paused`, `run` may be called again."""

    def __init__(
        self, route: Route, request: Request, caller: Caller, *, seconds: float, stream: bool, lessons: Lessons
    ) -> None:
        self._route = route
        self._asked = self._request = request
        self._caller = caller
        self._stream = stream
        self._lessons = lessons
        self._quirks: dict[str, str] = {}
        self._live: LiveText | None = None
        self._outages = OutageWatch(route.target.provider.options.give_up_after)
        if len(lessons) >= MOST_LESSONS:
            lessons.clear()
        conversation = (caller.run_id, caller.step, caller.task_id, request.purpose, route.target.key)
        self._overflow, self._slow = ("overflow", *conversation), ("slow", *conversation)
        self._room = ("room", caller.run_id, request.role.name, route.target.key)
        self._has_timed_out = self._slow in lessons
        self._may_grow = "max_output_tokens" not in request.role.model_fields_set
        self._order = Order(
            caller=caller,
            role=request.role.name,
            purpose=request.purpose,
            size=self._measure(),
            cap=(self._may_grow and lessons.get(self._room)) or request.role.max_output_tokens,
            seconds=seconds * (2 if self._has_timed_out else 1),
        )
        if too_big := lessons.get(self._overflow):
            while self._order.size.bound >= too_big and self._shorten():
                lessons[self._overflow] = too_big

    def run(self) -> Reply:
        while True:
            outcome = self._outages.send(self._send, self._check)
            if outcome.change.quirks:
                self._quirks |= outcome.change.quirks
                continue
            try:
                if reply := self._reply(outcome):
                    return reply
            except CutOff as error:
                self._grow(outcome, error)

    def _measure(self) -> Size:
        messages, definitions = self._request.messages, self._request.tools or self._request.schema
        if self._request.own:
            definitions = [*self._request.tools, self._request.schema or {}]
        size = measure_request(messages, definitions)
        if not has_budget(self._caller):
            return size
        makers = [maker(self._route.target, api) for api in APIS.values()]
        return replace(size, tight=min(size.bound, tight_bound(messages, definitions, makers)))

    def _send(self) -> Outcome:
        if on_text := self._request.on_text:
            self._request.on_start()
            self._live = LiveText(on_text, self._route.redact)
        build = partial(self._build, self._request, self._stream)
        try:
            return self._route.send(self._order, build, on_text=self._live, step_down=self._step_down)
        except TimedOut as error:
            # Silence may be a connection that died. A reply that is under way, or a second silence, is a slow model.
            if error.was_under_way or self._has_timed_out:
                raise TooSlow(f"{error}. Raise that limit, or lower reasoning_effort, then resume") from None
            self._lessons[self._slow] = True
            raise

    def _check(self, failed_at: float) -> Outcome | None:
        order = replace(
            self._order,
            caller=replace(self._caller, task_id=None),
            purpose=_CHECK.purpose,
            size=measure_request(_CHECK.messages, None),
            cap=16,
            seconds=CHECK_SECONDS,
            check_after=failed_at,
        )
        try:
            return self._route.send(order, partial(self._build, _CHECK, False))
        except AlreadyUp:
            return None

    def _build(self, request: Request, stream: bool, ticket: Ticket) -> Sending:
        quirks, target = ticket.quirks | self._quirks, self._route.target
        if quirks.get("cap_name") == OFF and has_budget(self._caller):
            raise Refused("it takes no cap on its output, so a budget cannot be kept. Run without one")
        api = choose_api(target.provider.options, quirks.get("api"))
        prompt = prepare(request, target=target, api=api, quirks=quirks, cap=ticket.cap, stream=stream)
        return Sending(api, prompt, api.write(prompt) | target.provider.options.extra_body)

    def _step_down(self, fault: Fault, outcome: Outcome) -> Change:
        sent, quirks = outcome.sending, outcome.ticket.quirks | self._quirks
        change = step_down(fault, sent.prompt, sent.body, sent.api, self._route.target.provider.options, quirks)
        if self._request.own and change.quirks.keys() & {"tool_choice", "response_format"}:
            change = replace(change, only_here=True)  # Fleet's calls use these in other ways, which the model may take
        # Each API has sent this call to the other.
        return Change({}) if "api" in change.quirks and "api" in self._quirks else change

    def _reply(self, outcome: Outcome) -> Reply | None:
        """None if the request has been made smaller, and is to be sent again."""
        ticket, used, sent = outcome.ticket, outcome.ticket.used or Tokens(), outcome.sending
        if fault := outcome.fault:
            if fault.kind is Kind.CUT:
                raise CutOff
            if fault.kind in (Kind.OVERFLOW, Kind.TOO_LARGE) and self._make_room(fault, ticket.cap):
                return None
            raise as_error(fault, self._route.target)
        if not outcome.answer.choice:
            raise not_a_reply(outcome.answer, self._route.redact)
        if was_cut(sent.prompt.messages, self._order.size, used.input, is_ollama=self._is_ollama(outcome)):
            if self._shorten():
                return None
            raise ContextOverflow(
                f"the server cut the prompt to fit its context: it read {used.input:,} tokens of about "
                f"{self._order.size.estimate:,}. Give it a larger context (on Ollama, OLLAMA_CONTEXT_LENGTH)"
            )
        own, choice, is_cut = self._request.own, outcome.answer.choice, False
        # llama.cpp's Responses route calls every reply complete, so one that fills its cap exactly counts as cut.
        if sent.api.name == "responses" and outcome.answer.body.get("usage") and 0 < sent.prompt.cap == used.output:
            choice = {**choice, "finish_reason": "length"}
        try:
            text, calls, message = read_turn(choice, self._request, self._route.redact)
        except CutOff:
            content = content_text(as_object(choice.get("message")).get("content"))
            if not (own and own.may_be_cut and content.strip()) or ticket.squeezed:
                raise
            text, calls, message = read_turn({"message": {"content": content}}, self._request, self._route.redact)
            is_cut = True
        # A user's code may send this turn back after another history than the one that was counted.
        is_counted = outcome.answer.body.get("usage") and self._request is self._asked and not own
        if calls and has_budget(self._caller) and is_counted:
            message["sealed"] = as_object(message.get("sealed")) | {"read": used.input}
        if has_own_fields(message):
            message["sealed"] = as_object(message.get("sealed")) | {"by": maker(self._route.target, sent.api)}
        if self._live:
            self._live.finish()
        return Reply(
            text=text,
            calls=calls,
            message=message,
            model=self._route.target.model,
            input_tokens=used.input,
            output_tokens=used.output,
            cost_usd=ticket.cost / NANO if self._route.tariff else None,
            images_dropped=self._lost_images(sent),
            is_cut=is_cut,
            shortened=None if self._request is self._asked else self._request.messages,
        )

    def _lost_images(self, sent: Sending) -> bool:
        """Older ones, which shortening removes first, were seen in their own turn."""
        latest = list(takewhile(lambda message: message["role"] != "assistant", reversed(self._asked.messages)))
        return count_images(sent.prompt.messages) < max(count_images(latest), count_images(self._request.messages))

    def _is_ollama(self, outcome: Outcome) -> bool:
        port = urlsplit(self._route.target.provider.address).port
        return port == OLLAMA_PORT or outcome.answer.body.get("system_fingerprint") == "fp_ollama"

    def _grow(self, outcome: Outcome, error: CutOff) -> None:
        if outcome.ticket.squeezed:
            if outcome.ticket.is_old:
                return
            raise budget_spent(self._caller) from None
        # A cap that the model, the quota or the context has lowered cannot be raised.
        cap = self._order.cap or 0
        larger = next((each for each in LARGER_CAPS if each > cap), None)
        if not (self._may_grow and larger and outcome.sending.prompt.cap == cap):
            raise error
        self._lessons[self._room] = larger
        self._order = replace(self._order, cap=larger)

    def _make_room(self, fault: Fault, cap: int) -> bool:
        """The output cap counts towards the context, so it gives way before the history does."""
        room = room_for_output(fault.detail)
        lower = room if room >= 4 * LEAST_OUTPUT else self._request.role.max_output_tokens
        if 0 < lower < cap:
            self._order, self._may_grow = replace(self._order, cap=lower), False
            return True
        return self._shorten()

    def _shorten(self) -> bool:
        if self._request.own or (shorter := shorten(self._request.messages)) is None:
            return False
        self._lessons[self._overflow] = self._order.size.bound
        self._request = replace(self._request, messages=shorter)
        self._order = replace(self._order, size=self._measure())
        return True
