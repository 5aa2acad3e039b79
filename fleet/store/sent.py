"""What each model call was sent, kept beside its reply without storing the conversation again.

A call records only the messages that follow those it shares with an earlier call. Each of them is one of:

- `{"reply": KEY}`: the model's own turn, which that journal entry holds;
- `{"tool": KEY, ...}`: a message that quotes the start of that entry's result;
- `{"outputs": [...], "rest": DIGEST}`: a message that quotes tasks' outputs, and what is left without them;
- a digest: any other message, stored once for the whole run, like the tools and the schema.

The history that a failed attempt saves for the next one is a list of the same pieces.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fleet.plans.schema import RESERVED_PREFIX
from fleet.store.packing import pack
from fleet.store.table import compact
from fleet.text.encoding import encode

Message = dict[str, Any]
Entry = dict[str, Any]

# The journal's fields for what is stored once. No task's id can begin like this.
SHARED = f"{RESERVED_PREFIX}sent/"
_LEAST_QUOTED_CHARS = 100
# How the prompts introduce a task's output. One that is quoted in another way is only stored again.
_OUTPUT_TAG = re.compile(r'^<\w+ task="((?:[^"\\\n]|\\.)*)"[^\n]*>\n', re.MULTILINE)
_LOST = {"role": "unknown", "content": "[Redis lost the record of this message.]"}


class SentWriter:
    """One for each run of a step. It builds only on calls that it saw made, since a replayed one may have differed."""

    def __init__(self, *, is_compact: bool = True) -> None:
        self._is_compact = is_compact
        # By the journal's field. These go along with the step's next entry.
        self.unsaved: dict[str, bytes] = {}
        # By task: the outputs that the step has read, and may therefore send.
        self.outputs: dict[str, str] = {}
        self._known: set[str] = set()
        self._last: dict[str, tuple[str, list[Message]]] = {}

    def describe(
        self,
        key: str,
        purpose: str,
        messages: Sequence[Message],
        offered: Mapping[str, Any],
        entries: Sequence[Entry],
        *,
        tools_off: bool = False,
    ) -> dict[str, Any]:
        """The `sent` of the entry `key`, which comes after `entries`. `offered` has its tools and its schema."""
        messages = list(map(_without_images, messages))
        follows, before = self._last.get(purpose, (None, []))
        self._last[purpose] = key, list(messages)
        kept = _alike(before, messages)
        # Calls that have only their instructions in common are separate conversations.
        kept = kept if kept > 1 else 0
        return {
            **({"follows": follows, "kept": kept} if kept else {}),
            "messages": self._pieces(messages[kept:], entries),
            **{name: self._share(value) for name, value in offered.items() if value},
            **({"tools_off": True} if tools_off else {}),
        }

    def stored(self, entry: Entry, entries: Sequence[Entry]) -> bytes:
        """An entry as Redis keeps it, after `entries`."""
        saved = entry["value"].get("saved") if entry["kind"] == "failure" else None
        if self._is_compact and isinstance(saved, dict) and "messages" in saved:
            value = {**entry["value"], "saved": {**saved, "messages": None}}
            entry = {**entry, "value": value, "history": self._pieces(saved["messages"], entries)}
        return self._bytes(compact(entry).encode(errors="replace"))

    def _bytes(self, plain: bytes) -> bytes:
        return pack(plain) if self._is_compact else plain

    def _pieces(self, messages: Sequence[Message], entries: Sequence[Entry]) -> list[dict[str, Any] | str]:
        return [_pointer(message, entries) or self._quoting(message) for message in messages]

    def _quoting(self, message: Message) -> dict[str, Any] | str:
        content, quotes, rest, done = message.get("content"), [], "", 0
        if not self.outputs or not isinstance(content, str):
            return self._share(message)
        for tag in _OUTPUT_TAG.finditer(content):
            task_id, at = re.sub(r"\\(.)", r"\1", tag[1]), tag.end()
            output = self.outputs.get(task_id, "")
            start = output.find(content[at : at + _LEAST_QUOTED_CHARS])
            if at < done or start < 0 or len(output) < _LEAST_QUOTED_CHARS:
                continue
            chars = _alike_text(output[start:], content, at)
            rest, done = rest + content[done:at], at + chars
            quotes.append([len(rest), task_id, _digest(output), start, chars])
        if not quotes:
            return self._share(message)
        return {"outputs": quotes, "rest": self._share({**message, "content": rest + content[done:]})}

    def _share(self, value: object) -> str:
        text = encode(value)
        digest = _digest(text)
        if digest not in self._known:
            self._known.add(digest)
            self.unsaved[SHARED + digest] = self._bytes(text)
        return digest


def _digest(text: str | bytes) -> str:
    return hashlib.sha256(text if isinstance(text, bytes) else text.encode(errors="replace")).hexdigest()[:20]


def _alike_text(text: str, content: str, at: int) -> int:
    return len(text) if content.startswith(text, at) else _alike(text, content[at:])


def _without_images(message: Message) -> Message:
    """The text before an image names its file and page."""
    if not isinstance(message.get("content"), list):
        return message
    return {**message, "content": "\n".join(part.get("text", "[An image]") for part in message["content"])}


def _alike(one: Sequence[object], other: Sequence[object]) -> int:
    """How many of their first elements are equal."""
    unlike = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unlike, min(len(one), len(other)))


def _pointer(message: Message, entries: Sequence[Entry]) -> dict[str, Any] | None:
    if message.get("tool_calls"):
        replies = (entry for entry in reversed(entries) if entry["kind"] == "reply" and "calls" in entry["value"])
        return next(({"reply": entry["key"]} for entry in replies if _turn(entry) == message), None)
    content = message.get("content")
    if message["role"] != "tool" or not isinstance(content, str):
        return None
    best: dict[str, Any] | None = None
    for entry in reversed(entries):
        text = entry["value"]["text"] if entry["kind"] == "tool" else ""
        if len(text) < _LEAST_QUOTED_CHARS or (at := content.find(text[:_LEAST_QUOTED_CHARS])) < 0:
            continue
        chars = _alike_text(text, content, at)
        if best is None or chars > best["chars"]:
            rest = {**message, "content": content[:at] + content[at + chars :]}
            best = {"tool": entry["key"], "at": at, "chars": chars, "rest": rest}
            if at + chars == len(content):
                break
    return best


def _turn(entry: Entry) -> Message:
    return {"content": entry["value"].get("text", ""), **entry["value"]["message"]}


def spell_out(
    entries: list[Entry],
    read: Callable[[list[str]], list[bytes | None]],
    outputs_of: Callable[[list[str]], Iterable[str]],
    *,
    with_sent: bool = True,
) -> list[Entry]:
    """One step's entries, oldest first, with whole messages in their `sent` and in the histories that failures saved.

    `read` gives fields of the journal, and `outputs_of` every output that these tasks have had.
    """
    described = [entry["sent"] for entry in entries if with_sent and "sent" in entry]
    pieces = [piece for sent in described for piece in (*sent["messages"], sent.get("tools"), sent.get("schema"))]
    pieces += [piece for entry in entries for piece in entry.get("history", ())]
    quoting = [piece for piece in pieces if isinstance(piece, dict) and "outputs" in piece]
    digests = list({piece for piece in pieces if isinstance(piece, str)} | {piece["rest"] for piece in quoting})
    stored = read([SHARED + digest for digest in digests]) if digests else []
    shared = {digest: json.loads(text) for digest, text in zip(digests, stored, strict=True) if text}
    quoted = list({quote[1] for piece in quoting for quote in piece["outputs"]})
    outputs = {_digest(output): output for output in outputs_of(quoted)} if quoted else {}
    earlier: dict[str, Entry] = {}

    def message(piece: Any) -> Message:
        if isinstance(piece, str):
            return dict(shared[piece])
        if "reply" in piece:
            return _turn(earlier[piece["reply"]])
        if "tool" in piece:
            return _filled(piece["rest"], [(piece["at"], earlier[piece["tool"]]["value"]["text"][: piece["chars"]])])
        texts = [(at, outputs[digest][start : start + chars]) for at, _, digest, start, chars in piece["outputs"]]
        return _filled(shared[piece["rest"]], texts)

    def or_lost(piece: Any) -> Message:
        try:
            return message(piece)
        except KeyError:  # a restart of Redis dropped its last writes
            return dict(_LOST)

    for entry in entries:
        if "history" in entry:
            entry["value"]["saved"]["messages"] = [or_lost(piece) for piece in entry.pop("history")]
        if with_sent and (sent := entry.get("sent")):
            entry["sent"] = {
                "follows": sent.get("follows"),
                "kept": sent.get("kept", 0),
                "messages": [or_lost(piece) for piece in sent["messages"]],
                "tools": shared.get(sent.get("tools"), []),
                "tools_off": sent.get("tools_off", False),
                "output_schema": shared.get(sent.get("schema")),
            }
        earlier[entry["key"]] = entry
    return entries


def _filled(message: Message, texts: list[tuple[int, str]]) -> Message:
    """With each text put back at its place in the content."""
    content, parts, done = message["content"], [], 0
    for at, text in texts:
        parts += [content[done:at], text]
        done = at
    return {**message, "content": "".join([*parts, content[done:]])}
