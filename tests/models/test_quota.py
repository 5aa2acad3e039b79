import asyncio
import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from fleet.models.apis import transport
from fleet.models.errors import Refused
from fleet.models.quota.fair_lock import FairLock
from fleet.models.quota.windows import quota_key
from fleet.settings import Role
from fleet.testing.endpoint import Http
from fleet.threads import sockets
from tests.models.rig import counted, error, held_until
from tests.models.test_budget import Waits
from tests.models.test_transport import dribble
from tests.support.waiting import wait_until


class Process:
    def __init__(self, process, redis_url):
        self.process, self.redis_url = process, redis_url

    def call(self, model, calls, run_id="run", **order):
        settings = model.settings.model_dump(mode="json", include={"base_url", "model", "limits"})
        settings |= {"api_key": "none", "redis_url": self.redis_url, "prefix": model.keys.prefix}
        print(json.dumps({"settings": settings, "calls": calls, "run_id": run_id, **order}), file=self.process.stdin)
        self.process.stdin.flush()
        return self

    def interrupt(self):
        print(file=self.process.stdin, flush=True)
        return self

    def results(self):
        return json.loads(self.process.stdout.readline())


@pytest.fixture(scope="module")
def processes(redis_server):
    command = [sys.executable, "-m", "tests.models.caller"]
    with ExitStack() as stack:
        started = []
        for _ in range(2):
            process = stack.enter_context(
                subprocess.Popen(command, stdin=-1, stdout=-1, text=True, cwd=Path(__file__).parents[2])
            )
            stack.callback(process.kill)
            started.append(Process(process, redis_server.url))
        yield started


def shortest_span(calls, count):
    """The least time in which `count` requests arrived."""
    times = sorted(call.arrived for call in calls)
    return min(last - first for first, last in zip(times, times[count - 1 :], strict=False))


@pytest.mark.slow
def test_two_cold_processes_never_pass_the_rate_retries_included(rig, processes):
    model = rig("done", "done", error(429, "wait", {"retry-after": "0"}), "done", limits={"requests_per_second": 5})
    assert [p.results() for p in [p.call(model, 8) for p in processes]] == [{"done": 8}] * 2
    assert len(model.calls) == 17
    assert shortest_span(model.calls, 6) > 1


@pytest.mark.parametrize("call", [lambda model: model.ask(), lambda model: model.gateway.embed(["a"], model="e")])
def test_a_call_takes_no_quota_until_its_sdk_is_loaded(rig, monkeypatch, call):
    """A place that is not used soon lapses, so calls that took theirs during a slow import would all leave at once."""
    reply = {"choices": [{"message": {"content": "done"}, "finish_reason": "stop"}], "data": [{"embedding": [1]}]}
    model, held, load = rig(Http(body=reply), limits={"requests_per_second": 5}), [], transport._Client

    def quota_keys():
        return model.redis.keys(f"{quota_key(model.keys, 'default')}*")

    monkeypatch.setattr(transport, "_Client", lambda *arguments: held.append(quota_keys()) or load(*arguments))
    call(model)
    assert held == [[]] and quota_keys()


def test_a_large_run_in_another_process_does_not_starve_a_small_one(rig, processes):
    model = rig("done", limits={"requests_per_second": 20})
    model.gateway.warm()
    large = processes[0].call(model, 400, until_told=True)
    wait_until(lambda: len(model.calls) >= 20)
    queued_at = len(model.calls)
    for call in [model.start(run_id="other") for _ in range(3)]:
        call.result(30)
    assert large.interrupt().results()["interrupted"] > 200
    assert max(n for n, call in enumerate(model.calls) if call.run_id == "other") < queued_at + 45
    assert model.reservations == 0
    assert not model.redis.exists(f"{quota_key(model.keys, 'default')}:waiters")


def test_two_hundred_calls_are_in_flight_at_once(rig, processes):
    together = threading.Barrier(200, timeout=60)
    model = rig(lambda call: "done" if together.wait() >= 0 else "")
    assert processes[1].call(model, 200).results() == {"done": 200}
    assert model.usage.total.requests == 200


def test_the_deadline_holds_against_a_reply_that_trickles(rig, processes):
    model = rig(lambda call: Http(body=dribble(b" ")), limits={"model_timeout": 0.3})
    assert processes[1].call(model, 3).results() == {"TimedOut": 3}


