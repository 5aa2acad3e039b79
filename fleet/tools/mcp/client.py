"""A worker's connections to MCP servers. All of this runs on Fleet's event loop."""

import asyncio
import json
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CallToolResult
from mcp.types import Tool as Listed

MAX_EVENT_BYTES = 64_000_000
MAX_TEXT_CHARS = 2_000_000
MAX_LIST_PAGES = 100
PROBE_SECONDS = 5
# Runs a stdio server with only the variables that it is given, and ends its group once it or the worker has gone.
_LIFELINE = """(while kill -0 $PPID && kill -0 $$; do sleep 1; done; kill -s KILL -- -$$) <&- >&- 2>&- &
exec env $0 "$@"
"""

Json = dict[str, Any]


class Connection:
    """One client. A task of its own enters and leaves it, as anyio demands."""

    def __init__(self, transport: Json) -> None:
        self.ended = asyncio.Event()
        self.settled = asyncio.Event()
        self.client: Client | None = None
        self.fault = "the connection closed"
        self.calls = 0
        self.status = 0
        self.scope = anyio.CancelScope()
        self.probe: asyncio.Task[None] | None = None
        self.task = asyncio.create_task(self._hold(transport))

    async def _hold(self, transport: Json) -> None:
        seconds = transport["start_seconds"]
        try:
            self.scope.deadline = anyio.current_time() + (seconds or float("inf"))
            with self.scope:
                # `mcp` would check results with `re`, in which a server's pattern can hang the whole worker.
                async with Client(self._open(transport), cache=None, validate_tool_results=False) as self.client:
                    self.scope.deadline = float("inf")
                    self.settled.set()
                    await self.ended.wait()
                    while self.calls:
                        await asyncio.sleep(0.05)
            if self.client is None:
                self.fault = f"it did not start within {seconds:g} s (start_timeout)"
        except Exception as error:
            self.fault = describe(error) + (f" (HTTP {self.status})" if self.status >= 400 else "")
        finally:
            self.ended.set()
            self.settled.set()

    @asynccontextmanager
    async def _open(self, transport: Json) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            if "url" in transport:
                limits = httpx2.Limits(max_connections=None)
                http = httpx2.AsyncClient(headers=transport["headers"], timeout=None, limits=limits)
                http.event_hooks["response"].append(self._note_status)
                await stack.enter_async_context(http)
                opened = streamable_http_client(
                    transport["url"],
                    http_client=http,
                    max_sse_event_size=MAX_EVENT_BYTES,
                    keep_open_on_network_error=True,
                )
                yield await stack.enter_async_context(opened)
                return
            messages, requests = await stack.enter_async_context(stdio_client(_stdio_server(transport)))
            # Relayed to see the server end between calls. The next call would otherwise be of unknown fate.
            relay, relayed = anyio.create_memory_object_stream[Any](0)

            async def pass_on() -> None:
                with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in messages:
                        await relay.send(message)
                    self.ended.set()

            stack.callback(asyncio.create_task(pass_on()).cancel)
            yield relayed, requests

    async def _note_status(self, response: httpx2.Response) -> None:
        # `mcp` leaves the status out of its errors, and a 401 must be told from a 500.
        self.status = response.status_code
        # After a restart, older servers refuse a session with 400 where the protocol says 404.
        if response.status_code == 400 and "mcp-session-id" in response.request.headers:
            response.status_code = 404

    def doubt(self) -> None:
        """After a call that went wrong, keep the server (and its state) only if it still answers."""

        async def probe(client: Client) -> None:
            try:
                await asyncio.wait_for(client.list_tools(), PROBE_SECONDS)
            except Exception:
                self.ended.set()

        if self.client and not self.ended.is_set() and (self.probe is None or self.probe.done()):
            self.probe = asyncio.create_task(probe(self.client))


def _stdio_server(transport: Json) -> StdioServerParameters:
    command, variables = transport["command"], transport["env"]
    path = os.path.join(transport["cwd"], command) if os.sep in command else command
    if not shutil.which(path, path=variables.get("PATH")):
        raise FileNotFoundError(f"No such file, or it cannot be run: {command!r}")
    # What `mcp` and the shell would add.
    unset = {*DEFAULT_INHERITED_ENV_VARS, "PWD", "OLDPWD", "SHLVL", "_"} - {"PATH", "HOME", *variables}
    arguments = ["-c", _LIFELINE, " ".join(f"-u {name}" for name in unset), command, *transport["args"]]
    return StdioServerParameters(command="/bin/sh", args=arguments, env=variables, cwd=transport["cwd"])


