import asyncio
import itertools
import socket
import ssl
import threading
import time
from contextlib import suppress

import pytest
import trustme

from fleet.models.errors import BadReply, Refused, TryLater
from fleet.settings import Role
from fleet.testing.endpoint import Http, ScriptedEndpoint
from tests.models.rig import delta, error, events
from tests.support.servers import free_port
from tests.support.waiting import wait_until


def dribble(piece):
    while True:
        time.sleep(0.02)
        yield piece


@pytest.mark.parametrize(("status", "piece"), [(200, b"\n"), (200, b": keep-alive\n\n"), (500, b" ")])
def test_the_deadline_holds_against_a_dribbled_body(rig, status, piece):
    model = rig(Http(status, dribble(piece)), limits={"model_timeout": 0.3})
    with pytest.raises(TryLater, match="timed out"):
        model.ask()


def test_the_deadline_holds_against_dribbled_headers(rig):
    def serve():
        with server.accept()[0] as connection, suppress(OSError):
            for piece in itertools.chain([b"HTTP/1.1 200 OK\r\nX-Slow: "], dribble(b"a")):
                connection.sendall(piece)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        model = rig(base_url=f"http://127.0.0.1:{server.getsockname()[1]}/v1", limits={"model_timeout": 0.3})
        with pytest.raises(TryLater, match="timed out"):
            model.ask()


def test_a_serving_role_is_also_bound_by_its_own_time_limit(rig):
    with pytest.raises(TryLater, match=r"0\.2 s"):
        rig(Http(body=dribble(b" "))).ask(role=Role("planner", soft_time_limit=0.2))


def test_a_slow_redis_does_not_use_up_the_deadline(rig, monkeypatch):
    deadlines, timeout = [], asyncio.timeout
    monkeypatch.setattr(asyncio, "timeout", lambda seconds: deadlines.append(timeout(seconds)) or deadlines[-1])

    def until_the_clock_has_stopped(_):
        wait_until(lambda: "finished" in repr(deadlines[0]))

    monkeypatch.setattr("fleet.models.quota.admission.Admission.sent", until_the_clock_has_stopped)
    assert rig("done", limits={"model_timeout": 60}).ask().text == "done"


def test_a_finished_stream_that_stays_open_is_whole(rig):
    start = events(delta("stop", content="done"), b"data: [DONE]\n\n").body
    assert rig(Http(body=itertools.chain(start, dribble(b"\n"))), stream=True).ask().text == "done"


@pytest.mark.parametrize(("status", "start"), [(200, b"{"), (200, b"data: "), (500, b"{")])
def test_an_endless_reply_is_not_read_to_its_end(rig, status, start):
    with pytest.raises(BadReply, match="too long"):
        rig(Http(status, itertools.chain([start], itertools.repeat(b"a" * 2**20)))).ask()


def test_a_request_that_never_left_is_not_counted(rig):
    model = rig(base_url=f"http://127.0.0.1:{free_port()}/v1")
    with pytest.raises(TryLater, match=r"connection failed.*Check its base URL"):
        model.ask()
    assert (model.usage.total.requests, model.reservations) == (0, 0)


@pytest.mark.parametrize("stream", [False, True])
def test_one_connection_serves_call_after_call(rig, stream, monkeypatch):
    monkeypatch.setattr("fleet.models.apis.wire.KEEP_ALIVE_SECONDS", 60)
    monkeypatch.setattr("fleet.models.apis.transport.CLOSING_SECONDS", 60)
    handlers = set()  # the endpoint has a thread for each connection

    def script(call):
        handlers.add(threading.current_thread())
        return error(400, "temperature is unsupported") if "temperature" in call.body else "done"

    model = rig(script, stream=stream)
    for _ in range(3):
        model.ask(role=Role("writer", temperature=1))
    assert (len(model.calls), len(handlers)) == (4, 1)


def test_the_environments_proxy_is_used(rig, monkeypatch):
    proxy, url = rig("done"), f"http://127.0.0.1:{free_port()}/v1"
    monkeypatch.setenv("http_proxy", proxy.endpoint.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    rig(base_url=url).ask()
    assert proxy.calls[0].path == f"{url}/chat/completions"


def test_tls_is_verified(rig, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    endpoint = ScriptedEndpoint(lambda call: "done")
    endpoint._server.socket = context.wrap_socket(endpoint._server.socket, server_side=True)
    with endpoint:
        url = endpoint.url.replace("http:", "https:")
        with pytest.raises(Refused, match="SSL_CERT_FILE"):
            rig(base_url=url).ask()
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert rig(base_url=url).ask().text == "done"


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
def test_a_socks_proxy_is_used(rig, monkeypatch, scheme):
    def serve():
        with server.accept()[0] as connection:
            connection.recv(3)
            connection.sendall(b"\x05\x00")
            asked.append(connection.recv(10))
            connection.sendall(b"\x05\x00\x00\x01" + bytes(6))
            with suppress(OSError):
                model.endpoint._server.finish_request(connection, ("127.0.0.1", 0))

    port, asked = free_port(), []
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(
            "urllib.request.getproxies", lambda: {"all": f"{scheme}://127.0.0.1:{server.getsockname()[1]}"}
        )
        monkeypatch.setenv("no_proxy", "")
        model = rig("done", base_url=f"http://127.0.0.1:{port}/v1")
        threading.Thread(target=serve, daemon=True).start()
        assert model.ask().text == "done" and asked[0].endswith(port.to_bytes(2))
