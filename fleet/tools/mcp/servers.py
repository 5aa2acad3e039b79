"""An MCP server's tools, as Fleet's own."""

import hashlib
import logging
import os
import re
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet.errors import SettingsError
from fleet.settings import Settings
from fleet.text.names import unknown_name
from fleet.threads import loops
from fleet.tools.definition import Tool, ToolError, ToolResult

if TYPE_CHECKING:
    from mcp.types import Tool as Listed

    from fleet.tools.mcp.client import Connections

_NAME_CHARS = 64
_SHORTEST_SECRET = 8
log = logging.getLogger(__name__)


def model_name(server: str, tool: str) -> str:
    """MCP allows dots and long names. Model providers do not."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{server}__{tool}")
    if len(name) <= _NAME_CHARS:
        return name
    return f"{name[: _NAME_CHARS - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class McpTools:
    """Starts nothing until a server's tools are asked for."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # By process, since a fork cannot use its parent's.
        self._connections: dict[int, Connections] = {}
        self._tools: dict[str, list[Tool]] = {}

    def tools(self, server: str) -> list[Tool]:
        """Raises SettingsError, or ToolError when the server cannot be reached, which is not remembered."""
        if server not in self._settings.mcp:
            raise SettingsError(f"There is an {unknown_name('MCP server', server, self._settings.mcp)}.")
        if server not in self._tools:
            if not find_spec("mcp"):
                raise SettingsError(f"[mcp.{server}] needs the `mcp` extra of celery-fleet.")
            answer = self._ask(server, {})
            if "error" in answer:
                raise ToolError(
                    f"Cannot list the tools of the MCP server {server!r}: {self._hide(server, answer['error'])}."
                )
            tools: dict[str, Tool] = {}
            for listed in sorted(answer["tools"], key=lambda listed: "." in listed.name):
                tool = self._as_tool(server, listed)
                if tools.setdefault(tool.name, tool) is not tool:
                    log.warning("The MCP tool %r is left out: another is also called %s", listed.name, tool.name)
            self._tools[server] = list(tools.values())
        return list(self._tools[server])

    def close(self) -> None:
        if connections := self._connections.pop(os.getpid(), None):
            loops.run(connections.close(), "services")

    def _as_tool(self, server: str, listed: "Listed") -> Tool:
        hints = listed.annotations
        return Tool(
            name=model_name(server, listed.name),
            description=listed.description or listed.title or listed.name,
            parameters={"type": "object", "properties": {}, **listed.input_schema},
            function=partial(self._call, server, listed.name),
            unsafe=not (hints and (hints.read_only_hint or hints.idempotent_hint)),
            # The limit is kept below, where it is known whether the call had been sent.
            timeout=0,
            inline=True,
        )

    def _call(self, server: str, tool: str, /, **arguments: Any) -> ToolResult:
        answer = self._ask(server, {"tool": tool, "arguments": arguments})
        if "error" not in answer:
            sources = tuple(self._hide(server, source) for source in answer["sources"])
            return ToolResult(text=self._hide(server, answer["text"]), failed=answer["failed"], sources=sources)
        fate = "It may or may not have had its effect." if answer["sent"] else "The call was not sent."
        text = f"{model_name(server, tool)} got no answer: {self._hide(server, answer['error'])}. {fate}"
        return ToolResult(text=text, failed=True, unknown=answer["sent"])

    def _ask(self, server: str, request: dict[str, Any]) -> dict[str, Any]:
        about = self._settings.mcp[server]
        seconds = self._settings.limits.service_timeout if about.timeout is None else about.timeout
        request = {**request, "server": server, "seconds": seconds, "transport": self._transport(server)}
        from fleet.tools.mcp.client import Connections

        return loops.run(self._connections.setdefault(os.getpid(), Connections()).answer(request), "services")

    def _transport(self, server: str) -> dict[str, Any]:
        about = self._settings.mcp[server]
        if about.url:
            headers = {header: _variable(server, name).strip() for header, name in about.header_env.items()}
            if about.token_env:
                headers["Authorization"] = f"Bearer {_variable(server, about.token_env).strip()}"
            if not all(value.isascii() and value.isprintable() for value in headers.values()):
                raise SettingsError(f"A variable of [mcp.{server}] holds a character that a header cannot carry.")
            return {"url": about.url, "headers": headers, "start_seconds": about.start_timeout}
        beside = self._settings.source.parent if self._settings.source else Path.cwd()
        return {
            "command": os.path.expanduser(about.command or ""),
            "args": about.args,
            "cwd": str(beside / (about.cwd or Path()).expanduser()),
            "env": {**about.env, **{name: _variable(server, name) for name in about.pass_env}},
            "start_seconds": about.start_timeout,
        }

    def _hide(self, server: str, text: str) -> str:
        """Servers echo their credentials in errors."""
        about = self._settings.mcp[server]
        passed = (
            name for name in about.pass_env if re.search("KEY|TOKEN|SECRET|PASS|AUTH|CRED|DSN|UR[LI]", name.upper())
        )
        for name in filter(None, (about.token_env, *about.header_env.values(), *passed)):
            if len(value := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET:
                text = text.replace(value, f"[{name}]")
        return text


def _variable(server: str, name: str) -> str:
    if not (value := os.environ.get(name)):
        raise SettingsError(f"[mcp.{server}] names the variable {name}, which is not set on this worker.")
    return value
