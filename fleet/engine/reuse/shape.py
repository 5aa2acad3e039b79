"""Fingerprints of a task and of its role. Limits, retries and approvals shape no answer, so they are left out."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CodeType
from typing import Any
from urllib.parse import urlsplit

from fleet.engine.parts import ClientParts
from fleet.errors import SettingsError
from fleet.models.endpoints import named_models
from fleet.plans.schema import Task
from fleet.settings import Role
from fleet.settings.roles import Reference
from fleet.store.basis import fingerprint
from fleet.store.records import RunRequest
from fleet.tools.definition import Tool, as_tool, context_parameters
from fleet.tools.toolbox import BUILT_IN_TOOLS, RUN_TOOLS, load_function

# Why a task runs again, by the part that differs.
_REASONS = {
    "task": "the task changed",
    "instructions": "its role's instructions changed",
    "model": "its role's model changed",
    "tools": "its role's tools changed",
    "code": "its role's function or check changed",
    "review": "its review changed",
    "context": "the run's context changed",
    "report": "it is now the report, or the report's schema changed",
}
# These say when a task runs and on what. Its inputs and its items are compared by their content.
_WIRING = {"depends_on", "needs", "when", "subscribes_to", "for_each", "per_call"}


def shape_of(parts: ClientParts, request: RunRequest, task: Task, *, is_report: bool) -> dict[str, str]:
    role, reviewer = parts.roles[task.role], parts.roles["reviewer"]
    is_alone = task.per_call == 1 or role.review or task.review
    tools = _tools(role, task.tools) if is_alone and not role.function else {}
    has_own_code = role.function or tools.keys() - BUILT_IN_TOOLS - RUN_TOOLS
    shape = {
        "task": [task.model_dump(mode="json", exclude_defaults=True, exclude=_WIRING), task.for_each is not None],
        "instructions": role.instructions,
        "model": not task.run_code_from and _model(parts, role),
        "tools": tools and [tools, role.discard_writes],
        "code": [_code(each) for each in (role.function, role.check) if each],
        "review": (role.review or task.review)
        and [reviewer.instructions, _model(parts, reviewer), _tools(reviewer, None)],
        "context": has_own_code and request.context,
        "report": is_report and not task.for_each and [request.output_schema],
    }
    return {name: fingerprint(value) for name, value in shape.items() if value}


def shape_change(before: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    """What was written as a report serves as an input too."""
    differing = (name for name in _REASONS if before.get(name) != now.get(name) and (name != "report" or name in now))
    return next(map(_REASONS.get, differing), None)


def _model(parts: ClientParts, role: Role) -> list[Any]:
    """Without the port, which a local server may change at each start."""
    if role.function and _may_call_a_model(role.function):
        role = role.model_copy(update={"function": None})
    models = [
        [model, urlsplit(options.base_url).hostname, urlsplit(options.base_url).path.rstrip("/"), options.extra_body]
        for _, options, model in named_models(parts.settings, role)
    ]
    return [models, role.temperature, role.reasoning_effort] if models else []


def _tools(role: Role, wanted: tuple[str, ...] | None) -> dict[str, Any]:
    """An MCP server stands for its tools, so that it need not be started."""
    found = {}
    for reference in role.tools:
        if isinstance(reference, str) and ":" not in reference:
            if wanted is None or reference in wanted or (wanted and reference not in BUILT_IN_TOOLS | RUN_TOOLS):
                found[reference] = ""
        elif wanted != ():
            name, described = _own_tool(role.name, _Same(id(reference), reference))
            if wanted is None or name in wanted:
                found[name] = described
    return found


@dataclass(frozen=True)
class _Same:
    """A cache's key for a callable, which need not be hashable."""

    id: int
    reference: Reference = field(compare=False)


@lru_cache(maxsize=512)
def _own_tool(role: str, key: _Same) -> tuple[str, str]:
    try:
        tool = as_tool(load_function(key.reference))
    except SettingsError:  # only a worker need be able to import it
        return str(key.reference), ""
    return tool.name, fingerprint(tool.definition, _code(tool))


def _may_call_a_model(reference: Reference) -> bool:
    try:
        return bool(context_parameters(load_function(reference)))
    except (SettingsError, ValueError):
        return False


def _code(reference: Reference) -> Any:
    """The function as it is loaded, since its file may have been edited since. What it calls is not followed."""
    try:
        function: Any = load_function(reference)
    except SettingsError:
        return str(reference)
    if isinstance(function, Tool):
        return _code(function.function)
    if isinstance(function, partial):
        return [_code(function.func), _constant(function.args), _constant(tuple(sorted(function.keywords.items())))]
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    if not hasattr(function, "__code__"):
        return getattr(function, "__qualname__", "")
    return _constant((function.__code__, function.__defaults__, tuple((function.__kwdefaults__ or {}).items())))


def _constant(value: object) -> Any:
    """The same in each process, and wherever in its file the function stands."""
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _constant(value.co_consts)]
    if isinstance(value, tuple):
        return [_constant(each) for each in value]
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return repr(value) if isinstance(value, str | bytes | int | float | None) else type(value).__name__
