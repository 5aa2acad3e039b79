"""A request's body, and how it steps down when an endpoint refuses a part of it.

What is learnt about one model at one endpoint is its quirks. Each maps a part of the request to what is sent instead.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fleet.models.exchange import Message, Request
from fleet.settings.models import Endpoint

Quirks = Mapping[str, str]
OFF = "off"
# A smaller output cap than this is not worth a call.
LEAST_OUTPUT = 128

_STANDARD = ("role", "content", "tool_calls", "tool_call_id")
_CAP = re.compile(r"max_?(completion_|output_?|new_)?tokens")
_CAP_RANGE = re.compile(r"(?:at most|or equal to|<=|> |\[1, ?|between 1 and|maximum(?: value)? (?:of|is))[ `]*(\d+)")
_UNKNOWN = re.compile(r"unsupported|not supported|not support|unrecognized|unknown|not permitted|not allowed|instead")
_FORMAT = re.compile(r"response.?(format|schema|mime)|json.?(schema|object|mode)|structured.output|guided|grammar")
_NEEDS_STREAM = re.compile(r"non-stream|only supports? stream|stream\W+ must be (set to )?\W?true")
_NO_SYSTEM = re.compile(r"system (role|message|prompt)s? (is |are )?not|not support\W+system|developer instruction")
_WINDOW = re.compile(r"maximum context length (?:is|of) (\d+)")
_INPUT = re.compile(r"(\d+) (?:in the messages|input tokens|of text input|tokens from the input|in your prompt)")


def encode(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str).encode("utf-8", "replace")


def build_body(
    request: Request,
    messages: Sequence[Message],
    *,
    model: str,
    endpoint: Endpoint,
    quirks: Quirks,
    cap: int,
    stream: bool,
) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model}
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    elif request.schema is not None:
        mode = quirks.get("response_format", "json_schema")
        if mode == "json_schema":
            body["response_format"] = {"type": mode, "json_schema": {"name": request.purpose, "schema": request.schema}}
        else:
            messages = _with_schema(messages, request.schema)
            if mode == "json_object" and request.schema.get("type", "object") == "object":
                body["response_format"] = {"type": mode}
    if "provider_fields" in quirks:
        messages = [_standard_only(message) for message in messages]
    if "system" in quirks:
        messages = _without_system(messages)
    body["messages"] = messages
    # `max_tokens` comes first because it fails loudly: Ollama ignores the newer name, and would have no cap.
    if cap and (name := quirks.get("cap_name", "max_tokens")) != OFF:
        body[name] = min(cap, int(quirks.get("cap", cap)))
    if request.role.temperature is not None and "temperature" not in quirks:
        body["temperature"] = request.role.temperature
    if quirks.get("stream", "on" if stream else OFF) != OFF:
        body["stream"] = True
        if "stream_options" not in quirks:
            body["stream_options"] = {"include_usage": True}
    return body | endpoint.extra_body


def step_down(body: Mapping[str, Any], quirks: Quirks, detail: str) -> dict[str, str]:
    """What to change after a refusal. Nothing, unless the refusal names a part that was sent."""
    change = _change(body, detail.lower())
    if "stream" in change and "stream" in quirks:
        return {}  # refused both ways
    return {part: value for part, value in change.items() if quirks.get(part) != value}


def _change(body: Mapping[str, Any], text: str) -> dict[str, str]:
    if "response_format" in body and _FORMAT.search(text):
        return {"response_format": "json_object" if body["response_format"]["type"] == "json_schema" else OFF}
    for part in ("temperature", "stream_options"):
        if part in body and part in text:
            return {part: OFF}
    name = "max_tokens" if "max_tokens" in body else "max_completion_tokens"
    if name in body and _CAP.search(text):
        if (most := _CAP_RANGE.search(text)) and 0 < int(most[1]) < body[name]:
            return {"cap": most[1]}
        if _UNKNOWN.search(text):
            return {"cap_name": "max_completion_tokens" if name == "max_tokens" else OFF}
    if "stream" not in body and _NEEDS_STREAM.search(text):
        return {"stream": "on"}
    if "stream" in body and re.search(r"\bstream(ing)?\b", text):
        return {"stream": OFF}
    if _NO_SYSTEM.search(text) and any(message["role"] == "system" for message in body["messages"]):
        return {"system": OFF}
    turns = [part for message in body["messages"] for part in (message, *(message.get("tool_calls") or ()))]
    own = {field for turn in turns for field in turn} - {*_STANDARD, "id", "type", "function"}
    if _UNKNOWN.search(text) and any(field.lower() in text for field in own):
        return {"provider_fields": OFF}
    return {}


def holds_for_others(detail: str) -> bool:
    """A refusal of one schema says nothing about the next."""
    return not re.search(r"invalid (json.)?schema|schema is invalid", detail.lower())


def room_for_output(detail: str) -> int:
    """The tokens left beside the input, where an overflow's text gives the figures."""
    window, used = _WINDOW.search(detail), _INPUT.search(detail)
    return int(window[1]) - int(used[1]) if window and used else 0


def _with_schema(messages: Sequence[Message], schema: dict[str, Any]) -> list[Message]:
    """At the end, so that the start stays as the provider cached it. JSON mode also needs the word in the prompt."""
    note = f"Reply with JSON only, fitting this JSON Schema: {encode(schema).decode()}"
    last = messages[-1]
    if last["role"] == "user" and isinstance(last["content"], str):
        return [*messages[:-1], {**last, "content": f"{last['content']}\n\n{note}"}]
    return [*messages, {"role": "user", "content": note}]


def _standard_only(message: Message) -> Message:
    kept = {field: message[field] for field in _STANDARD if field in message}
    if calls := kept.get("tool_calls"):
        kept["tool_calls"] = [{field: call[field] for field in ("id", "type", "function")} for call in calls]
    return kept


def _without_system(messages: Sequence[Message]) -> list[Message]:
    """Models without a system role also tend to need turns that alternate."""
    merged: list[Message] = []
    for message in messages:
        turn = {**message, "role": "user"} if message["role"] == "system" else message
        if merged and merged[-1]["role"] == turn["role"] == "user":
            turn = {**turn, "content": f"{merged.pop()['content']}\n\n{turn['content']}"}
        merged.append(turn)
    return merged
