"""A table as CSV or JSON, a piece at a time."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_SIGNED_NUMBER = re.compile(r"[-+]\d[\d.,]*([eE][-+]?\d+)?%?")


def cell_text(value: Any) -> str:
    """Nothing for a null, and JSON for what is not text."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def csv_lines(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """A cell that a spreadsheet would run as a formula gets an apostrophe in front."""
    line = io.StringIO()
    # With both characters as the line's end, a cell that holds either is quoted.
    writer = csv.writer(line, lineterminator="\r\n")
    for cells in chain([columns], ([cell_text(row.get(column)) for column in columns] for row in rows)):
        writer.writerow(
            f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell for cell in cells
        )
        yield f"{line.getvalue()[:-2]}\n"
        line.seek(0)
        line.truncate()


def json_array(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    yield "["
    for index, row in enumerate(rows):
        line = json.dumps({column: row.get(column) for column in columns}, ensure_ascii=False)
        yield f"{',' if index else ''}\n  {line}"
    yield "\n]\n"
