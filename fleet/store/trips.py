"""Round trips to Redis that a worker's steps share.

Much of a short script's cost is its trip: system calls, waking Redis, and a write to the append-only file. So while one
trip is under way, the scripts that other threads ask for gather, and go together in the next. A lone one goes at once.
"""

import copy
import threading
from collections.abc import Sequence
from typing import Any

import redis

Command = Sequence[bytes]

# A pool needs it up to redis-py 5.2, and warns of it after.
_COMMAND_NAME = ["EVALSHA"] if redis.VERSION[:2] < (5, 3) else []
# A longer script, such as one that stores a file, goes alone. On a slow network the others would wait for it.
_MOST_SHARED_BYTES = 64_000
# A trip that takes longer may be on a dead connection, so the next does not wait for it.
_PATIENCE_SECONDS = 0.1


class _Trip:
    """It keeps and raises copies of errors. A kept traceback would hold a step's conversation in a cycle."""

    def __init__(self, *commands: Command) -> None:
        self.commands = list(commands)
        self._replies: list[Any] = []
        self._fault: Exception | None = None

    def make(self, pool: Any) -> None:
        connection = None
        try:
            connection = pool.get_connection(*_COMMAND_NAME)
            connection.retry.call_with_retry(lambda: self._ask(connection), lambda _: connection.disconnect())
        except Exception as error:
            self._fault = copy.copy(error)
        finally:
            if connection:
                if len(self._replies) < len(self.commands):  # or its next user would read the rest
                    connection.disconnect()
                pool.release(connection)

    def reply(self, place: int) -> Any:
        if place >= len(self._replies):
            raise copy.copy(self._fault or redis.ConnectionError("the thread that sent it was interrupted"))
        if isinstance(reply := self._replies[place], redis.ResponseError):
            raise copy.copy(reply)
        return reply

    def _ask(self, connection: Any) -> None:
        unanswered = self.commands[len(self._replies) :]  # a second try must not repeat what has run
        connection.send_packed_command(connection.pack_commands(unanswered))
        for _ in unanswered:
            try:
                self._replies.append(connection.read_response())
            except redis.ResponseError as error:
                self._replies.append(copy.copy(error))


def send_alone(pool: Any, command: Command) -> Any:
    trip = _Trip(command)
    trip.make(pool)
    return trip.reply(0)


class SharedTrips:
    """The thread that is first to ask for a trip makes it."""

    def __init__(self) -> None:
        self._guard, self._turn = threading.Lock(), threading.Lock()
        self._next: tuple[_Trip, threading.Event] | None = None

    def send(self, pool: Any, command: Command) -> Any:
        if sum(map(len, command)) > _MOST_SHARED_BYTES:
            return send_alone(pool, command)
        with self._guard:
            trip, ended = self._next = self._next or (_Trip(), threading.Event())
            place = len(trip.commands)
            trip.commands.append(command)
        if place:
            ended.wait()
            return trip.reply(place)
        has_turn = False
        try:
            has_turn = self._turn.acquire(timeout=_PATIENCE_SECONDS)
            self._close(trip)
            trip.make(pool)
        finally:
            self._close(trip)
            ended.set()
            if has_turn:
                self._turn.release()
        return trip.reply(0)

    def _close(self, trip: _Trip) -> None:
        with self._guard:
            if self._next and self._next[0] is trip:
                self._next = None
