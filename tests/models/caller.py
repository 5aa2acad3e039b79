"""A gevent process that makes calls, all at once, when a line arrives on its input. It prints how they ended."""

from gevent import monkey

monkey.patch_all()

import json  # noqa: E402
import sys  # noqa: E402
from collections import Counter  # noqa: E402

import gevent  # noqa: E402

from fleet.models.errors import ModelError  # noqa: E402
from fleet.models.exchange import Caller, Request  # noqa: E402
from fleet.models.gateway import Gateway  # noqa: E402
from fleet.settings import Role, Settings  # noqa: E402
from fleet.store.connection import connect  # noqa: E402
from fleet.store.keys import Keys  # noqa: E402


def call(gateway, order):
    request = Request(role=Role("writer"), purpose="work", messages=[{"role": "user", "content": "Hello"}])
    try:
        with gevent.Timeout(order.get("interrupt_after")):
            return gateway.complete(request, Caller(run_id=order["run_id"])).text
    except (ModelError, gevent.Timeout) as error:
        return type(error).__name__


for line in sys.stdin:
    order = json.loads(line)
    settings = Settings.model_validate(order["settings"])
    gateway = Gateway(settings, connect(settings.redis_url, connections=8), Keys(settings.prefix))
    calls = gevent.joinall([gevent.spawn(call, gateway, order) for _ in range(order["calls"])])
    print(json.dumps(Counter(str(call.get()) for call in calls)), flush=True)
