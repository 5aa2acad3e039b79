"""A scripted stand-in for a chat completions endpoint, over real HTTP on loopback."""

import json
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote

from fleet.models.replies.response import content_text


@dataclass
class Call:
    """One request, as the endpoint saw it. Times are from `time.monotonic`."""

    path: str
    headers: dict[str, str]
    body: dict[str, Any]
    started: float = field(default_factory=time.monotonic)
    ended: float | None = None

    @property
    def purpose(self) -> str:
        return self.headers.get("x-fleet-purpose", "")

    @property
    def run_id(self) -> str:
        return self.headers.get("x-fleet-run", "")

    @property
    def task_id(self) -> str:
        return unquote(self.headers.get("x-fleet-task", ""))

    @property
    def text(self) -> str:
        """The content of all its messages."""
        return "\n".join(content_text(message.get("content")) for message in self.body.get("messages", ()))

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def tool_results(self) -> list[str]:
        """A text file that was read whole comes without the line that names it, so a script can compare it."""
        results = (message["content"] for message in self.body.get("messages", ()) if message["role"] == "tool")
        return [re.sub(r"\A\[.+, whole file\]\n", "", each) if isinstance(each, str) else each for each in results]


@dataclass(frozen=True)
class Turn:
    """An assistant message. `usage=None` leaves usage out of the reply; by default it is counted from the text."""

    message: dict[str, Any]
    finish_reason: str | None = None
    usage: dict[str, Any] | None = field(default_factory=dict)


@dataclass(frozen=True)
class Http:
    """A raw response. The body is JSON, bytes, or an iterator of bytes that are sent as they come."""

    status: int = 200
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)


# Text is the reply's content. A dict or a list is sent as JSON text.
Answer = str | dict[str, Any] | list[Any] | Turn | Http


def call_tool(name: str, /, **arguments: Any) -> Turn:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return Turn({"tool_calls": [{"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}]})


class ScriptedEndpoint:
    """Answers each request with `script(call)`, on a thread of its own, so a script may block."""

    def __init__(self, script: Callable[[Call], Answer]) -> None:
        self.script = script
        self.calls: list[Call] = []
        self.errors: list[Exception] = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def answer(self, call: Call) -> Http:
        self.calls.append(call)
        try:
            answer = self.script(call)
        except Exception as error:
            self.errors.append(error)
            answer = Http(400, {"error": {"message": f"The script failed: {error!r}"}})
        call.ended = time.monotonic()
        if isinstance(answer, Http):
            return answer
        if not isinstance(answer, Turn):
            answer = Turn({"content": answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)})
        return self.reply(call, answer)

    def reply(self, call: Call, turn: Turn) -> Http:
        message = {"role": "assistant", "content": None, **turn.message}
        finish = turn.finish_reason or ("tool_calls" if message.get("tool_calls") else "stop")
        head = {"id": "scripted", "created": 0, "model": call.body.get("model")}
        counts = {"prompt_tokens": len(call.text) // 4 + 1, "completion_tokens": len(str(turn.message)) // 4}
        usage = {} if turn.usage is None else {"usage": turn.usage or {**counts, "total_tokens": sum(counts.values())}}
        if not call.body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return Http(body={**head, "object": "chat.completion", "choices": [choice], **usage})
        chunks: list[dict[str, Any]] = [{"choices": [{"index": 0, "delta": delta}]} for delta in _deltas(message)]
        chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, {"choices": [], **usage}]
        events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        lines = (f"data: {event}\n\n".encode() for event in [*events, "[DONE]"])
        return Http(body=lines, headers={"content-type": "text/event-stream"})


def _deltas(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {key: value for key, value in message.items() if key not in ("content", "tool_calls")}
    content = message["content"] or ""
    for start in range(0, len(content), 16):
        yield {"content": content[start : start + 16]}
    for index, call in enumerate(message.get("tool_calls") or ()):
        yield {"tool_calls": [{"index": index, **call}]}


class _Server(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN
    endpoint: ScriptedEndpoint


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # clients that time out or are killed hang up
            super().handle()

    def do_POST(self) -> None:
        size = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(size)
        if len(raw) < size:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.send(self.server.endpoint.answer(Call(self.path, headers, json.loads(raw))))

    def send(self, response: Http) -> None:
        self.send_response(response.status)
        for name, value in {"content-type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        if isinstance(response.body, Iterator):
            self._send_chunks(response.body)
            return
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _send_chunks(self, chunks: Iterable[bytes]) -> None:
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass
