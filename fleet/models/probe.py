"""Finding out what each configured model can do, with a few small requests and no Redis."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from fleet.errors import SettingsError
from fleet.frozen import Frozen
from fleet.models.answer import Answer, as_object
from fleet.models.endpoints import DEFAULT, Redactor, Target, find_targets
from fleet.models.errors import ModelError
from fleet.models.exchange import Request
from fleet.models.faults import Kind, find_fault
from fleet.models.parameters import OFF, build_body, encode, step_down
from fleet.models.prices import find_tariff
from fleet.models.replies import read_turn
from fleet.models.route import as_error, not_a_reply
from fleet.models.structured import read_json
from fleet.settings import Role, Settings

SECONDS = 20
# Enough for a short spell of reasoning.
CAP = 512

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
    tools: bool | None = None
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
        return f"{self.model} at {self.url} answered in {self.seconds:.1f} s; {', '.join(said)}"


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


class _Probe:
    def __init__(self, settings: Settings, target: Target) -> None:
        from fleet.models.transport import Transport

        self._settings = settings
        self._target = target
        self._transport = Transport(target.provider)
        self._redact = Redactor(settings)
        self._quirks: dict[str, str] = {}
        self._next_at = 0.0

    def report(self, roles: list[str]) -> EndpointReport:
        provider, model = self._target.provider, self._target.model
        known: dict[str, Any] = {"endpoint": provider.name, "url": provider.address, "model": model, "roles": roles}
        started = time.monotonic()
        try:
            answer = self._send(_request("Say OK."))
            return EndpointReport(
                **known,
                seconds=time.monotonic() - started,
                reports_usage=bool(as_object(answer.body).get("usage")),
                tools=self._calls_tools(),
                structured_output=self._structured_output(),
                streaming=self._streams(),
                priced=find_tariff(self._settings, provider.name, provider.address, model) is not None,
            )
        except ModelError as error:
            return EndpointReport(**known, error=self._redact(f"model {model!r} at {provider.address}: {error}."))
        finally:
            self._transport.close()

    def _calls_tools(self) -> bool:
        request = replace(_request("Use the tool to add 2 and 3."), tools=[_TOOL])
        try:
            return any(not call.fault for call in read_turn(self._send(request).choice, request, self._redact)[1])
        except ModelError:
            return False

    def _structured_output(self) -> str:
        request = replace(_request("What is 2 + 3?"), schema=_SCHEMA)
        try:
            value = read_json(read_turn(self._send(request).choice, request, self._redact)[0])
        except (ModelError, ValueError):
            return "none"
        mode = self._quirks.get("response_format", "json_schema")
        return "none" if "sum" not in as_object(value) else "prompt" if mode == OFF else mode

    def _streams(self) -> bool:
        try:
            return "event-stream" in self._send(_request("Say OK."), stream=True).headers.get("content-type", "")
        except ModelError:
            return False

    def _send(self, request: Request, *, stream: bool = False) -> Answer:
        options = self._target.provider.options
        seconds = min(SECONDS, self._settings.limits.model_timeout or SECONDS)
        while True:
            body = build_body(
                request,
                request.messages,
                model=self._target.model,
                endpoint=options,
                quirks=self._quirks,
                cap=CAP,
                stream=stream,
            )
            time.sleep(max(0, self._next_at - time.monotonic()))
            self._next_at = time.monotonic() + (1.1 / options.requests_per_second if options.requests_per_second else 0)
            headers = {"X-Fleet-Purpose": "probe"}
            answer = self._transport.post("chat/completions", encode(body), headers, seconds=seconds)
            if (fault := find_fault(answer, self._redact)) is None:
                if not answer.choice:
                    raise not_a_reply(answer, self._redact)
                return answer
            if fault.kind is not Kind.INVALID or not (change := step_down(body, self._quirks, fault.detail)):
                raise as_error(fault, self._target)
            self._quirks |= change


def _request(text: str) -> Request:
    return Request(role=Role("probe"), purpose="work", messages=[{"role": "user", "content": text}])