class Connections:
    def __init__(self) -> None:
        self.current: dict[str, Connection] = {}
        self.open: set[Connection] = set()

    async def answer(self, request: Json) -> Json:
        """The answer, or {"error", "sent"}. A request is repeated only if no server can have seen it."""
        answer = await self.attempt(request)
        return await self.attempt(request) if answer.get("again") else answer

    async def close(self) -> None:
        while self.open:
            for connection in self.open:
                connection.scope.cancel()
            await asyncio.wait([connection.task for connection in self.open])

    async def attempt(self, request: Json) -> Json:
        connection = await self.connect(request["server"], request["transport"])
        if connection.client is None or connection.ended.is_set():
            return {"error": connection.fault, "sent": False}
        connection.calls += 1
        try:
            async with asyncio.timeout(request["seconds"] or None):
                if "tool" not in request:
                    return {"tools": await list_tools(connection.client)}
                return as_answer(await connection.client.call_tool(request["tool"], request["arguments"]))
        except Exception as error:
            if isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError):
                connection.ended.set()
                return {"error": describe(error), "sent": False, "again": True}
            connection.doubt()
            if isinstance(error, TimeoutError):
                return {"error": f"it took longer than {request['seconds']:g} s", "sent": True}
            # A gateway's 502 or 504 arrives as an internal error, and says nothing of what the server did.
            if "tool" in request and isinstance(error, MCPError) and is_refusal(error):
                return {"text": describe(error), "failed": True, "sources": []}
            return {"error": describe(error), "sent": True}
        finally:
            connection.calls -= 1

    async def connect(self, server: str, transport: Json) -> Connection:
        connection = self.current.get(server)
        if connection and connection.probe:
            await asyncio.shield(connection.probe)
            connection = self.current[server]
        if connection is None or connection.ended.is_set():
            connection = self.current[server] = made = Connection(transport)
            self.open.add(made)
            made.task.add_done_callback(lambda _: self.open.discard(made))
        await connection.settled.wait()
        return connection


def is_refusal(error: MCPError) -> bool:
    """JSON-RPC's codes for an invalid request, an unknown method and invalid parameters."""
    return not isinstance(error, ConnectionClosedError) and error.code in (-32600, -32601, -32602)


async def list_tools(client: Client) -> list[Listed]:
    tools, cursor = [], None
    for _ in range(MAX_LIST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return tools


def is_repeated(structured: Any, texts: list[str]) -> bool:
    """Many servers give one value both ways: as it is, or under `result`, with a list's items as separate texts."""

    def says(text: str, value: Any) -> bool:
        with suppress(ValueError, RecursionError):
            return text == value or bool(json.loads(text) == value)
        return False

    inner = structured["result"] if isinstance(structured, dict) and list(structured) == ["result"] else structured
    items = inner if isinstance(inner, list) and len(inner) == len(texts) else None
    is_whole = any(says(text, structured) or says(text, inner) for text in texts)
    return is_whole or bool(items and all(map(says, texts, items)))


def as_answer(result: CallToolResult) -> Json:
    parts, links = [], []
    for block in result.content:
        if block.type == "text":
            parts.append(block.text)
        elif block.type == "resource_link":
            links.append(str(block.uri))
            parts.append(f"{block.name}: {block.uri}")
        elif block.type == "resource":
            links.append(str(block.resource.uri))
            parts.append(f"{block.resource.uri}:\n{getattr(block.resource, 'text', '[binary content, unread]')}")
        else:
            parts.append(f"[{block.type}, unread]")
    if result.structured_content is not None and not is_repeated(result.structured_content, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = "\n".join(parts) or "The tool returned nothing."
    if len(text) > MAX_TEXT_CHARS:
        text = f"{text[:MAX_TEXT_CHARS]}\n[Cut at {MAX_TEXT_CHARS:,} characters.]"
    sources = [link for link in links if link.startswith(("http://", "https://"))]
    return {"text": text, "failed": bool(result.is_error), "sources": sources}


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error.__cause__, httpx2.RequestError):
        error = error.__cause__
    return str(error).rstrip(".") or type(error).__name__
