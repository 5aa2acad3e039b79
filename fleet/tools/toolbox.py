"""The tools that each role has, and calling one within its limit."""

import functools
import inspect
import logging
import pkgutil
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pydantic_core

from fleet.errors import FleetError, SettingsError
from fleet.files.guard import FileRefused
from fleet.settings import Role, Settings
from fleet.settings.roles import Reference
from fleet.text.names import load_object, unknown_name
from fleet.threads.pool import Abandoned, ThreadPool
from fleet.tools.definition import Tool, ToolContext, ToolError, ToolResult, as_tool
from fleet.tools.host_tasks import plain_function

if TYPE_CHECKING:
    from fleet.tools.mcp.servers import McpTools

log = logging.getLogger(__name__)

# Valid in allow-lists, and supplied by the agent loop.
RUN_TOOLS = {"read_reference", "propose_tasks", "publish_finding", "write_note", "read_notes", "search_memory"}
BUILT_IN_TOOLS = {"list_files", "read_file", "write_file", "search_files", "run_python", "fetch_url", "web_search"}
# Shortening an MCP tool's name never changes this much of its start.
_UNCUT_CHARS = 50


class Toolbox:
    def __init__(self, settings: Settings, *, threads: ThreadPool | None = None) -> None:
        # Entered on the function's own thread, around each call of a user's function.
        self.wrappers: list[Callable[[], AbstractContextManager[Any]]] = []
        self._settings = settings
        self._threads = threads or ThreadPool(settings.worker.tool_threads)
        # Apart, so that users' slow tools never keep a task from its files.
        self._own_threads = ThreadPool(settings.worker.tool_threads)
        self.runs_in_parallel = self._threads.is_concurrent
        self._built_in: dict[str, Tool | None] = {}
        self._by_role: dict[str, tuple[tuple[tuple[Reference, ...], bool], dict[str, Tool]]] = {}

    def check(self, role: Role) -> None:
        try:
            self._check(role)
        except SettingsError as error:
            raise SettingsError(f"Role {role.name!r}: {error}") from None

    def _check(self, role: Role) -> None:
        named: dict[str, Reference] = {}
        for reference in role.tools:
            if self._server(reference):
                continue
            known = BUILT_IN_TOOLS | RUN_TOOLS
            if isinstance(reference, str) and ":" not in reference and reference not in known:
                cause = unknown_name("tool", reference, [*known, *self._settings.mcp])
                raise SettingsError(f"{cause}. Write a function of your own as 'package.module:function'.")
            name = self._name(reference)
            if named.setdefault(name, reference) != reference or (name in RUN_TOOLS and name != reference):
                raise SettingsError(f"two tools are called {name!r}. Rename one with @tool(name=...).")
        listed = {str(reference) for reference in role.tools if self._server(reference)}
        for name in role.approve:
            if server := self._server(name):
                whole = {server, f"{server}.*"}
                found = any(self._server(r) == server and (name in (r, *whole) or r in whole) for r in listed)
            else:
                found = self._name(name) in named
            if not found:
                raise SettingsError(f"approve names an {unknown_name('tool', name, [*named, *listed])}.")
        for function in (role.function, role.check):
            if function is not None:
                load_function(function)

    def for_role(self, role: Role) -> dict[str, Tool]:
        references, tools = self._by_role.get(role.name, (None, {}))
        if references != (role.tools, role.discard_writes):
            self.check(role)
            tools = {tool.name: tool for reference in role.tools for tool in self._resolve_for(role, reference)}
            self._by_role[role.name] = ((role.tools, role.discard_writes), tools)
        return dict(tools)

    def for_task(self, role: Role, names: Collection[str] | None) -> dict[str, Tool]:
        """The role's tools, narrowed to `names`. An MCP server is asked only if one of them is its tool."""
        if names is None or not any(map(self._server, role.tools)):
            return {name: tool for name, tool in self.for_role(role).items() if names is None or name in names}
        self.check(role)
        wanted = {*names, *(tool.name for name in names if self._server(name) for tool in self._resolve(name))}
        needed = (each for each in role.tools if any(self._may_give(each, name) for name in wanted))
        tools = (tool for reference in needed for tool in self._resolve_for(role, reference))
        return {tool.name: tool for tool in tools if tool.name in wanted}

    def is_among(self, name: str, tools: Collection[str]) -> bool:
        """An MCP server's tool may be named as in the settings, which is not what a model calls it."""
        return name in tools or bool(self._server(name) and any(tool.name in tools for tool in self._resolve(name)))

    def within_reach(self, role: Role, faults: dict[str, Exception]) -> dict[str, Tool]:
        """The role's tools that work here now. `faults` gains the others' causes, and what it names is not tried."""
        tools: dict[str, Tool] = {}
        for reference in role.tools:
            if (source := self._server(reference) or str(reference)) not in faults:
                try:
                    tools |= {tool.name: tool for tool in self._resolve_for(role, reference)}
                except ToolError as error:
                    faults[source] = error
                except SettingsError as error:
                    faults[str(reference)] = error
        return tools

    def names(self, role: Role) -> list[str] | None:
        """The role's allow-list, without connecting to anything. None if only an MCP server can tell."""
        return None if any(map(self._server, role.tools)) else [self._name(reference) for reference in role.tools]

    def needs_approval(self, role: Role, tool: Tool) -> bool:
        return any(
            tool.name in ([t.name for t in self._resolve(name)] if self._server(name) else [self._name(name)])
            for name in role.approve
            if self._may_give(name, tool.name)
        )

    def call(self, tool: Tool, arguments: Mapping[str, Any], context: ToolContext) -> ToolResult:
        seconds = self._settings.limits.service_timeout if tool.timeout is None else tool.timeout
        try:
            if not isinstance(arguments, Mapping):
                raise ToolError(f"The arguments of {tool.name} must be a JSON object.")
            result = self._call(tool, lambda: tool.function(**tool.bind(arguments, context)), seconds)
        except Abandoned:
            text = f"{tool.name} did not finish within {seconds:g} s. It may or may not have had its effect."
            result = ToolResult(text=text, failed=True, unknown=True)
        except (ToolError, FileRefused, FleetError) as error:
            result = ToolResult(text=str(error), failed=True)
        except Exception as error:
            log.info("The tool %s failed in run %s", tool.name, context.run_id, exc_info=True)
            result = ToolResult(text=f"{type(error).__name__}: {error}", failed=True)
        # A lone surrogate, as in a file name that is not UTF-8, could be neither stored nor sent.
        sources = tuple(source.encode(errors="replace").decode() for source in result.sources)
        return result.model_copy(update={"text": result.text.encode(errors="replace").decode(), "sources": sources})

    def _call(self, tool: Tool, invoke: Callable[[], Any], seconds: float) -> ToolResult:
        if tool.inline and not seconds:
            return _as_result(invoke())
        if tool.inline or self._built_in.get(tool.name) is tool:
            return self._own_threads.run(lambda: _as_result(invoke()), seconds=seconds, name=tool.name)
        # Made into text inside the wrappers, since a lazy value such as a query set does its work then.
        result: ToolResult = self._run(lambda: _as_result(_finish(invoke(), seconds)), seconds, tool.name)
        return result

    def run_function(self, function: Reference, *args: Any, seconds: float) -> Any:
        loaded = load_function(function)
        name = getattr(loaded, "__name__", type(loaded).__name__)
        return self._run(lambda: _finish(loaded(*args), seconds), seconds, name)

    def _run(self, function: Callable[[], Any], seconds: float, name: str) -> Any:
        def wrapped() -> Any:
            with ExitStack() as stack:
                for wrapper in self.wrappers:
                    stack.enter_context(wrapper())
                return function()

        return self._threads.run(wrapped, seconds=seconds, name=name)

    def close(self) -> None:
        if "_mcp" in vars(self):
            self._mcp.close()

    def _name(self, reference: Reference) -> str:
        return (
            reference if isinstance(reference, str) and ":" not in reference else as_tool(load_function(reference)).name
        )

    def _server(self, reference: Reference) -> str | None:
        """The MCP server that a reference names, or names a tool of."""
        if not isinstance(reference, str) or ":" in reference or reference in BUILT_IN_TOOLS | RUN_TOOLS:
            return None
        server = reference.partition(".")[0]
        return server if server in self._settings.mcp else None

    def _may_give(self, reference: Reference, name: str) -> bool:
        """False only for an MCP server that no tool of this name can come from."""
        if not (server := self._server(reference)):
            return True
        from fleet.tools.mcp.servers import model_name

        return name.startswith(model_name(server, "")[:_UNCUT_CHARS])

    def _resolve_for(self, role: Role, reference: Reference) -> list[Tool]:
        return (
            [self._discarding_python] if role.discard_writes and reference == "run_python" else self._resolve(reference)
        )

    @functools.cached_property
    def _discarding_python(self) -> Tool:
        from fleet.tools.sandbox.tool import python_tool

        return python_tool(self._settings, self._own_threads, discard_writes=True)

    def _resolve(self, reference: Reference) -> list[Tool]:
        if not isinstance(reference, str) or ":" in reference:
            return [as_tool(load_function(reference))]
        if server := self._server(reference):
            return self._from_server(server, reference.partition(".")[2])
        if reference in RUN_TOOLS:
            return []
        if reference not in BUILT_IN_TOOLS:
            raise SettingsError(f"There is an {unknown_name('tool', reference, BUILT_IN_TOOLS)}.")
        if reference not in self._built_in:
            self._built_in.setdefault(reference, self._make(reference))
        return [tool] if (tool := self._built_in[reference]) else []

    def _from_server(self, server: str, wanted: str) -> list[Tool]:
        tools = self._mcp.tools(server)
        if wanted in ("", "*"):
            return tools
        from fleet.tools.mcp.servers import model_name

        if found := [tool for tool in tools if tool.name == model_name(server, wanted)]:
            return found
        known = [tool.name.removeprefix(model_name(server, "")) for tool in tools]
        raise SettingsError(f"MCP server {server!r}: {unknown_name('tool', wanted, known)}.")

    @functools.cached_property
    def _mcp(self) -> "McpTools":
        from fleet.tools.mcp.servers import McpTools

        return McpTools(self._settings)

    def _make(self, name: str) -> Tool | None:
        if name == "run_python":
            from fleet.tools.sandbox.tool import python_tool

            return python_tool(self._settings, self._own_threads)
        if name in ("fetch_url", "web_search"):
            from fleet.tools.web import web_tools

            return next((replace(tool, parallel=True) for tool in web_tools(self._settings) if tool.name == name), None)
        module = {"read_file": "read_file", "search_files": "search"}.get(name, "files")
        return as_tool(pkgutil.resolve_name(f"fleet.tools.{module}:{name}"), parallel=name != "write_file")


