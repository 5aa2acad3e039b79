"""A workspace's files by name and size, as a model is shown them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet.files.entry import Entry


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # Removed since it was listed.
        return 0


def stored_sizes(stored: Mapping[str, bytes]) -> list[tuple[str, int]]:
    """From the store's entries, the shallowest first."""
    entries = ((name, Entry.load(raw)) for name, raw in stored.items())
    sizes = [(name, entry.size) for name, entry in entries if entry.digest]
    return sorted(sizes, key=lambda file: (file[0].count("/"), file[0]))


def describe_file(name: str, size: int) -> str:
    return f"{name if name.isprintable() else repr(name)} ({size:,} bytes)"


def describe_files(sizes: Iterable[tuple[str, int]], max_chars: int) -> str:
    more = "(and more files)"
    lines, is_whole = fitting((describe_file(name, size) for name, size in sizes), max_chars - len(more))
    return "\n".join(lines if is_whole else [*lines, more])


def fitting(lines: Iterable[str], room: int) -> tuple[list[str], bool]:
    """The first lines that fit in so many characters, and whether those are all."""
    kept: list[str] = []
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            return kept, False
        kept.append(line)
    return kept, True