def test_turns_go_round_scopes_then_runs_then_roles():
    line, order, threads = FairLock(), [], []

    def wait(path):
        with line.turn(path):
            order.append(path)

    with line.turn():
        for path in ["a1x", "a1x", "a1x", "a1y", "a2x", "b3x", "b3x"]:
            threads.append(threading.Thread(target=wait, args=(path,)))
            threads[-1].start()
            wait_until(lambda: repr(line._waiting).count("Event") == len(threads))
    for thread in threads:
        thread.join()
    assert order == ["a1x", "b3x", "a2x", "b3x", "a1y", "a1x", "a1x"]


def test_a_slow_connection_does_not_bunch_its_request_with_the_next(rig, monkeypatch):
    connect, slowed = sockets.Backend.connect_tcp, []

    async def slowly(*arguments, **named):
        slowed.append(await asyncio.sleep(0.5))
        return await connect(*arguments, **named)

    monkeypatch.setattr(sockets.Backend, "connect_tcp", slowly)
    model = rig("done", limits={"requests_per_second": 1})
    model.ask()
    model.ask()
    assert slowed and shortest_span(model.calls, 2) > 1


def test_the_lowest_live_quota_holds_and_may_be_a_fraction(rig):
    model = rig("done")
    model.gateway.warm()
    for rate in (0.8, 50):
        model.another_worker(requests_per_second=rate).announce()
    model.ask()
    model.ask()
    assert shortest_span(model.calls, 2) > 1.25


def test_a_dead_workers_quota_is_forgotten(rig):
    model = rig("done")
    model.gateway.warm()
    model.another_worker(tokens_per_minute=10).announce()
    with pytest.raises(Refused, match="whole quota of tokens_per_minute = 10"):
        model.ask()
    model.redis.hset(f"{quota_key(model.keys, 'default')}:state", "tokens=10", time.time() - 1)
    assert model.ask().text == "done"


def test_tokens_are_held_in_full_until_settled_and_then_for_a_minute(rig):
    release, role = threading.Event(), Role("writer", max_output_tokens=500)
    model = rig(held_until(release, counted(10, 10)), counted(50, 450), limits={"tokens_per_minute": 1000})
    model.start(role=role)
    wait_until(lambda: model.calls)
    for sent, free in ((1, release.set), (2, lambda: age_the_window(model))):
        waits = Waits()
        call = model.start(role=role, waiting=waits)
        assert waits.entered.wait(30)
        assert len(model.calls) == sent
        free()
        call.result(30)


def age_the_window(model):
    key = f"{quota_key(model.keys, 'default')}:tokens"
    for member, leaves in model.redis.zrange(key, 0, -1, withscores=True):
        assert 30 < leaves - time.time() < 61
        model.redis.zincrby(key, -61, member)


def test_a_429_pauses_every_worker_and_they_come_back_gradually(rig):
    model = rig(error(429, "wait", {"retry-after-ms": "500"}), "done", endpoints={"spare": {"model": "m"}})
    waits = Waits()
    first = model.start(waiting=waits)
    wait_until(lambda: model.calls and not model.reservations)
    other, spare = model.another_worker(), Waits()
    model.ask(role=Role("writer", endpoint="spare"), waiting=spare)
    for call in [first, *(model.start(gateway=other, waiting=waits) for _ in range(4))]:
        call.result(30)
    refused, *later = [call for call in model.calls if call.body["model"] == "scripted"]
    assert waits.entered.is_set() and not spare.entered.is_set()
    assert later[0].started - refused.started >= 0.5
    assert later[-1].started - refused.started > 1.2


def test_unbroken_429s_fail_every_waiting_call(rig):
    model = rig(error(429, "wait", {"retry-after-ms": "100"}), endpoints={"default": {"give_up_after": 0.5}})
    for call in [model.start() for _ in range(12)]:
        with pytest.raises(Refused, match="429"):
            call.result(30)
    assert len(model.calls) < 24


def test_a_wait_longer_than_we_would_give_goes_to_the_fallback(rig):
    model = rig(error(429, "daily limit", {"retry-after": "86400"}), "done")
    assert model.ask(role=Role("writer", fallback=["spare"])).model == "spare"


def test_the_quotas_keys_expire_and_name_no_run(rig):
    model = rig("done", limits={"requests_per_second": 5, "tokens_per_minute": 9000})
    model.ask(run_id="other")
    names = model.redis.keys(f"{quota_key(model.keys, 'default')}:*")
    assert len(names) == 5
    assert all(model.redis.ttl(name) > 0 and b"other" not in model.redis.dump(name) for name in names)
