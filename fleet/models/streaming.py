"""Putting a stream of server-sent events together into the completion that an unstreamed call would give."""

import json
from collections.abc import Callable
from typing import Any

from fleet.models.answer import as_object, content_text, first_object
from fleet.models.cleaning import clean_text
from fleet.models.endpoints import Redactor
from fleet.models.errors import TryLater
from fleet.models.reasoning import TAGS

# Fields whose value is repeated in each piece, not continued.
_LABELS = {"role", "id", "type", "index", "format", "channel"}


class Assembly:
    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        self.done = False
        # Roughly the bytes held, which the caller bounds.
        self.size = 0
        self._on_text = on_text
        self._line = bytearray()
        self._data = ""
        self._text: list[str] = []
        self._message: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        self._call_at: dict[str, dict[str, Any]] = {}
        self._finish: Any = None
        self._rest: dict[str, Any] = {}

    def feed(self, chunk: bytes) -> None:
        self._line += chunk
        self.size += len(chunk)
        if b"\n" in chunk:
            *lines, self._line = self._line.split(b"\n")
            for line in lines:
                self.size -= len(line) + 1
                self._take_line(line.decode("utf-8", "replace").strip())

    def completion(self) -> dict[str, Any]:
        self.feed(b"\n\n")
        if not (self.done or self._finish):
            raise TryLater("the stream ended before the reply did")
        message = {**self._message, "content": "".join(self._text), "tool_calls": self._calls}
        started = self._text or self._calls or self._message or self._finish
        return {**self._rest, "choices": [{"message": message, "finish_reason": self._finish}] if started else []}

    def _take_line(self, line: str) -> None:
        if not line and self._data:
            raise TryLater("a part of the stream is not JSON")
        if self.done or not line.startswith(("data:", "error:")):
            return
        field, _, value = line.partition(":")
        self._data += value.strip()
        self.done = self._data == "[DONE]"
        try:
            event = {} if self.done else json.loads(self._data, strict=False)
        except (ValueError, RecursionError):
            self.size += len(line)
            return  # an event may go on in the next line
        self._data = ""
        self._take_event({"error": event} if field == "error" else first_object(event))

    def _take_event(self, event: dict[str, Any]) -> None:
        choice = first_object(event.get("choices"))
        if usage := event.get("usage") or choice.get("usage") or as_object(event.get("x_groq")).get("usage"):
            self._rest["usage"] = usage
        if error := event.get("error") or choice.get("error") or (event.get("object") == "error" and event):
            self._rest["error"] = error
            self.done = True
        self._finish = choice.get("finish_reason") or self._finish
        delta = dict(as_object(choice.get("delta") or (None if self._text or self._calls else choice.get("message"))))
        self.size += len(str(delta)) // 2
        if text := content_text(delta.pop("content", None)):
            self._text.append(text)
            if self._on_text:
                self._on_text(text)
        calls = delta.pop("tool_calls", None)
        for piece in calls if isinstance(calls, list) else ():
            self._take_call(as_object(piece))
        delta.pop("role", None)
        _extend(self._message, delta)

    def _take_call(self, piece: dict[str, Any]) -> None:
        index = str(piece.get("index"))
        call = self._call_at.get(index)
        if call is None or _starts_another(call, piece):
            call = self._call_at[index] = {}
            self._calls.append(call)
        _extend(call, piece)


def _starts_another(call: dict[str, Any], piece: dict[str, Any]) -> bool:
    """Some servers give every call the same index, or none."""
    old, new = as_object(call.get("function")), as_object(piece.get("function"))
    if not (old.get("name") and new.get("name")):
        return False
    if piece.get("id") and call.get("id") and piece["id"] != call["id"]:
        return True
    return str(old.get("arguments")).rstrip().endswith("}") and str(new.get("arguments")).lstrip().startswith("{")


def _extend(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for field, value in piece.items():
        held = whole.get(field)
        if value is None or (held and field in _LABELS) or (field == "name" and held == value):
            continue
        if isinstance(held, str) and isinstance(value, str):
            whole[field] = held + value
        elif isinstance(held, dict) and isinstance(value, dict):
            _extend(held, value)
        elif isinstance(held, list) and isinstance(value, list):
            for item in value:
                if held and _continues(as_object(held[-1]), as_object(item)):
                    _extend(held[-1], item)
                else:
                    held.append(item)
        elif value or not held:
            whole[field] = value


def _continues(last: dict[str, Any], item: dict[str, Any]) -> bool:
    """OpenRouter sends the text of one `reasoning_details` entry in pieces."""
    same = all(last.get(label) == item.get(label) for label in ("type", "index"))
    return same and "index" in item and "data" not in item


class LiveText:
    """Passes a reply's text on as it arrives, without leading reasoning, and without a key split between pieces."""

    def __init__(self, on_text: Callable[[str], None], redact: Redactor) -> None:
        self._on_text = on_text
        self._redact = redact
        self._held = ""
        self._answering = False

    def __call__(self, piece: str) -> None:
        self._held += piece
        if self._answering or self._skip_reasoning():
            self._held = self._redact(self._held)
            end = len(self._held) - self._redact.longest
            if end > 0 and "\ud800" <= self._held[end - 1] <= "\udbff":
                end -= 1
            self._pass_on(end)

    def finish(self) -> None:
        if self._answering:
            self._pass_on(len(self._held))

    def _pass_on(self, end: int) -> None:
        if end > 0:
            text, self._held = self._held[:end], self._held[end:]
            self._on_text(clean_text(text))

    def _skip_reasoning(self) -> bool:
        self._held = self._held.lstrip()
        for tag in TAGS:
            opening, closing = f"<{tag}>", f"</{tag}>"
            if opening.startswith(self._held):
                return False
            if self._held.startswith(opening):
                reasoning, closed, rest = self._held[len(opening) :].partition(closing)
                self._held = rest if closed else opening + reasoning[-len(closing) :]
                return bool(closed) and self._skip_reasoning()
        self._answering = True
        return True
