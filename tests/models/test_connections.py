"""What servers, proxies and host programs do to a model's connection."""

import asyncio
import gzip
import json
import select
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import pytest
import trustme

from fleet.models.apis import CHAT, wire
from fleet.models.apis.transport import Transport
from fleet.models.endpoints import Provider
from fleet.models.errors import BadReply, Refused, TryLater
from fleet.settings.models import Endpoint
from fleet.testing.endpoint import Http, ScriptedEndpoint
from fleet.threads import loops, pool, sockets
from fleet.threads.interrupts import Interrupter, Revoked
from tests.models.rig import delta, events
from tests.support.waiting import wait_until

UPLOAD = 50_000_000  # more than the sockets hold
REPLY = json.dumps({"choices": [{"message": {"content": "done"}, "finish_reason": "stop"}]}).encode()


@pytest.fixture
def listen():
    """Gives the port of a server that passes each connection to a function."""

    def serve(server, handle):
        with suppress(OSError):
            while True:
                with server.accept()[0] as connection:
                    handle(connection)

    def start(handle):
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=serve, args=(server, handle), daemon=True).start()
        return server.getsockname()[1]

    with ExitStack() as stack:
        yield start


def answering(data):
    def handle(connection):
        request = b""
        while not request.endswith(b"}") and (part := connection.recv(65536)):
            request += part
        connection.sendall(data)

    return handle


@pytest.fixture
def server_tls(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@pytest.fixture
def secure_url(server_tls):
    endpoint = ScriptedEndpoint(lambda call: "long " * 100_000 + "end")
    endpoint._server.socket = server_tls.wrap_socket(endpoint._server.socket, server_side=True)
    with endpoint:
        yield endpoint.url.replace("http:", "https:")


@pytest.fixture
def use_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    return lambda address: monkeypatch.setattr("urllib.request.getproxies", lambda: {"all": address})


def test_a_whole_stream_counts_though_its_connection_then_breaks(rig, listen):
    body = b"".join(events(delta("stop", content="done"), b"data: [DONE]\n\n").body)
    port = listen(answering(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n" % (len(body), body)))
    model = rig(base_url=f"http://127.0.0.1:{port}/v1", stream=True)
    assert [model.ask().text for _ in range(20)] == ["done"] * 20


@pytest.mark.parametrize(
    "data",
    [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\nX-Half", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"],
    ids=["nothing", "not http", "half a header", "half a body"],
)
def test_a_broken_answer_is_tried_later_and_does_not_show_the_address(rig, listen, data):
    with pytest.raises(TryLater, match="connection failed") as caught:
        rig(base_url=f"http://127.0.0.1:{listen(answering(data))}/v1?code=hidden").ask()
    assert "hidden" not in str(caught.value) and "\n" not in str(caught.value)


def test_a_packed_refusal_is_read(rig):
    with pytest.raises(Refused, match="no such model"):
        rig(Http(400, body=gzip.compress(b"no such model"), headers={"Content-Encoding": "gzip"})).ask()


@pytest.mark.parametrize(("status", "layers", "size"), [(200, 2, 10), (400, 1, 20_000_000)])
def test_a_body_that_could_keep_the_loop_unpacking_is_refused(rig, status, layers, size):
    body = REPLY + b" " * size
    for _ in range(layers):
        body = gzip.compress(body, 1)
    with pytest.raises(BadReply, match="too long"):
        rig(Http(status, body=body, headers={"Content-Encoding": ", ".join(["gzip"] * layers)})).ask()


def test_a_long_header_and_a_packed_body_are_read(rig):
    headers = {"Content-Encoding": "gzip", "Content-Security-Policy": "a" * 20_000}
    assert rig(Http(body=gzip.compress(REPLY), headers=headers)).ask().text == "done"


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_tls_goes_through_a_proxy_with_a_password(rig, listen, secure_url, use_proxy, scheme):
    port, heard = int(secure_url.split(":")[2].removesuffix("/v1")), []
    answers = [b"HTTP/1.1 200 OK\r\n\r\n"] if scheme == "http" else [b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6)]

    def tunnel(near):
        for answer in answers:
            heard.append(near.recv(4096))
            near.sendall(answer)
        with socket.create_connection(("127.0.0.1", port)) as far:
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if ready is near else near).sendall(data)

    use_proxy(f"{scheme}://me:p%40ss@127.0.0.1:{listen(tunnel)}")
    assert rig(base_url=secure_url).ask().text.endswith("end")
    assert (b"Basic bWU6cEBzcw==" if scheme == "http" else b"p@ss") in b"".join(heard)


@pytest.mark.parametrize(
    ("scheme", "answer", "said"),
    [
        ("http", b"HTTP/1.1 407 Who\r\n\r\n", "407"),
        ("socks5", b"\5\xff", "PASSWORD"),
        ("socks5", b"", "Malformed"),
    ],
)
def test_a_proxys_refusal_does_not_show_its_password(rig, listen, secure_url, use_proxy, scheme, answer, said):
    use_proxy(f"{scheme}://me:hidden@127.0.0.1:{listen(lambda near: near.recv(4096) and near.sendall(answer))}")
    with pytest.raises(TryLater, match=f"connection failed: .*{said}") as caught:
        rig(base_url=secure_url).ask()
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize("address", ["ftp://127.0.0.1:1", "http://", "http://127.0.0.1:port"])
def test_a_proxy_that_cannot_be_used_is_named(rig, use_proxy, address):
    use_proxy(address)
    with pytest.raises(Refused, match="proxy must be"):
        rig("done").ask()


@pytest.mark.parametrize(
    "data",
    [
        b"Content-Length: %d\r\nContent-Length: %d\r\n\r\n%b" % (len(REPLY), len(REPLY), REPLY),
        b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(REPLY), REPLY),
        b"Content-Length: %d\r\n\r\n%bmore" % (len(REPLY), REPLY),
    ],
    ids=["two lengths", "a length and chunks", "stray bytes"],
)
def test_a_whole_reply_counts_though_it_is_framed_sloppily(rig, listen, data):
    port = listen(answering(b"HTTP/1.1 200 OK\r\n" + data))
    assert rig(base_url=f"http://127.0.0.1:{port}/v1").ask().text == "done"


