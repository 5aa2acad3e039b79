"""The built-in file tools."""

import io
import json
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fleet.files.guard import open_regular
from fleet.files.workspace import describe_file, size_of
from fleet.tools.definition import ToolContext, ToolError, ToolResult
from fleet.tools.documents import read_document

PAGE_CHARS = 12_000
_BODY_CHARS = PAGE_CHARS - 400  # The rest is for the notes under it.
_SNIFF_BYTES = 8192
_Offset = Annotated[int, Field(ge=0)]


def list_files(context: ToolContext, path: str = ".", offset: _Offset = 0) -> str:
    """List the files in the workspace and its subfolders, with their sizes. The shallowest come first.

    Args:
        path: A folder, relative to the workspace.
        offset: How many files to skip, to go on with a long list.
    """
    lines: list[str] = []
    room = _BODY_CHARS
    for number, file in enumerate(context.workspace.walk(path)):
        if number >= offset:
            line = describe_file(context.workspace.name(file), size_of(file))
            if (room := room - len(line) - 1) < 0:
                lines.append(f"[There are more. Call list_files with offset={number}, or on a subfolder.]")
                break
            lines.append(line)
    return "\n".join(lines) or ("There are no more files." if offset else "There are no files.")


def read_file(path: str, context: ToolContext, offset: _Offset = 0) -> ToolResult:
    """Read a file of the workspace as text: plain text, PDF, HTML or .docx. A long file comes in parts.

    Args:
        path: The file, relative to the workspace.
        offset: The character to start at, to go on with a long file.
    """
    file = context.workspace.resolve(path)
    if file.is_dir():
        raise ToolError(f"{path} is a folder. Use list_files.")
    name = context.workspace.name(file)
    about = file.stat()
    sources = [name]
    notes = []
    if document := _read_document(file):
        whole, pages = document
        text = whole[offset : offset + _BODY_CHARS + 1]
        shown = [n for n, (start, end) in enumerate(pages, 1) if start < offset + _BODY_CHARS and end > offset]
        sources = [f"{name}, page {number}" for number in shown] or sources
        if shown and offset > pages[shown[0] - 1][0]:
            notes.append(f"[This part starts inside page {shown[0]}.]")
    else:
        text = _read_text(file, name, offset)
        if "\ufffd" in text:
            notes.append("[\ufffd stands for bytes that are not Unicode text. The file should be saved as UTF-8.]")
    if not text:
        if offset:
            raise ToolError(f"{name} ends before offset {offset}.")
        notes.append(f"[{name} is empty.]")
    if len(text) > _BODY_CHARS:
        notes.append(
            f"[The file ({about.st_size:,} bytes) goes on. Call read_file with offset={offset + _BODY_CHARS}.]"
        )
    return ToolResult(text="\n\n".join(filter(None, [text[:_BODY_CHARS], *notes])), sources=tuple(sources))


def write_file(path: str, text: str, context: ToolContext) -> str:
    """Write a text file in the workspace. It becomes one of the run's files.

    A file can be replaced only if this task wrote it, or a task that this one depends on.

    Args:
        path: The file, relative to the workspace. Folders are made as needed.
        text: Its whole content.
    """
    data = text.encode(errors="replace")
    return f"Wrote {describe_file(context.workspace.write(path, data), len(data))}."


def _read_document(file: Path) -> tuple[str, list[tuple[int, int]]] | None:
    """Its text, and where each page lies in that."""
    document = read_document(file)
    if document is None:
        return None
    if not document.paged:
        return "\n\n".join(document.pages), []
    pages = [f"[page {number}]\n{page}\n\n" for number, page in enumerate(document.pages, 1)]
    spans, start = [], 0
    for page in pages:
        spans.append((start, start + len(page)))
        start += len(page)
    return "".join(pages), spans


def _read_text(file: Path, name: str, offset: int) -> str:
    """One character more than a part. Streamed, so that a log of any size can be read."""
    with open_regular(file) as raw:
        head = raw.read(_SNIFF_BYTES)
        encoding = json.detect_encoding(head)
        sample = head.decode(encoding, errors="replace")
        odd = sum(char == "\ufffd" or (char < " " and char not in "\t\n\r\f\x1b") for char in sample)
        if "\0" in sample or odd > max(2, len(sample) // 5):
            raise ToolError(f"{name} is unread: it is binary, or text in an encoding other than UTF-8 or UTF-16.")
        raw.seek(0)
        with io.TextIOWrapper(raw, encoding, errors="replace") as stream:
            while offset and (skipped := stream.read(min(offset, 1 << 20))):
                offset -= len(skipped)
            return stream.read(_BODY_CHARS + 1)
