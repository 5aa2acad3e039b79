"""Finding out what each configured model can do, with a few small requests and no Redis."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fleet.errors import SettingsError
from fleet.frozen import Frozen
from fleet.models.completion import Completion
from fleet.models.endpoints import DEFAULT, Redactor, Target, find_targets
from fleet.models.errors import BadReply, ModelError, TryLater
from fleet.models.exchange import Caller, Reply, Request
from fleet.models.prices import find_tariff
from fleet.models.quota.ticket import Ticket
from fleet.models.replies.response import as_object
from fleet.models.replies.structured import read_json
from fleet.models.route import Outcome, Route
from fleet.settings import Role, Settings

SECONDS = 60
# Enough for a short spell of reasoning.
CAP = 2048

_TOOL = {
    "name": "add",
    "description": "Add two numbers.",
    "parameters": {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}},
}
_SCHEMA = {"type": "object", "properties": {"sum": {"type": "number"}}, "required": ["sum"]}


class EndpointReport(Frozen):
    """One model at one endpoint. With an `error`, what it can do is unknown."""

    endpoint: str
    url: str = ""
    model: str = ""
    roles: list[str]
    error: str | None = None
    seconds: float | None = None
    api: str | None = None
    tools: bool | None = None
    # Why a request with tools failed, if it did.
    tools_error: str | None = None
    # json_schema, json_object, prompt (JSON comes when the prompt asks for it), or none
    structured_output: str | None = None
    streaming: bool | None = None
    reports_usage: bool | None = None
    priced: bool | None = None

    def describe(self) -> str:
        if self.error:
            return self.error
        facts = {"tool calls": self.tools, "streaming": self.streaming, "usage": self.reports_usage}
        said = [f"{name}: {'yes' if fact else 'no'}" for name, fact in facts.items()]
        said += [f"structured output: {self.structured_output}", f"price: {'known' if self.priced else 'unknown'}"]
        return f"{self.model} at {self.url} ({self.api}) answered in {self.seconds:.1f} s; {', '.join(said)}"


def probe_endpoints(settings: Settings, roles: Iterable[Role]) -> list[EndpointReport]:
    """A report for each model that a role may use, and for each other endpoint in the settings."""
    users: dict[str, dict[str, tuple[Target, list[str]]]] = {}
    faults: dict[tuple[str, str], list[str]] = {}

    def add(role: Role, names: list[str]) -> None:
        try:
            for target in find_targets(settings, role):
                users.setdefault(target.provider.name, {}).setdefault(target.model, (target, []))[1].extend(names)
        except SettingsError as error:
            faults.setdefault((role.endpoint or DEFAULT, str(error)), []).extend(names)

    for role in roles:
        if role.function is None:
            add(role, [role.name])
    for name, table in settings.endpoints.items():
        if table.model and name not in {*users, *(endpoint for endpoint, _ in faults)}:
            add(Role("probe", endpoint=name), [])

    def probe(models: dict[str, tuple[Target, list[str]]]) -> list[EndpointReport]:
        return [_Probe(settings, target).report(names) for target, names in models.values()]

    with ThreadPoolExecutor() as pool:
        reports = [report for group in pool.map(probe, users.values()) for report in group]
    return reports + [EndpointReport(endpoint=name, roles=names, error=text) for (name, text), names in faults.items()]


class _Unmetered:
    """Leave to send, in place of the accounts in Redis. It keeps to the endpoint's rate, and notes what is learnt."""

    def __init__(self, rate: float) -> None:
        self.quirks: dict[str, str] = {}
        self._gap = 1.1 / rate if rate else 0
        self._next_at = 0.0

    @contextmanager
    def ticket(self) -> Iterator[Ticket]:
        time.sleep(max(0, self._next_at - time.monotonic()))
        self._next_at = time.monotonic() + self._gap
        ticket = Ticket(cap=CAP, quirks=dict(self.quirks))
        yield ticket
        self.quirks |= ticket.learnt
        if ticket.rate_limited:
            raise TryLater("it answered 429 (rate limit)")

    def sent(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class _Watched(Route):
    outcomes: list[Outcome] = field(default_factory=list)

    def send(self, *args: Any, **options: Any) -> Outcome:
        self.outcomes.append(super().send(*args, **options))
        return self.outcomes[-1]


class _Probe:
    """It asks as a worker does, so that it steps down, switches API and fails as a worker would."""

    def __init__(self, settings: Settings, target: Target) -> None:
        from fleet.models.apis.transport import Transport

        provider, redact = target.provider, Redactor(settings)
        self._seconds = min(SECONDS, settings.limits.model_timeout or SECONDS)
        leave = _Unmetered(provider.options.requests_per_second)
        self._route = _Watched(
            target=target,
            tariff=find_tariff(settings, provider.name, provider.address, target.model),
            transport=Transport(provider, redact),
            admit=lambda *_: leave,
            redact=redact,
        )

    @property
    def _latest(self) -> Outcome:
        return self._route.outcomes[-1]

    def report(self, roles: list[str]) -> EndpointReport:
        provider, model = self._route.target.provider, self._route.target.model
        known: dict[str, Any] = {"endpoint": provider.name, "url": provider.address, "model": model, "roles": roles}
        started = time.monotonic()
        try:
            self._ask("Say OK.")
            return EndpointReport(
                **known,
                seconds=time.monotonic() - started,
                reports_usage=bool(as_object(self._latest.answer.body).get("usage")),
                **self._tools(),
                api=self._latest.sending.api.name,
                structured_output=self._structured_output(),
                streaming=self._streams(),
                priced=self._route.tariff is not None,
            )
        except ModelError as error:
            return EndpointReport(**known, error=self._route.redact(f"model {model!r} at {provider.address}: {error}."))
        finally:
            self._route.transport.close()

    def _tools(self) -> dict[str, Any]:
        try:
            reply = self._ask("Use the tool to add 2 and 3.", tools=[_TOOL])
        except ModelError as error:
            return {"tools": False, "tools_error": self._route.redact(str(error))}
        return {"tools": any(not call.fault for call in reply.calls)}

    def _structured_output(self) -> str:
        try:
            value = read_json(self._ask("What is 2 + 3?", schema=_SCHEMA).text)
        except (ModelError, ValueError):
            return "none"
        return (self._latest.sending.prompt.format or "prompt") if "sum" in as_object(value) else "none"

    def _streams(self) -> bool:
        try:
            self._ask("Say OK.", stream=True)
        except ModelError:
            return False
        return "event-stream" in self._latest.answer.headers.get("content-type", "")

    def _ask(self, text: str, *, stream: bool = False, **more: Any) -> Reply:
        messages = [{"role": "user", "content": text}]
        request = Request(role=Role("probe", max_output_tokens=CAP), purpose="probe", messages=messages, **more)
        call = Completion(self._route, request, Caller(run_id=""), seconds=self._seconds, stream=stream, lessons={})
        try:
            return call.run()
        except BadReply:  # it answered, however poorly
            if not self._route.outcomes:  # but nothing could be read
                raise
            return Reply(message={}, model=self._route.target.model)