def post(port, content, scheme):
    provider = Provider("p", Endpoint(base_url=f"{scheme}://127.0.0.1:{port}/v1"), None, None, {})
    return Transport(provider, None).post(CHAT, content, {}, seconds=60)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_refusal_that_cuts_a_long_upload_short_is_read(listen, server_tls, scheme):
    def refuse(connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with server_tls.wrap_socket(connection, server_side=True) if scheme == "https" else connection as near:
            near.recv(100)
            near.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    assert post(listen(refuse), bytes(UPLOAD), scheme).status == 413


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_interrupt_ends_an_upload_and_hangs_up(listen, server_tls, scheme):
    step, given_up, received = Interrupter(), threading.Event(), []

    def stall(connection):
        with server_tls.wrap_socket(connection, server_side=True) if scheme == "https" else connection as near:
            size = len(near.recv(65536))
            step.revoked = True
            step.poke()
            given_up.wait(60)
            while part := near.recv(2**20):
                size += len(part)
            received.append(size)

    with pytest.raises(Revoked), step.armed():
        post(listen(stall), bytes(UPLOAD), scheme)
    for _ in range(3):  # The cancel has been carried out once the loop has come round.
        loops.run(asyncio.sleep(0), "models")
    given_up.set()
    assert wait_until(lambda: received)[0] < UPLOAD


@pytest.mark.skipif(not hasattr(socket, "TCP_CORK"), reason="needs Linux")
def test_a_tls_connection_that_was_closed_along_with_its_reply_is_not_used_again(rig, listen, server_tls):
    def answer_once(connection):
        with server_tls.wrap_socket(connection, server_side=True) as near, suppress(OSError):
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            answering(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(REPLY), REPLY))(near)
            near.unwrap()

    model = rig(base_url=f"https://127.0.0.1:{listen(answer_once)}/v1")
    assert [model.ask().text for _ in range(2)] == ["done"] * 2


