"""The model calls that a role's function makes by itself, in one run of that function."""

import contextvars
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Self

from fleet.agents.step import Step
from fleet.models.errors import BudgetSpent, ModelError
from fleet.models.exchange import Message, Reply, Request
from fleet.settings import Role
from fleet.text.encoding import digest, encode
from fleet.threads.interrupts import HandOver, Interrupt, Interrupter, Revoked, wait_for

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

    from fleet.models.sdk.clients import Pending

# In the journal's key of each such call.
OWN_CALL = "/own/"


class ClientClosed(BaseException):
    """Outside `Exception`, so that a loop which retries ends. Not an `Interrupt`, since it may reach another task."""

    def __init__(self) -> None:
        super().__init__("The function that was given this client has ended. Get a client from each call's context.")


class OwnCalls:
    """A call is recorded under what it says, and its number among identical ones. So order does not matter to a replay.

    The function's thread cannot be killed. Leaving the block hangs up its calls, and refuses it any more.
    """

    def __init__(self, step: Step, role: Role, key: str, *, flush: Callable[[], None]) -> None:
        """`flush` writes what the step's journal has put off writing."""
        self._step = step
        self._role = role
        self._key = key
        self._flush = flush
        # The function's own threads may not have the step's context variables.
        self._variables = contextvars.copy_context()
        self._lock = threading.Lock()
        self._taken: set[str] = set()
        self._in_flight: set[Interrupter] = set()
        self._none_in_flight = threading.Event()
        self._turns: dict[str, Message] = {}
        self._is_closed = False
        # What ends the task, whatever the function makes of it.
        self._stop: BaseException | None = None
        # Why the latest call got no reply.
        self.error: ModelError | None = None

    def openai(self) -> "OpenAI":
        from fleet.models.sdk.clients import sync_client

        return sync_client(self._role, self._begin)

    def async_openai(self) -> "AsyncOpenAI":
        from fleet.models.sdk.clients import async_client

        return async_client(self._role, self._begin)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._lock:
            self._is_closed = True
            self._none_in_flight.clear()
            are_paid_for = self._in_flight and isinstance(self._stop, BudgetSpent | HandOver)
        try:
            if are_paid_for:  # and the task will go on from them
                wait_for(self._none_in_flight)
        finally:
            for call in list(self._in_flight):
                _revoke(call)
        if self._stop and not isinstance(error, Revoked):
            raise self._stop from None

    def _begin(self, request: Request) -> "Pending":
        from fleet.models.sdk.clients import Pending

        role = request.role
        said = [request.messages, request.tools, request.tools_off, request.schema, request.own]
        name = digest(encode([*said, role.temperature, role.reasoning_effort, role.max_output_tokens]).decode())
        with self._lock:
            if self._is_closed or self._stop:
                raise ClientClosed
            key = next(key for n in count(1) if (key := f"{self._key}{OWN_CALL}{name}/{n}") not in self._taken)
            self._taken.add(key)
            self._in_flight.add(call := Interrupter())
        request = replace(request, messages=[self._as_the_model_made_it(each) for each in request.messages])
        return Pending(
            partial(self._variables.copy().run, self._make, key, request, call), partial(self._hang_up, call)
        )

    def _hang_up(self, call: Interrupter) -> None:
        if not self._stop:
            _revoke(call)

    def _make(self, key: str, request: Request, call: Interrupter) -> tuple[Reply, str]:
        try:
            with call.armed():
                reply = self._step.complete(key, request)
                self._flush()  # the function may work on for long, and die
        except BaseException as error:
            with self._lock:
                self._taken.discard(key)  # so that a replay finds the reply that asking again gets
                if isinstance(error, ModelError) and not isinstance(error, BudgetSpent):
                    self.error = error
                elif not call.revoked:
                    self._stop = self._stop or error
            if isinstance(error, Interrupt):
                raise ClientClosed from None
            raise
        finally:
            with self._lock:
                self._in_flight.discard(call)
                if not self._in_flight:
                    self._none_in_flight.set()
        self.error = None
        if reply.calls:
            self._turns[_turn_name(reply.message)] = reply.message
        return reply, self._step.ask_id(key)

    def _as_the_model_made_it(self, message: Message) -> Message:
        """Providers want a turn's reasoning and signatures back, which the caller was never given."""
        made = self._turns.get(_turn_name(message)) if message.get("tool_calls") else None
        return made or message


def _turn_name(turn: Message) -> str:
    calls = [[call["id"], call["function"]["name"], call["function"]["arguments"]] for call in turn["tool_calls"]]
    return digest(turn["content"] or "", encode(calls).decode())


def _revoke(call: Interrupter) -> None:
    call.revoked = True
    call.poke()
