"""What a task's tools saw of the workspace, so that a later run can tell whether they would see the same.

Each look is a key, `KIND:NAME`, with a digest of what was there:

    file    a file's content, or that there is none
    size    a file's size, or that it is a folder, or that there is nothing
    folder  the names and sizes in one folder
    list    the names and sizes in a folder and all below it
    tree    the names and contents in a folder and all below it
"""

import json
import posixpath
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Literal

from fleet.files.disk import digest_on_disk
from fleet.files.entry import Entry, digest_of
from fleet.files.guard import Guard

# Whose a file is that a task wrote: this task's, that of a task above it, or that of any other task of the run.
Author = Literal["self", "above", "beside"]

# One call of a tool with more looks than this is taken to have read all of the folder that holds them.
MOST_LOOKS = 200
_ABSENT, _MOVING = "", "moving"


class View:
    """The workspace at one moment, for one task."""

    def __init__(
        self, guard: Guard, stored: Callable[[], Mapping[str, bytes]], author: Callable[[str], Author], since: int = 0
    ) -> None:
        """A person's file that changed after `since`, in nanoseconds, may have been read in either state."""
        self._guard, self._stored, self._author, self._since = guard, cache(stored), author, since
        self._seen: dict[str, str] = {}

    def look(self, key: str) -> str:
        if key not in self._seen:
            kind, _, name = key.partition(":")
            try:
                self._seen[key] = self._look(kind, self._guard.resolve(name))
            except OSError:
                self._seen[key] = _ABSENT
        return self._seen[key]

    def change(self, read: Mapping[str, str]) -> str | None:
        """The first thing that is not as it was, in words."""
        for key, before in read.items():
            kind, _, name = key.partition(":")
            if (now := self.look(key)) == before != _MOVING:
                continue
            if kind not in ("file", "size"):
                return f"the files in {'the workspace' if name == '.' else name} changed"
            if not self._is_own(self._guard.root / name):
                return f"{name} {'is gone' if now == _ABSENT else 'is new' if before == _ABSENT else 'changed'}"
        return None

    def _look(self, kind: str, path: Path) -> str:
        if kind in ("file", "size"):
            if path.is_dir():
                return "folder"
            return self._content(path) if kind == "file" else str(path.stat().st_size)
        if kind == "folder":
            inside = (Path(entry.path) for entry in self._guard.entries(path))
            paths = [each for each in inside if not self._holds_only_results(each)]
        else:
            paths = [each for each in self._guard.walk(path) if not self._is_result(each)]
        about = "file" if kind == "tree" else "size"
        found = [(name, self.look(f"{about}:{name}")) for name in map(self._guard.name, paths)]
        return _MOVING if any(digest == _MOVING for _, digest in found) else digest_of(json.dumps(found).encode())

    def _content(self, path: Path) -> str:
        digest = digest_on_disk(path) or _ABSENT
        is_moving = 0 < self._since < path.stat().st_ctime_ns and self._guard.name(path) not in self._stored()
        return _MOVING if is_moving else digest

    def _is_result(self, path: Path) -> bool:
        """Whether a listing holds such a file depends on which task came first, and the next run starts with all."""
        return self._written_by(path) in ("self", "beside")

    def _holds_only_results(self, path: Path) -> bool:
        files = self._guard.walk(path)
        return (first := next(files, None)) is not None and self._is_result(first) and all(map(self._is_result, files))

    def _is_own(self, path: Path) -> bool:
        """A task may well look for its own output, or read it back."""
        if path.is_dir():
            return {self._written_by(file) for file in self._guard.walk(path)} == {"self"}
        return self._written_by(path) == "self"

    def _written_by(self, path: Path) -> Author | None:
        entry = Entry.load(self._stored().get(self._guard.name(path)))
        return self._author(entry.owners[-1]) if entry.owners and entry.digest == digest_on_disk(path) else None


def fewer(keys: Iterable[str]) -> list[str]:
    """Looks that cover these, and can be stored."""
    keys = sorted(set(keys))
    if any(key.encode(errors="replace").decode() != key for key in keys):
        return ["tree:."]
    if len(keys) <= MOST_LOOKS:
        return keys
    return [f"tree:{posixpath.commonpath([key.partition(':')[2] for key in keys]) or '.'}"]


def merged(reads: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """What was seen in two states matches neither later."""
    found: dict[str, str] = {}
    for read in reads:
        for key, digest in read.items():
            found[key] = digest if found.get(key, digest) == digest else _MOVING
    return found
