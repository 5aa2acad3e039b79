"""What a request says to one model, given what that model is known to refuse.

What is learnt about one model at one endpoint is its quirks. Each maps a part of the request to what is sent instead.
"""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from fleet.models.apis import CHAT
from fleet.models.apis.neutral import Api, Prompt, parts_of, text_part, without_images
from fleet.models.apis.schemas import portable
from fleet.models.endpoints import Target
from fleet.models.exchange import Message, OwnOptions, Request
from fleet.models.replies.response import as_object
from fleet.text.encoding import digest, encode

Quirks = Mapping[str, str]
OFF = "off"
# A smaller output cap than this is not worth a call.
LEAST_OUTPUT = 128
NO_IMAGE = "[An image was left out, since this model cannot be shown it. Say that it is unread. Do not guess at it.]"
STANDARD_FIELDS = ("role", "content", "tool_calls", "tool_call_id")

# What Gemini takes for the signature of a call that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def maker(target: Target, api: Api) -> str:
    """The name under which a turn's reasoning is sealed."""
    return digest(target.key, api.name)


@lru_cache(maxsize=512)
def _portable(parameters: bytes) -> dict[str, Any]:
    """Every turn of every task offers the same few tools. The result is shared, so nothing may change it."""
    return portable(json.loads(parameters))


def prepare(request: Request, *, target: Target, api: Api, quirks: Quirks, cap: int, stream: bool) -> Prompt:
    role, messages = request.role, _history(request.messages, maker(target, api), quirks)
    if "images" in quirks or not target.provider.options.images:
        messages = [without_images(message, NO_IMAGE) for message in messages]
    mode, schema, own = None, None, request.own or OwnOptions()
    if request.schema is not None and (request.own or not request.tools):
        mode = quirks.get("response_format", own.format)
        if mode != "json_schema" or (schema := api.fit_schema(request.schema)) is None:
            messages = _with_schema(messages, request.schema)
            is_object = request.schema.get("type", "object") == "object"
            mode = mode if mode == "json_object" and is_object and api.sdk == "openai" else None
    if "system" in quirks:
        messages = _without_system(messages)
    tools = () if request.tools_off and "tool_choice" in quirks else request.tools
    # `max_tokens` comes first because it fails loudly: Ollama ignores the newer name, and would have no cap.
    cap_name = quirks.get("cap_name", "max_tokens")
    stream = quirks.get("stream", "on" if stream else OFF) != OFF
    # OpenAI and most others cache by themselves. Anthropic's models must be asked to, also through OpenRouter.
    must_ask = api.sdk == "anthropic" or (api is CHAT and target.model.startswith("anthropic/"))
    return Prompt(
        model=target.model,
        messages=messages,
        tools=[{**tool, "parameters": _portable(encode(as_object(tool.get("parameters"))))} for tool in tools],
        tools_off=request.tools_off,
        must_call=own.must_call and "tool_choice" not in quirks,
        format=mode,
        schema=schema,
        schema_name=request.purpose,
        strict=own.strict,
        cap=0 if cap_name == OFF else min(cap, int(quirks.get("cap", cap))),
        cap_name=cap_name,
        temperature=None if "temperature" in quirks else role.temperature,
        effort=None if f"effort:{role.reasoning_effort}" in quirks else role.reasoning_effort,
        tuning=own.tuning,
        thinking="thinking" not in quirks,
        cache=must_ask and "cache" not in quirks,
        stream=stream,
        stream_usage=stream and "stream_options" not in quirks,
    )


def _history(messages: Sequence[Message], made_by: str, quirks: Quirks) -> list[Message]:
    """A turn's reasoning goes back to its maker alone. A turn that names none is taken for this model's."""
    history = []
    for message in messages:
        if message["role"] == "assistant":
            if "provider_fields" in quirks or as_object(message.get("sealed")).get("by", made_by) != made_by:
                message = _standard_only(message)
            if message.get("tool_calls") and "needs_signature" in quirks:
                message = {**message, "tool_calls": [_UNSIGNED | call for call in message["tool_calls"]]}
            if message.get("tool_calls") and "needs_reasoning" in quirks:
                message = {"reasoning_content": "", **message}
        history.append(message)
    return history


def _with_schema(messages: Sequence[Message], schema: dict[str, Any]) -> list[Message]:
    """At the end, so that the start stays as the provider cached it. JSON mode also needs the word in the prompt."""
    note = {"role": "user", "content": f"Reply with JSON only, fitting this JSON Schema: {encode(schema).decode()}"}
    return [*messages[:-1], _joined(messages[-1], note)] if messages[-1]["role"] == "user" else [*messages, note]


def _standard_only(message: Message) -> Message:
    kept = {field: message[field] for field in STANDARD_FIELDS if field in message}
    if calls := kept.get("tool_calls"):
        kept["tool_calls"] = [{field: call[field] for field in ("id", "type", "function")} for call in calls]
    return kept


def _without_system(messages: Sequence[Message]) -> list[Message]:
    """Models without a system role also tend to need turns that alternate."""
    merged: list[Message] = []
    for message in messages:
        turn = {**message, "role": "user"} if message["role"] == "system" else message
        if merged and merged[-1]["role"] == turn["role"] == "user":
            turn = _joined(merged.pop(), turn)
        merged.append(turn)
    return merged


def _joined(first: Message, second: Message) -> Message:
    if isinstance(first["content"], str) and isinstance(second["content"], str):
        return {**first, "content": f"{first['content']}\n\n{second['content']}"}
    return {**first, "content": [*parts_of(first), text_part("\n\n"), *parts_of(second)]}