def test_one_tls_connection_serves_call_after_call(rig, secure_url, monkeypatch):
    made, connect = [], socket.create_connection
    monkeypatch.setattr(wire, "KEEP_ALIVE_SECONDS", 60)
    monkeypatch.setattr(socket, "create_connection", lambda *given: made.append(given) or connect(*given))
    model = rig(base_url=secure_url)
    assert [model.ask().text[-3:] for _ in range(3)] == ["end"] * 3 and len(made) == 1


def test_a_server_that_hangs_up_on_tls_is_tried_later(listen):
    with pytest.raises(TryLater, match="hung up during the TLS handshake"):
        post(listen(lambda connection: connection.recv(65536)), b"{}", "https")


@pytest.mark.timeout(30)
def test_a_handshake_that_is_never_answered_has_the_limit_of_connecting(monkeypatch):
    monkeypatch.setattr(wire, "CONNECT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(TryLater, match="connection timed out"):
        post(silent.getsockname()[1], b"{}", "https")


def test_a_server_that_never_pauses_does_not_keep_the_loop():
    async def read_while_others_run():
        near, far = socket.socketpair()
        with near, far:
            near.setblocking(False)
            far.sendall(b"ready")
            asyncio.get_running_loop().call_soon(others.append, "ran")
            return await sockets._Socket(near).receive(), list(others)

    others = []
    assert loops.run(read_while_others_run(), "models") == (b"ready", ["ran"])


def test_hanging_up_reaches_the_server_though_a_fork_has_the_socket_too():
    near, far = socket.socketpair()
    with near.dup(), far:
        loops.run(sockets._Socket(near).aclose(), "models")
        assert far.recv(1, socket.MSG_DONTWAIT) == b""


def test_a_connection_that_fails_after_its_call_has_ended_is_no_error(monkeypatch, caplog):
    given_up, tries = threading.Event(), []
    monkeypatch.setattr(sockets, "start", lambda connect: tries.append(pool.start(connect)) or tries[-1])
    monkeypatch.setattr(socket, "create_connection", lambda *_: given_up.wait(60) and int("refused"))

    async def give_up():
        with suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                await sockets.Backend().connect_tcp("127.0.0.1", 1)

    loops.run(give_up(), "models")
    given_up.set()
    assert isinstance(tries[0].exception(60), ValueError) and not caplog.records


@pytest.mark.parametrize("why", ["age", "close"])
def test_an_idle_connection_is_closed(rig, monkeypatch, why):
    made, connect = [], socket.create_connection
    monkeypatch.setattr(wire, "KEEP_ALIVE_SECONDS", 0 if why == "age" else 60)
    monkeypatch.setattr(socket, "create_connection", lambda *given: made.append(connect(*given)) or made[-1])
    model = rig("done")
    model.ask()
    assert made[0].fileno() != -1
    (model.ask if why == "age" else model.gateway.close)()
    wait_until(lambda: made[0].fileno() == -1)


def test_closing_the_gateway_does_not_cost_a_call_its_reply(rig):
    model = rig(lambda _: model.gateway.close() or "done")
    assert model.ask().text == "done"


def test_a_request_that_was_given_up_as_unsent_does_not_leave(rig, monkeypatch):
    """The step is interrupted, and settles, just as the loop is about to write."""
    model, step, settled, announce, written = rig("done"), Interrupter(), threading.Event(), wire._announced, []

    async def late(*arguments):
        step.revoked = True
        step.poke()
        settled.wait(60)
        try:
            async for part in announce(*arguments):
                written.append(part)
                yield part
        finally:
            written.append("ended")

    monkeypatch.setattr(wire, "_announced", late)
    with pytest.raises(Revoked), step.armed():
        model.ask()
    settled.set()
    wait_until(lambda: written)
    assert (written, model.usage.total.requests, model.calls) == (["ended"], 0, [])


PROGRAM = """
import sys
from fleet.models.exchange import Caller, Request
from fleet.models.gateway import Gateway
from fleet.settings import Role, Settings
from fleet.store.connection import connect
from fleet.store.keys import Keys

def gateway(url=sys.argv[1], **settings):
    settings = Settings(base_url=url, api_key="none", model="scripted", **settings)
    return Gateway(settings, connect(sys.argv[2], connections=2), Keys(sys.argv[3]))

def ask(gateway):
    request = Request(role=Role("writer"), purpose="work", messages=[{"role": "user", "content": "Say done."}])
    return gateway.complete(request, Caller(run_id="")).text
"""
HOSTS = {
    "ends without closing": "kept = gateway(); print(ask(kept))",
    "drops its gateway": "import gc; text = ask(gateway()); gc.collect(); print(text)",
    "asks after its main thread has ended": """
import threading
kept = gateway(sys.argv[1].replace("127.0.0.1", "localhost"))
kept.warm()
threading.Thread(target=lambda: threading.main_thread().join() or print(ask(kept))).start()
""",
    "forks": """
import os, warnings
warnings.filterwarnings("ignore", ".*is multi-threaded")
kept = gateway()
ask(kept)
if not os.fork():
    sys.exit(ask(kept) != "done")
assert os.wait()[1] == 0
print(ask(kept))
""",
    "has a name lookup that hangs": """
import contextlib, socket, threading
from fleet.models.errors import TryLater
find, hung = socket.getaddrinfo, threading.Event()
def hang_once(host, port, *rest):
    if f":{port}/" in sys.argv[1] and not hung.is_set():
        hung.set()
        threading.Event().wait()
    return find(host, port, *rest)
socket.getaddrinfo = hang_once
while not hung.is_set():
    with contextlib.suppress(TryLater):
        ask(gateway(limits={"model_timeout": 0.2}))
print(ask(gateway()))
""",
    "could not start a thread at first": """
import contextlib, threading, warnings
from unittest import mock
warnings.filterwarnings("ignore", "coroutine .* was never awaited")
kept = gateway()
with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError), contextlib.suppress(RuntimeError):
    sys.exit(ask(kept))
print(ask(kept))
""",
    "forks while its threads change cores": """
import os, signal
from fleet.threads import cores
with cores._lock():
    if not os.fork():
        signal.alarm(60)
        print(ask(gateway()), flush=True)
        os._exit(0)
os.wait()
""",
    "forks under gevent": """
import asyncio, os, gevent
from fleet.threads import loops
kept, ran_in = gateway(), []
async def tick():
    while True:
        ran_in.append(os.getpid())
        await asyncio.sleep(0.01)
loops.start(tick(), "models")
ask(kept)
if not os.fork():
    gevent.sleep(0.2)  # its parent's loop would tick meanwhile, and take the parent's wake-ups
    os._exit(ran_in.count(os.getpid()) > 1)  # one may have been due already
assert os.wait()[1] == 0
print(ask(kept))
""",
    "first asks from gevent's pool of threads": """
import gevent
gevent.get_hub().threadpool.apply(lambda: ask(gateway()))
print(ask(gateway()))
""",
    "is patched for gevent": """
import asyncio, gevent
from django.utils.asyncio import async_unsafe
from fleet.threads import loops
kept, query = gateway(sys.argv[1].replace("127.0.0.1", "localhost")), async_unsafe(lambda: None)
calls = [gevent.spawn(ask, kept) for _ in range(3)]
while not all(call.ready() for call in calls):
    query()
    gevent.sleep(0.001)
query()
print(asyncio.run(asyncio.sleep(0.01, loops.run(asyncio.sleep(0.01, calls[0].get()), "users"))))
""",
}


@pytest.mark.parametrize("host", HOSTS)
def test_a_program_gets_its_reply_and_ends_quietly(rig, redis_server, monkeypatch, host):
    monkeypatch.setenv("no_proxy", "*")
    model, patch = rig("done"), "from gevent import monkey; monkey.patch_all()" * ("gevent" in host)
    arguments = ["-c", patch + PROGRAM + HOSTS[host], model.endpoint.url, redis_server.url, model.keys.prefix]
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    assert (ended.stdout, ended.stderr, ended.returncode) == ("done\n", "", 0)
