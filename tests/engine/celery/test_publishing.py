"""A broker that fails while a group of messages is being sent."""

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


def test_a_connection_that_breaks_while_a_queue_is_declared_loses_no_message(app, server, monkeypatch):
    def break_once(*_):
        monkeypatch.undo()
        raise redis.ConnectionError("reset")

    monkeypatch.setattr(Channel, "_queue_bind", break_once)
    canvas.send_steps(app, GROUP)
    assert server.client.llen(QUEUE) == 3
