"""The gateway's CPU for each call against the plain SDK's, and the rate that two processes reach under a quota.

Run it as `python -m benchmarks.model_calls`. The endpoint is scripted, and Redis is real.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

from fleet.models.exchange import Caller, Request
from fleet.models.gateway import Gateway
from fleet.settings import Role, Settings
from fleet.store.connection import connect
from fleet.store.keys import Keys
from fleet.testing.endpoint import ScriptedEndpoint
from fleet.threads import loops
from fleet.threads.pool import at_once
from tests.support.servers import RedisServer

MESSAGES = [{"role": "system", "content": "Be brief. " * 50}, {"role": "user", "content": "Say done. " * 100}]
ROUNDS = 3


def client(kind, url, redis_url, in_flight, count, rate):
    """Prints the CPU milliseconds of one call."""
    if kind == "async":
        import openai

        completions = openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0).chat.completions

        def call(_):
            loops.run(completions.create(model="scripted", messages=MESSAGES, max_tokens=4096), "models")
    elif kind == "sdk":
        import openai

        completions = openai.OpenAI(base_url=url, api_key="none", max_retries=0).chat.completions

        def call(_):
            completions.create(model="scripted", messages=MESSAGES, max_tokens=4096)
    else:
        settings = Settings(base_url=url, api_key="none", model="scripted", limits={"requests_per_second": rate})
        redis, keys = connect(redis_url, connections=16), Keys(f"rate{rate}")
        redis.hset(keys.run("run", "record"), "format", 1)
        gateway = Gateway(settings, redis, keys)
        request = Request(role=Role("writer"), purpose="work", messages=MESSAGES)

        def call(number):
            gateway.complete(request, Caller(run_id="run", task_id=str(number)))

    if not rate:
        call(0)
    started = time.process_time()
    at_once([partial(call, number) for number in range(count)], most=in_flight)
    print((time.process_time() - started) / count * 1000)


def start(*arguments):
    command = [sys.executable, "-m", "benchmarks.model_calls", "client", json.dumps(arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def compare_cpu(redis_url, in_flight, count, latency):
    costs = {"sdk": [], "async": [], "fleet": []}
    with ScriptedEndpoint(lambda _: time.sleep(latency) or "done") as endpoint:
        for _ in range(ROUNDS):
            for kind, found in costs.items():
                found.append(float(start(kind, endpoint.url, redis_url, in_flight, count, 0).communicate()[0]))
    sdk, on_a_loop, fleet = map(statistics.median, costs.values())
    print(f"{in_flight} in flight, ms a call: SDK {sdk:.2f}, its async client {on_a_loop:.2f}, Fleet {fleet:.2f}")


def measure_rate(redis_url, rate, seconds=20):
    with ScriptedEndpoint(lambda _: time.sleep(0.3) or "done") as endpoint:
        for process in [start("fleet", endpoint.url, redis_url, 200, rate * seconds // 2, rate) for _ in range(2)]:
            process.communicate()
    times = sorted(call.started for call in endpoint.calls)
    busiest = max(sum(first <= other <= first + 1 for other in times) for first in times)
    # The first window's requests leave at once, and would flatter the average.
    average = (len(times) - rate) / (times[-1] - times[rate - 1])
    print(f"quota {rate}/s, two processes: at most {busiest} in one second, {average:.2f}/s on average")


if __name__ == "__main__":
    if sys.argv[1:2] == ["client"]:
        client(*json.loads(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as server:
            compare_cpu(server.url, in_flight=1, count=500, latency=0)
            compare_cpu(server.url, in_flight=200, count=1000, latency=0.5)
            for rate in (5, 50):
                measure_rate(server.url, rate)
