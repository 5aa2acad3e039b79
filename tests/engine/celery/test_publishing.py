"""A broker that fails while messages and their events are being sent."""

from contextlib import closing

import pytest
import redis
from celery.signals import after_task_publish
from kombu.exceptions import OperationalError
from kombu.transport.redis import Channel

from fleet import Fleet
from fleet.engine.celery import canvas
from tests.support.servers import RedisServer

GROUP = [{"run_id": "run", "step": step, "role": "writer"} for step in "abc"]
QUEUE = "app:broker:fleet.writer"


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def app(server):
    with closing(Fleet(settings={"redis_url": server.url, "prefix": "app"})) as fleet:
        yield fleet.celery


def test_a_sender_does_not_wait_out_an_outage_that_starts_between_a_message_and_its_event(app, server):
    def kill(**_):
        server.kill()

    after_task_publish.connect(kill)
    try:
        with pytest.raises(OperationalError):
            canvas.send_steps(app, GROUP)
    finally:
        after_task_publish.disconnect(kill)
    server.start()
    before = server.client.llen(QUEUE)
    canvas.send_steps(app, GROUP)
    assert server.client.llen(QUEUE) == before + 3


@pytest.fixture
def break_once(monkeypatch):
    def reset(*_, **__):
        monkeypatch.undo()
        raise redis.ConnectionError("reset")

    return lambda method: monkeypatch.setattr(Channel, method, reset)


def published(server):
    return server.client.info("commandstats").get("cmdstat_publish", {}).get("calls", 0)


@pytest.mark.parametrize("method", ["_queue_bind", "_put", "_put_fanout"], ids=["declaring", "message", "event"])
def test_a_connection_that_breaks_once_loses_no_message_and_no_event(app, server, break_once, method):
    break_once(method)
    canvas.send_steps(app, GROUP)
    assert (server.client.llen(QUEUE), published(server)) == (3, 3)


def test_a_heartbeat_renews_its_broken_connection(app, server, break_once):
    with app.connection_for_write() as connection:
        break_once("_put_fanout")
        app.events.Dispatcher(connection).send("worker-heartbeat", retry=True)
    assert published(server) == 1
