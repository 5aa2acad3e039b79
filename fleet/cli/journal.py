"""A task's journal, for a person to read."""

from typing import Any

from fleet.cli.tables import local_time
from fleet.cli.text import json_text
from fleet.results import JournalEntry


def describe_entry(entry: JournalEntry) -> str:
    heading = f"--- {local_time(entry.time)}  attempt {entry.attempt}  {entry.kind}"
    match entry.kind, entry.value:
        case "failure", {"reason": reason, "saved": {"messages": messages}}:
            parts = [reason, "The conversation at that point:", *map(_message, messages)]
        case "failure", {"reason": reason}:
            parts = [reason]
        case "reply", {"model": model, "message": message}:
            text = "(the output, below)" if entry.value.get("is_output") else entry.value.get("text")
            parts = [_message({**message, "role": model, "content": text})]
        case "tool", {"tool": tool, "text": text}:
            parts = [f"[{tool}{', failed' if entry.value.get('failed') else ''}]\n{text}"]
        case _, value:
            parts = [value if isinstance(value, str) else json_text(value)]
    return f"{heading}\n" + "\n\n".join(parts)


def _message(message: dict[str, Any]) -> str:
    functions = (call["function"] for call in message.get("tool_calls") or ())
    calls = [f"calls {function['name']} with {function['arguments']}" for function in functions]
    return "\n".join(filter(None, [f"[{message['role']}]", str(message.get("content") or ""), *calls]))
