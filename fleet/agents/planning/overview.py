"""The workspace as the planner and the tasks see it: enough to judge how much there is, and what a table holds."""

import mimetypes
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import PurePath
from typing import TypedDict

from fleet.errors import FleetError
from fleet.files.listing import describe_file, fitting
from fleet.files.workspace import Workspace
from fleet.tables.reading import is_table, preview

MOST_COUNTED = 20_000
_LISTING_CHARS = 2_000
_MOST_PREVIEWS = 4
_MOST_PREVIEW_BYTES = 50_000_000
_MOST_COUNTED_FOR_A_TASK, _MOST_PREVIEW_BYTES_FOR_A_TASK = 2_000, 1_000_000
_MOST_KINDS = 8
# From here on, one agent may not be able to read it all.
_MANY_FILES, _MANY_BYTES = 20, 200_000
_KINDS = {".pdf": "PDF", ".docx": "Word", ".doc": "Word", ".pptx": "slides", ".eml": "e-mail"}
_KINDS |= dict.fromkeys((".log", ".md", ".json", ".toml", ".yaml", ".yml", ".xml"), "text")


class Overview(TypedDict):
    text: str
    has_many_items: bool


def overview(workspace: Workspace) -> Overview:
    files = list(islice(workspace.sizes(), MOST_COUNTED))
    total = sum(size for _, size in files)
    lines, _ = _listed(files, lambda name, size: f"{describe_file(name, size)} {_kind(name)}".rstrip())
    if len(files) > 1:
        lines.append(_in_all(files, MOST_COUNTED))
    tables = [name for name, size in files if is_table(name) and size <= _MOST_PREVIEW_BYTES]
    lines += [f"\n{_preview(workspace, name, rows=3)}" for name in tables[:_MOST_PREVIEWS]]
    has_many_items = bool(tables) or len(files) >= _MANY_FILES or total >= _MANY_BYTES
    return Overview(text="\n".join(lines), has_many_items=has_many_items)


def task_listing(workspace: Workspace) -> str:
    """Less than the planner sees, since every task pays for it: no kinds, and of a table only its headings."""
    files = list(islice(workspace.sizes(), _MOST_COUNTED_FOR_A_TASK))
    lines, is_whole = _listed(files, describe_file)
    if not is_whole:
        lines.append(_in_all(files, _MOST_COUNTED_FOR_A_TASK))
    tables = [name for name, size in files if is_table(name) and size <= _MOST_PREVIEW_BYTES_FOR_A_TASK]
    previews = (line for name in tables[:_MOST_PREVIEWS] for line in _preview(workspace, name, rows=0).splitlines())
    # A task that was told of a fault would not try the file, and the result would not say that it is unread.
    headings = "\n".join(line for line in previews if " characters, under [" in line)
    return "\n".join([*lines, headings[:_LISTING_CHARS]]).strip()


def _listed(files: list[tuple[str, int]], describe: Callable[[str, int], str]) -> tuple[list[str], bool]:
    """The lines, and whether they name every file."""
    lines, is_whole = fitting((describe(name, size) for name, size in files), _LISTING_CHARS)
    if not is_whole:
        lines.append(f"(and more files) {_by_folder_and_suffix(files)}")
    return lines, is_whole


def _in_all(files: list[tuple[str, int]], most: int) -> str:
    return f"In all: {'at least ' * (len(files) == most)}{len(files):,} files, {sum(size for _, size in files):,} bytes"


def _kind(name: str) -> str:
    if is_table(name):
        return "table"
    media = (mimetypes.guess_type(name)[0] or "").partition("/")[0]
    return _KINDS.get(PurePath(name).suffix.lower()) or ("" if media == "application" else media)


def _by_folder_and_suffix(files: list[tuple[str, int]]) -> str:
    patterns = Counter(str(PurePath(name).with_name(f"*{PurePath(name).suffix}")) for name, _ in files)
    return ", ".join(f"{count:,} of {pattern[:100]!r}" for pattern, count in patterns.most_common(_MOST_KINDS))


def _preview(workspace: Workspace, name: str, *, rows: int) -> str:
    try:
        return preview(workspace.resolve(name).read_bytes(), name=name, rows=rows)
    except OSError as error:
        return f"{name} cannot be read: {error.strerror or error}"
    except FleetError as error:
        return f"{name} cannot be read: {error}"
