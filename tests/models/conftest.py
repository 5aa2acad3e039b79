import asyncio
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from fleet.models.apis import transport
from tests.models.rig import Rig


@pytest.fixture
def rig(redis_client, keys):
    """Makes a gateway with a real Redis, in front of a scripted endpoint."""
    with ExitStack() as stack:
        yield lambda *answers, redis=redis_client, **settings: stack.enter_context(Rig(redis, keys, answers, settings))


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the gateway's clock on, so that a test can pass a limit which no stall of the machine reaches."""
    skipped = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped))
    for module in ("outages", "route", "quota.admission"):
        monkeypatch.setattr(f"fleet.models.{module}.time", clock)
    return skipped.append


@pytest.fixture
def no_deadline_until(monkeypatch):
    """Keeps a short model_timeout from striking before the exchange has got as far as the test needs."""
    strike = asyncio.Timeout._on_timeout

    def hold(is_far_enough):
        def strike_or_wait(timeout):
            flight = transport.current_flight.get(None)
            if flight is None or is_far_enough(flight):
                strike(timeout)
            else:
                timeout.reschedule(asyncio.get_running_loop().time() + 0.05)

        monkeypatch.setattr(asyncio.Timeout, "_on_timeout", strike_or_wait)

    return hold
