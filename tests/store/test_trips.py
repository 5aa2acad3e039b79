import gc
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from fleet.store.connection import connect, share_trips
from tests.support.waiting import wait_until

# It counts its runs, and fails the first with `error` if there is one.
SCRIPT = """
local runs = redis.call('HINCRBY', KEYS[1], ARGV[1], 1)
return ARGV[2] ~= '' and runs == 1 and redis.error_reply(ARGV[2]) or ARGV[1]
"""


class Worker:
    def __init__(self, url):
        self.client, self.key = connect(url, connections=4), f"trips:{uuid.uuid4().hex}"
        self.digest = self.client.script_load(SCRIPT)
        share_trips(self.client)
        self.trips = self.client.trips()

    def ask(self, name, error=""):
        try:
            return self.client.evalsha(self.digest, 1, self.key, name, error).decode()
        except (redis.RedisError, KeyboardInterrupt) as fault:
            return type(fault)

    def together(self, **errors):
        """They ask, in this order, while an earlier trip is under way."""
        with ThreadPoolExecutor(len(errors)) as threads, self.trips._turn:
            asked = []
            for name, error in errors.items():
                asked.append(threads.submit(self.ask, name, error))
                wait_until(lambda: self.trips._next and len(self.trips._next[0].commands) == len(asked))
        return [each.result() for each in asked]

    def runs(self):
        return {name.decode(): int(count) for name, count in self.client.hgetall(self.key).items()}


@pytest.fixture
def worker(redis_server, monkeypatch):
    monkeypatch.setattr("fleet.store.trips._PATIENCE_SECONDS", 600)
    made = Worker(redis_server.url)
    yield made
    made.client.delete(made.key)
    made.client.connection_pool.disconnect()


def test_scripts_that_gather_take_one_trip_and_each_gets_its_own_reply_or_error(worker, monkeypatch):
    writes, write = [], redis.Connection.send_packed_command

    def noted(connection, packed, *arguments, **options):
        writes.append(b"".join(packed).count(worker.key.encode()))
        return write(connection, packed, *arguments, **options)

    monkeypatch.setattr(redis.Connection, "send_packed_command", noted)
    replies = worker.together(a="", b="ERR wrong", c="", d="OOM full")
    assert replies == ["a", redis.ResponseError, "c", redis.exceptions.OutOfMemoryError]
    assert list(filter(None, writes)) == [4]


def test_an_outage_half_way_keeps_the_replies_before_it_and_gives_the_later_ones_to_nobody(worker):
    assert worker.together(a="", b="BUSY now", c="") == ["a", redis.ConnectionError, redis.ConnectionError]
    assert worker.ask("next") == "next"
    assert worker.runs() == {"a": 1, "b": 1, "c": 1, "next": 1}


def test_a_failover_half_way_repeats_only_what_was_refused(worker):
    assert worker.together(a="", b="READONLY replica") == ["a", "b"]
    assert worker.runs() == {"a": 1, "b": 2}


def test_when_the_sender_is_interrupted_the_others_hear_of_an_outage_and_trips_go_on(worker, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("fleet.store.trips._Trip._ask", interrupted)
        assert worker.together(a="", b="") == [KeyboardInterrupt, redis.ConnectionError]
    assert worker.ask("next") == "next"


def test_a_scripts_error_keeps_nothing_of_its_caller_alive(worker):
    def step():
        conversation = {"a set can be referred to weakly"}
        assert worker.ask("a", "ERR wrong") is redis.ResponseError
        return weakref.ref(conversation)

    gc.disable()
    try:
        assert step()() is None
    finally:
        gc.enable()


def test_a_word_that_cannot_be_sent_never_joins_a_trip_and_half_a_character_is_replaced(worker):
    with worker.trips._turn:
        assert worker.ask(None) is redis.DataError
    assert worker.together(**{"a": "", "caf\udce9": ""}) == ["a", "caf?"]


def test_half_a_character_is_replaced_too_when_redis_has_yet_to_learn_the_script(worker):
    assert worker.client.eval("return ARGV[1]", 0, "caf\udce9") == b"caf?"


def test_a_trip_that_hangs_holds_up_no_later_one(worker, monkeypatch):
    monkeypatch.setattr("fleet.store.trips._PATIENCE_SECONDS", 0.01)
    with worker.trips._turn:
        assert [worker.ask("a"), worker.ask("b")] == ["a", "b"]


def test_a_long_script_goes_alone(worker):
    with worker.trips._turn:
        assert worker.ask("x" * 100_000) == "x" * 100_000


def test_many_threads_never_get_each_others_replies(worker):
    names = [f"n{number}" for number in range(2000)]
    with ThreadPoolExecutor(50) as threads:
        assert list(threads.map(worker.ask, names)) == names
    assert worker.runs() == dict.fromkeys(names, 1)