def load_function(reference: Reference) -> Callable[..., Any]:
    try:
        function = load_object(reference) if isinstance(reference, str) else reference
    except SettingsError:
        raise
    except Exception as error:
        raise SettingsError(f"Importing {reference!r} failed: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise SettingsError(f"{reference!r} is not a function. Write it as 'package.module:function'.")
    return plain_function(function)


def _finish(value: Any, seconds: float) -> Any:
    """An async function runs on the one loop that all of them share, and is cancelled when it is abandoned."""
    if not inspect.isawaitable(value):
        return value
    import asyncio

    from fleet.threads import loops

    async def limited(awaitable: Awaitable[Any]) -> Any:
        async with asyncio.timeout(seconds or None) as limit:
            try:
                return await awaitable
            except asyncio.CancelledError:
                if limit.expired():
                    raise Abandoned(f"It did not finish within {seconds:g} s.") from None
                raise

    return loops.run(limited(value), "users")


def _as_result(value: Any) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    if value is None:
        return ToolResult(text="Done.")
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return ToolResult(text=value)
    plain = pydantic_core.to_json(value, bytes_mode="base64", fallback=_plain)
    return ToolResult(text=plain.decode())


def _plain(value: Any) -> Any:
    """For what JSON has no form for. Arrays and tables are asked for theirs, since `str` abridges them."""
    for method in ("to_dict", "tolist"):
        if callable(convert := getattr(value, method, None)):
            return convert()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if hasattr(value, "__iter__") and hasattr(value, "__len__") else str(value)
