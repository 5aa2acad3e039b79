"""What the ready routes do, whichever framework serves them."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import ConfigDict, Field, ValidationError

from fleet.client import Fleet
from fleet.contrib.sse import HEADERS, aevent_stream, event_stream
from fleet.errors import Conflict, InputError, RedisUnavailable, RunNotFound, SettingsError
from fleet.frozen import Frozen, describe_errors
from fleet.plans.reading import dump_plan
from fleet.run import Run

log = logging.getLogger(__name__)

# The longest goal fits, with every character escaped.
MOST_BODY_BYTES = 256_000
MOST_RUNS_A_PAGE = 100

# Each action's method and path. Both frameworks spell a path's parameters this way.
ACTIONS = {
    "list": ("GET", "runs"),
    "start": ("POST", "runs"),
    "read": ("GET", "runs/<run_id>"),
    "follow": ("GET", "runs/<run_id>/events"),
    "download": ("GET", "runs/<run_id>/files/<path:name>"),
    "cancel": ("POST", "runs/<run_id>/cancel"),
    "answer": ("POST", "runs/<run_id>/answer"),
    "approve": ("POST", "runs/<run_id>/approve"),
    "reject": ("POST", "runs/<run_id>/reject"),
}

# Each is given the framework's own request.
Permit = Callable[[Any, str], bool]
Scope = Callable[[Any], str | int | None]
Options = Callable[[Any], Mapping[str, Any]]

_HOSTS_OWN = {"scope": True, "metadata": True}


class _Input(Frozen):
    model_config = ConfigDict(extra="forbid")


class _Start(_Input):
    goal: str
    after: str | None = None


class _Answer(_Input):
    text: str


class _Approve(_Input):
    # Always named, so that a late click cannot approve a call that its user never saw.
    call: str = Field(min_length=1, max_length=64)


class _Reject(_Approve):
    reason: str = ""


class _Page(Frozen):
    status: str | None = Field(default=None, max_length=64)
    limit: int = Field(default=20, ge=1, le=MOST_RUNS_A_PAGE)
    before: str | None = None


_Shape = TypeVar("_Shape", bound=Frozen)


@dataclass(frozen=True, kw_only=True)
class Incoming:
    native: Any
    query: Mapping[str, str]
    last_event_id: str | None
    media_type: str
    # Reads at most so many bytes of the body.
    read: Callable[[int], bytes]
    run_id: str = ""
    name: str = ""
    is_async: bool = False


@dataclass(frozen=True)
class Outgoing:
    status: int
    # Bytes, or an iterator of text.
    body: Any
    headers: Mapping[str, str] = field(default_factory=dict)


class _Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def refusal(status: int, text: str) -> Outgoing:
    return _json({"error": text}, status)


@dataclass(frozen=True)
class Routes:
    fleet: Callable[[], Fleet]
    permit: Permit | None
    scope: Scope | None
    options: Options | None

    def handle(self, action: str, request: Incoming) -> Outgoing:
        try:
            scope = self._admit(action, request.native)
            if action == "start":
                return self._start(scope, _body(request, _Start), request.native)
            if action == "list":
                return self._list(scope, _parse(_Page, request.query))
            return _act(action, self._own_run(scope, request.run_id), request)
        except _Refusal as refused:
            return refusal(refused.status, str(refused))
        except RunNotFound:
            return refusal(404, "There is no such run.")
        except InputError as error:
            return refusal(400, str(error))
        except Conflict as error:
            return refusal(409, str(error))
        except RedisUnavailable as error:
            log.error("%s", error)  # it names the server
            return refusal(503, "Runs are unavailable just now. Try again shortly.")

    def _admit(self, action: str, request: Any) -> str:
        if self.permit is None or self.scope is None:
            raise _Refusal(403, "These routes refuse everything until they are given `permit` and `scope`.")
        allowed: object = self.permit(request, action)
        if allowed and allowed is not True:
            # A redirect to the login page, a method that was not called and a coroutine are all true.
            raise SettingsError(f"`permit` must return True or False, not a {type(allowed).__name__}.")
        scope: object = self.scope(request) if allowed else None
        if scope is None or scope == "":
            raise _Refusal(403, "You may not do this.")
        if isinstance(scope, bool) or not isinstance(scope, str | int):
            # Two users' objects may well print alike.
            raise SettingsError(f"`scope` must return text or a number, not a {type(scope).__name__}.")
        return str(scope)

    def _own_run(self, scope: str, run_id: str) -> Run:
        run = self.fleet().get(run_id)
        if run.summary().scope != scope:
            raise RunNotFound
        return run

    def _start(self, scope: str, asked: _Start, request: Any) -> Outgoing:
        if not asked.goal.strip():
            raise InputError("The goal is empty.")
        if asked.after is not None:
            self._own_run(scope, asked.after)
        options = self.options(request) if self.options else {}
        if taken := sorted(options.keys() & {"goal", "after", "scope", "id"}):
            raise SettingsError(f"`options` cannot set {taken[0]!r}: the route does.")
        run = self.fleet().submit(asked.goal, after=asked.after, scope=scope, **options)
        return _json(run.summary().model_dump(mode="json", exclude=_HOSTS_OWN), 201)

    def _list(self, scope: str, page: _Page) -> Outgoing:
        if page.before:
            self._own_run(scope, page.before)
        runs = self.fleet().runs(scope=scope, status=page.status or None, limit=page.limit, before=page.before)
        shown = [run.model_dump(mode="json", exclude=_HOSTS_OWN) for run in runs]
        return _json({"runs": shown, "next": runs[-1].run_id if len(runs) == page.limit else None})


def _act(action: str, run: Run, request: Incoming) -> Outgoing:
    match action:
        case "follow":
            stream = aevent_stream if request.is_async else event_stream
            return Outgoing(200, stream(run, request.last_event_id or request.query.get("after")), HEADERS)
        case "download":
            return _download(run, request.name)
        case "cancel":
            _body(request, _Input)
            run.cancel()
        case "answer":
            run.answer(_body(request, _Answer).text)
        case "approve":
            run.approve(call=_body(request, _Approve).call)
        case "reject":
            rejection = _body(request, _Reject)
            run.reject(call=rejection.call, reason=rejection.reason)
    result = run.status()
    hidden: Any = {**_HOSTS_OWN, "tasks": {"__all__": {"metadata": {"worker"}}}}
    held = run.plan() if any(approval.task_id is None for approval in result.approvals) else None
    return _json({**result.model_dump(mode="json", exclude=hidden), "held_plan": held and dump_plan(held)})


def _download(run: Run, name: str) -> Outgoing:
    try:
        data = run.read_file(name)
    except InputError:
        raise _Refusal(404, "The run has no such file.") from None
    # A model wrote it, so no browser may show it as a page of this site.
    headers = {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}",
    }
    return Outgoing(200, data, _guarded(headers))


def _body(request: Incoming, shape: type[_Shape]) -> _Shape:
    # Another site's form cannot send this type, and its scripts need the host's leave.
    if request.media_type != "application/json":
        raise _Refusal(415, "Send the body as application/json.")
    if len(raw := request.read(MOST_BODY_BYTES + 1)) > MOST_BODY_BYTES:
        raise _Refusal(413, f"The body is over {MOST_BODY_BYTES:,} bytes.")
    return _parse(shape, raw or b"{}")


def _parse(shape: type[_Shape], given: bytes | Mapping[str, str]) -> _Shape:
    try:
        return shape.model_validate_json(given) if isinstance(given, bytes) else shape.model_validate(given)
    except ValidationError as error:
        raise InputError(f"Wrong request: {describe_errors(error):.500}.") from None


def _json(value: Any, status: int = 200) -> Outgoing:
    return Outgoing(status, json.dumps(value).encode(), _guarded({"Content-Type": "application/json"}))


def _guarded(headers: dict[str, str]) -> dict[str, str]:
    return {**headers, "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
