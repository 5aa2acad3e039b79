import json
import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from fleet.errors import SettingsError
from fleet.settings import Role, Settings, load_settings
from fleet.tools.definition import ToolError
from fleet.tools.mcp.servers import McpTools, model_name
from fleet.tools.toolbox import Toolbox
from tests.support.cluster import ROOT
from tests.support.servers import free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SERVER = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"command": sys.executable, "args": ["-P", SERVER], "cwd": "/"}
SERVERS = {
    "shop": {**STDIO, "env": {"COLOUR": "red"}, "pass_env": ["SHOP_TOKEN"]},
    "hasty": {**STDIO, "timeout": 3},
    "absent": {"command": "/no/such/program"},
    "crashing": {"command": "false"},
    "mute": {"command": "sleep", "args": ["600"], "start_timeout": 0.2},
}


@pytest.fixture(scope="module")
def mcp():
    with pytest.MonkeyPatch.context() as patch, closing(McpTools(Settings(mcp=SERVERS))) as tools:
        patch.setenv("SHOP_TOKEN", "sesame-123")
        patch.setenv("OTHER_SECRET", "not for servers")
        patch.setenv("USER", "me")
        yield tools


@pytest.fixture
def remote(monkeypatch):
    """Tools of an HTTP server, and its port, which `free_port` keeps from other tests for only a minute."""
    port = free_port()
    monkeypatch.setenv("SHOP_TOKEN", "sesame-123")
    server = {"url": f"http://127.0.0.1:{port}/mcp", "token_env": "SHOP_TOKEN"}
    with closing(McpTools(Settings(mcp={"remote": server}))) as tools:
        yield tools, port


def call(mcp, server, name, /, **arguments):
    return next(tool for tool in mcp.tools(server) if tool.name == model_name(server, name))(**arguments)


def about(mcp, server="shop"):
    return json.loads(call(mcp, server, "about").text)


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def http_server(port):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, "-P", SERVER, str(port)]) as process:
        try:
            wait_until(listens)
            yield process
        finally:
            process.kill()


def test_a_servers_tools_are_described_for_a_model(mcp):
    tools = {tool.name: tool for tool in mcp.tools("shop")}
    assert tools["shop__add"].description == "Add two numbers."
    assert tools["shop__add"].parameters["required"] == ["a", "b"]
    assert (tools["shop__add"].unsafe, tools["shop__act"].unsafe) == (False, True)
    assert "shop__catalogue_link" in tools
    assert len({model_name("s", "x" * 70 + end) for end in "ab"}) == 2
    assert len(model_name("s", "x" * 70)) == 64


def test_results_failures_and_links_come_back(mcp):
    assert call(mcp, "shop", "add", a=2, b=3).text == "5"
    wrong = call(mcp, "shop", "add", a="two", tool="x", server="y")
    assert (wrong.failed, wrong.unknown) == (True, False)
    linked = call(mcp, "shop", "catalogue.link")
    assert linked.sources == ("https://shop.example/prices",)
    assert linked.text == "价目表: https://shop.example/prices\n[image, unread]"


def test_a_stdio_server_gets_only_the_variables_that_are_named(mcp):
    given = about(mcp)["env"]
    assert set(given) - {"LC_CTYPE", "__CF_USER_TEXT_ENCODING"} == {"PATH", "HOME", "COLOUR", "SHOP_TOKEN"}
    assert given["SHOP_TOKEN"] == "[SHOP_TOKEN]"


def test_a_call_that_kills_its_server_is_unknown_and_is_not_repeated(mcp, tmp_path):
    before = about(mcp)["pid"]
    result = call(mcp, "shop", "act", log=str(tmp_path / "log"), then="die")
    assert (result.failed, result.unknown) == (True, True)
    assert about(mcp)["pid"] != before
    assert (tmp_path / "log").read_text() == "called\n"


def test_a_server_that_died_between_calls_costs_no_call(mcp):
    before = about(mcp)["pid"]
    psutil.Process(before).kill()
    wait_until(mcp._connections[os.getpid()].current["shop"].ended.is_set)
    assert call(mcp, "shop", "add", a=1, b=1).text == "2"


def test_a_call_past_its_limit_is_cancelled_and_the_server_is_kept(mcp, tmp_path):
    before = about(mcp, "hasty")["pid"]
    result = call(mcp, "hasty", "act", log=str(tmp_path / "log"), then="wait")
    assert result.unknown
    assert "longer than 3 s" in result.text
    wait_until((tmp_path / "log.cancelled").exists)
    assert about(mcp, "hasty")["pid"] == before


def test_a_server_that_hangs_is_replaced(mcp, tmp_path):
    before = about(mcp, "hasty")["pid"]
    assert call(mcp, "hasty", "act", log=str(tmp_path / "log"), then="block").unknown
    assert about(mcp, "hasty")["pid"] != before
    wait_until(lambda: is_gone(before))


def test_an_http_server_is_reached_again_after_it_dies(remote, tmp_path):
    mcp, port = remote
    with pytest.raises(ToolError, match="Cannot list the tools of the MCP server 'remote'"):
        mcp.tools("remote")
    with http_server(port):
        assert about(mcp, "remote")["headers"]["authorization"] == "Bearer [SHOP_TOKEN]"
    down = call(mcp, "remote", "add", a=1, b=2)
    assert (down.failed, down.unknown) == (True, False)
    with http_server(port):
        assert call(mcp, "remote", "add", a=1, b=2).text == "3"
        assert call(mcp, "remote", "act", log=str(tmp_path / "log"), then="die").unknown
    assert (tmp_path / "log").read_text() == "called\n"


