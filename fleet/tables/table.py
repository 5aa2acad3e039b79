"""Rows under headings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]
# A line of a text file or a row of a sheet: the number that an editor shows for it, and its cells.
Line = tuple[int, list[str]]
# Programs save formulas without working them out. An empty cell would pass for the truth.
NO_SAVED_VALUE = "[a formula with no saved value]"


class Unclear(Exception):
    """Why a file cannot be taken for a table, as a clause that follows the file's name."""


@dataclass(frozen=True)
class Table:
    columns: list[str]
    # Each is as long as `columns`. Lists take half the memory of dicts.
    cells: Sequence[Sequence[Any]]
    # What the file holds besides headings and rows, a sentence each.
    left_out: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Row]:
        return (dict(zip(self.columns, row, strict=True)) for row in self.cells)


def shorten(text: str, most: int = 60) -> str:
    """On one line."""
    text = " ".join(text[: 4 * most].split())
    return text if len(text) <= most else f"{text[: most - 1]}…"
