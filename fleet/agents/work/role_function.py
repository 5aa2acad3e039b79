"""A role's function, bound to one task or one item: its arguments, its context, and what its errors mean."""

import contextvars
import inspect
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, Self, TypeVar

import pydantic_core

from fleet.agents.attempts import Failed, as_failed
from fleet.agents.step import Step
from fleet.agents.work.own_calls import OwnCalls
from fleet.files.workspace import Workspace
from fleet.settings import Role
from fleet.tools.definition import ToolContext, context_parameters
from fleet.tools.toolbox import Toolbox

T = TypeVar("T")
Parameter = inspect.Parameter


@dataclass(frozen=True, kw_only=True)
class RoleFunction:
    function: Callable[..., Any]
    # It takes as many of these as it has parameters for.
    arguments: tuple[Any, ...]
    role: Role
    context: ToolContext
    step: Step
    toolbox: Toolbox
    flush: Callable[[], None]
    redact: Callable[[str], str]
    has_item: bool = False

    def for_item(self, item: Any, key: str) -> Self:
        context = replace(self.context, idempotency_key=f"{self.context.idempotency_key}/{key}")
        return replace(self, arguments=(item, *self.arguments), context=context, has_item=True)

    @cached_property
    def contexts(self) -> list[str]:
        return context_parameters(self.function)

    def __call__(self, key: str, convert: Callable[[Any], T]) -> T:
        """Its model calls are recorded under `key`. Raises `Failed`, or `BudgetSpent` whatever it made of that."""
        with OwnCalls(self.step, self.role, key, flush=self.flush) as calls:
            try:
                workspace = _for_any_thread(self.context.workspace)
                args, kwargs = self._bind(replace(self.context, workspace=workspace, _clients=calls))
                call = partial(self.function, *args, **kwargs)
                vars(call)["__name__"] = self._name
                return convert(self.toolbox.run_function(call, seconds=0))
            except Exception as error:
                # A library's error says nothing of whether another attempt can pass, and the model's does.
                about = as_failed(calls.error) if calls.error else Failed("", cause="error")
                reason = f"Its function raised {type(error).__name__}: {error}{self._remedy(error)}"
                raise Failed(reason, cause=about.cause, final=about.final) from error

    def draft(self, key: str) -> str:
        return self.recorded(key, partial(self, key, _as_text))

    def recorded(self, key: str, produce: Callable[[], str]) -> str:
        """One with a context is recorded as a tool's call is, so that a later run knows which files it read."""

        def as_tool_call() -> dict[str, Any]:
            return {"tool": self._name, "text": self.redact(produce()), "failed": False, "is_function": True}

        kind = "tool" if self.contexts else "note"
        result: Any = self.step.once(f"{key}/result", as_tool_call if self.contexts else produce, kind=kind)
        return result if isinstance(result, str) else str(result["text"])

    @property
    def _name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _remedy(self, error: Exception) -> str:
        """For a function whose parameters are not those that Fleet fills."""
        if isinstance(error, AttributeError) and error.name in ("openai", "async_openai", "workspace"):
            is_misbound = any(error.obj is each for each in self.arguments)
        else:
            is_misbound = isinstance(error, TypeError) and f"{self._name}() missing" in str(error)
        given = "the item, the task and the outputs" if self.has_item else "its dependencies' outputs and the task"
        remedy = (
            f". A role's function is given {given}, and the context only in a parameter annotated fleet.ToolContext"
        )
        return remedy if is_misbound else ""

    def _bind(self, context: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        parameters = list(inspect.signature(self.function).parameters.values())
        args = list(self.arguments[: self._count([each for each in parameters if each.name not in self.contexts])])
        kwargs = {}
        for place, parameter in enumerate(parameters):
            if parameter.name in self.contexts and place <= len(args) and _is_positional(parameter):
                args.insert(place, context)
            elif parameter.name in self.contexts:
                kwargs[parameter.name] = context
        return args, kwargs

    def _count(self, parameters: list[Parameter]) -> int:
        if self.has_item:
            return 1 + len(list(takewhile(_is_for_fleet, parameters[1:])))
        return sum(map(_is_positional, parameters))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else pydantic_core.to_json(value).decode()


def _for_any_thread(workspace: Workspace) -> Workspace:
    """What is read is noted in a context variable, which the function's own threads do not have."""
    variables, own = contextvars.copy_context(), copy(workspace)
    own._on_look = lambda seen: variables.copy().run(workspace._on_look, seen)
    return own


def _is_positional(parameter: Parameter) -> bool:
    return parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)


def _is_for_fleet(parameter: Parameter) -> bool:
    """Unlike `limit=5`, which is the function's own business."""
    return _is_positional(parameter) and (parameter.default is parameter.empty or parameter.name in ("task", "outputs"))
