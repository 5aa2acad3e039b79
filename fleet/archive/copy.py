"""An archived run that answers the Redis commands by which a run's keys are read, so that their readers read it too."""

import io
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from fleet.archive.files import ArchiveFiles
from fleet.archive.format import Reader, Word

# A copy up to this size is fetched once, and a key up to this size is kept for as long as its copy is.
_SMALL_BYTES = 1_000_000


class ArchivedRun:
    """Each public method is the command of its name, with a run's part in place of a key."""

    def __init__(self, files: ArchiveFiles, run_id: str, name: str) -> None:
        self._files, self._run_id, self._name = files, run_id, name
        with files.reading(run_id, name) as file:
            start = file.read(_SMALL_BYTES + 1)
        self._data = start if len(start) <= _SMALL_BYTES else None
        with self._open() as reader:
            self._types = reader.types
            self._sizes = {part: reader.size(part) for part in reader.types}
        self._small: dict[str, Any] = {}

    def hget(self, part: str, field: Any) -> bytes | None:
        value: bytes | None = self.hmget(part, [field])[0]
        return value

    def hmget(self, part: str, first: Any, *more: Any) -> list[Any]:
        fields, stored = [*([first] if isinstance(first, str | bytes) else first), *more], self._hash(part)
        return self._whole([stored.get(field if isinstance(field, bytes) else str(field).encode()) for field in fields])

    def hvals(self, part: str) -> list[bytes]:
        return self._whole(list(self._hash(part).values()))

    def hgetall(self, part: str) -> dict[bytes, bytes]:
        return dict(zip(self._hash(part), self.hvals(part), strict=True))

    def hlen(self, part: str) -> int:
        return len(self._content(part))

    def lrange(self, part: str, start: int, end: int) -> list[bytes]:
        return self._whole([value for (value,) in self._content(part)[start : end + 1 or None]])

    def xrange(self, part: str, min: str = "-", *, count: int | None = None) -> list[Any]:
        entries, first = self._content(part), 0
        if min != "-":
            find = bisect_right if min.startswith("(") else bisect_left
            first = find(entries, _position(min.lstrip("(").encode()), key=lambda entry: _position(entry[0]))
        page = [self._whole(entry) for entry in entries[first : count and first + count]]
        return [(entry_id, dict(zip(words[::2], words[1::2], strict=True))) for entry_id, *words in page]

    def _hash(self, part: str) -> dict[bytes, Word]:
        return self._content(part) or {}

    def _content(self, part: str) -> Any:
        if part not in self._types:
            return []
        if self._sizes[part] > _SMALL_BYTES:
            return _large_content(self, part)
        if part not in self._small:
            self._small[part] = self._load(part)
        return self._small[part]

    def _load(self, part: str) -> Any:
        with self._open() as reader:
            if self._types[part] == "hash":
                return {reader.whole(field): value for field, value in reader.elements(part)}
            return list(reader.elements(part))

    def _whole(self, words: list[Any]) -> list[Any]:
        if not any(isinstance(word, str) for word in words):
            return words
        with self._open() as reader:
            return [word and reader.whole(word) for word in words]

    @contextmanager
    def _open(self) -> Iterator[Reader]:
        if self._data is None:
            with self._files.reading(self._run_id, self._name) as file:
                yield Reader(file, self._run_id)
        else:
            with self._files.checking(self._run_id, self._name):
                yield Reader(io.BytesIO(self._data), self._run_id)


# Enough for the keys of two tables, which are read a page at a time.
@lru_cache(maxsize=4)
def _large_content(run: ArchivedRun, part: str) -> Any:
    return run._load(part)


def _position(entry_id: bytes) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split(b"-")))
