"""The ready routes, with what another service needs beyond a browser."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field

from fleet.client import Fleet
from fleet.contrib import routes
from fleet.contrib.access import Caller
from fleet.contrib.console.tables import export
from fleet.contrib.console.visit import Visit
from fleet.contrib.exchange import Body, Incoming, Outgoing, Refusal
from fleet.contrib.uploads import decoded, most_body_bytes, require_own_folder
from fleet.errors import InputError
from fleet.run import Run
from fleet.submission.checks import run_limits

ACTIONS = {**routes.ACTIONS, "resume": ("POST", "runs/<run_id>/resume"), "table": ("GET", "runs/<run_id>/table")}

_LIMITS: Any = Field(
    default_factory=dict, description="A run's own keys of `[limits]`. None may be above the server's."
)


class Start(Body):
    goal: str = Field(default="", description="Optional with a plan.")
    plan: dict[str, Any] | list[Any] | None = Field(default=None, description="Runs as it is, with no planner.")
    id: str | None = Field(default=None, description="The same id with the same request gives the run that exists.")
    after: str | None = Field(default=None, description="The id of a run to follow up.")
    scope: str | None = Field(default=None, description="A token that has a scope can name no other.")
    limits: dict[str, Any] = _LIMITS
    files: dict[str, str] = Field(default_factory=dict, description="Contents in base64, by name.")
    output: dict[str, Any] | None = Field(default=None, description="A JSON Schema for the result's `output`.")
    hold: bool = Field(default=False, description="Wait for a person to approve the plan.")


class Resume(Body):
    task: str | None = Field(default=None, description="Run this task again, and what depends on it.")
    limits: dict[str, Any] = _LIMITS


class ServiceRoutes(routes.Routes):
    hidden: ClassVar[dict[str, Any]] = {"metadata": True}

    def start(self, caller: Caller, request: Incoming) -> Run:
        fleet = self.fleet()
        asked = request.body(Start, most_body_bytes(fleet.settings))
        scope = _narrowed(caller, asked.scope).scope
        if asked.after is not None:
            earlier = caller.run(fleet, asked.after).summary()
            scope = earlier.scope if scope is None else scope
        if asked.files:
            require_own_folder(fleet, asked.after)
        _check_limits(fleet, asked.limits, has_plan=asked.plan is not None)
        return fleet.submit(**{**dict(asked), "scope": scope or "", "files": decoded(asked.files)})

    def list_runs(self, caller: Caller, request: Incoming) -> Outgoing:
        return super().list_runs(_narrowed(caller, request.query.get("scope")), request)

    def act(self, action: str, caller: Caller, run: Run, request: Incoming) -> Outgoing:
        if action == "table":
            return export(Visit(self.fleet(), caller, request))
        if action == "resume":
            asked = request.body(Resume)
            has_plan = self.fleet().parts.reader(run.id).head()[1].supplied_plan
            _check_limits(self.fleet(), asked.limits, has_plan=has_plan)
            run.resume(asked.task, limits=asked.limits)
        return super().act(action, caller, run, request)


def _narrowed(caller: Caller, scope: str | None) -> Caller:
    if scope is None:
        return caller
    if caller.scope not in (None, scope):
        raise Refusal(403, "This token is for another scope.")
    return replace(caller, scope=scope)


def _check_limits(fleet: Fleet, asked: Mapping[str, Any], *, has_plan: bool) -> None:
    own = fleet.settings.limits
    wanted = run_limits(fleet.parts, own, asked)
    for name in asked:
        value, most = getattr(wanted, name), getattr(own, name)
        if name == "retention_days" and value != most:
            raise InputError("retention_days is the server's to set: a shorter one would erase the record of a run.")
        if name == "max_replans":
            value, most = (int(not has_plan) if each is None else each for each in (value, most))
        # For these two, zero is the least. For the rest it turns the limit off.
        if value > most if name in ("max_replans", "retry_missing") else most and not 0 < value <= most:
            raise InputError(f"{name} = {asked[name]} is above this server's limit, which is {most}.")