@pytest.mark.parametrize(
    ("server", "cause"), [("absent", "No such file"), ("crashing", "closed"), ("mute", "did not start within 0.2 s")]
)
def test_a_server_that_does_not_start_is_named_with_the_cause(mcp, server, cause):
    with pytest.raises(ToolError, match=f"'{server}': .*{cause}"):
        mcp.tools(server)


def test_a_refused_token_is_told_by_its_status(site):
    site.serve("/mcp", status=401)
    tools = McpTools(Settings(mcp={"shop": {"url": f"{site.url}/mcp"}}))
    with closing(tools), pytest.raises(ToolError, match="HTTP 401"):
        tools.tools("shop")


@pytest.mark.parametrize("refusal", [400, 404])
def test_an_older_server_that_lost_its_session_costs_no_call(site, refusal):
    """The server is scripted, since the installed package speaks the protocol that has no sessions."""
    sessions = ["first"]
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "", "version": ""}},
        "tools/list": {"tools": [{"name": "buy", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "bought"}]},
    }

    def answer(handler):
        message = json.loads(handler.posted or "{}")
        known = message.get("method") == "initialize" or handler.headers["mcp-session-id"] == sessions[-1]
        status = 405 if not message else refusal if not known else 200 if "id" in message else 202
        reply = {"jsonrpc": "2.0", "id": message.get("id"), "result": results.get(message.get("method"))}
        head = f"HTTP/1.0 {status} X\r\ncontent-type: application/json\r\nmcp-session-id: {sessions[-1]}\r\n\r\n"
        handler.wfile.write((head + json.dumps(reply) * (status == 200)).encode())

    with closing(McpTools(Settings(mcp={"old": {"url": site.serve("/mcp", answer)}}))) as tools:
        assert call(tools, "old", "buy").text == "bought"
        sessions.append("second")
        assert call(tools, "old", "buy").text == "bought"


def test_a_missing_variable_or_extra_is_named(monkeypatch):
    tools = McpTools(Settings(mcp={"shop": {**STDIO, "pass_env": ["NOT_SET_HERE"]}}))
    with pytest.raises(SettingsError, match="NOT_SET_HERE"):
        tools.tools("shop")
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(SettingsError, match="`mcp` extra"):
        tools.tools("shop")


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({}, "either command"),
        ({"command": "a", "url": "http://a"}, "either command"),
        ({"url": "http://a", "args": ["b"]}, "args applies only"),
        ({"url": "http://a", "token_env": "sk-123"}, "not its value"),
    ],
)
def test_a_server_that_is_described_wrongly_is_an_error(server, cause):
    with pytest.raises(SettingsError, match=cause):
        load_settings({"mcp": {"shop": server}})


def test_allow_lists_and_approvals_take_mcp_tools(mcp, context):
    box = Toolbox(Settings(mcp=SERVERS))
    box._mcp = mcp
    role = Role("buyer", tools=["shop.add", "shop.act"], approve=["shop.act"])
    tools = box.for_role(role)
    assert {name: box.needs_approval(role, tool) for name, tool in tools.items()} == {
        "shop__add": False,
        "shop__act": True,
    }
    assert box.call(tools["shop__add"], {"a": 1, "b": 2}, context).text == "3"


WORKER = """
import json, os, sys
from fleet.settings import Role, Settings
from fleet.tools.toolbox import Toolbox
from fleet.threads.pool import at_once
from tests.support.interrupts import Cancellable
from tests.support.waiting import wait_until
box = Toolbox(Settings(mcp={"shop": {**json.loads(sys.argv[1]), "timeout": 0}}))
def call(name, **arguments):
    return box.call(box.for_role(Role("r", tools=["shop"]))["shop__" + name], arguments, None).text
pids = set(at_once([lambda: call("meet", count=200)] * 200, most=200))
interrupted = Cancellable(call, "act", log=os.path.abspath("first"), then="wait")
wait_until(lambda: os.path.exists("first"))
assert interrupted.cancel()
wait_until(lambda: os.path.exists("first.cancelled"))
print(json.dumps({**json.loads(call("about")), "pids": list(pids)}), flush=True)
call("act", log=os.path.abspath("second"), then="block")
"""


def test_threads_share_one_server_and_a_killed_worker_leaves_none(tmp_path):
    command = [sys.executable, "-c", WORKER, json.dumps(STDIO)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "PYTHONPATH": str(ROOT)}) as worker:
        try:
            seen = json.loads(worker.stdout.readline())
            wait_until((tmp_path / "second").exists)
        finally:
            worker.kill()
    assert seen["pids"] == [str(seen["pid"])]
    wait_until(lambda: is_gone(seen["pid"]))


def test_a_result_gives_its_text_and_its_structured_part_but_nothing_twice(mcp):
    assert call(mcp, "shop", "stock").text == 'Found one.\n{"teapots": 7}'
    assert call(mcp, "shop", "colours").text == "red\ngreen"
