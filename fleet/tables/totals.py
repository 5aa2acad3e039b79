"""A table's counts and sums. Their size does not depend on the number of rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from fleet.tables.numbers import looks_like_number, names_an_id, read_numbers
from fleet.tables.table import shorten
from fleet.tables.writing import cell_text

MAX_COLUMNS = 12
MAX_VALUES = 30
# Each counted column gives the sums of this many number columns for each of its values.
_MAX_SUMS_BY_VALUE = 3
_SAMPLE_ROWS = 5_000
_FEW_VALUES = 12
_LONGEST_VALUE = 200
# Things that go by a number. Their plurals would be counts.
_NUMBERED = re.compile(r"(?i)(source_)?(item|ticket|order|invoice|case|customer|account|user|record|row|line|index)")
_EMPTY = "(empty)"


class Summary(NamedTuple):
    rows: int
    # Empty if there is nothing to count, to sum or to note.
    markdown: str


def summarize(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Summary:
    """Of a table with many columns it takes the last, which are the answers."""
    evidence = {f"{name}_{kind}" for name in columns for kind in ("quote", "place")}
    names = [name for name in columns if name not in {"item", "error", *evidence}]
    cells, typed, size = _gather(names, rows)
    notes: list[str] = []
    numbers = {name: found for name in cells if (found := _numbers(name, cells[name], name in typed, notes))}
    counted = [name for name in cells if _is_category(name, cells[name], is_number=name in numbers)]
    if beyond := list(dict.fromkeys([*counted[:-MAX_COLUMNS], *list(numbers)[:-MAX_COLUMNS]])):
        notes.append(f"Not counted here: {shorten(', '.join(beyond), 300)}.")
    by_value = dict(list(numbers.items())[-_MAX_SUMS_BY_VALUE:])
    grids = [_counts(name, cells[name], {} if name in numbers else by_value) for name in counted[-MAX_COLUMNS:]]
    if sums := [_sum(name, values) for name, values in list(numbers.items())[-MAX_COLUMNS:]]:
        grids.append(_grid(["column", "numbers", "sum", "mean", "least", "greatest"], sums))
    return Summary(size, "\n\n".join([*grids, *map(escape, notes[-MAX_COLUMNS:])]))


# A list, such as an answer's tags, counts under each of its elements.
_Cell = str | tuple[str, ...]


def _gather(names: list[str], rows: Iterable[Mapping[str, Any]]) -> tuple[dict[str, list[_Cell]], set[str], int]:
    """The cells that may be counted or summed, the columns that hold JSON numbers, and the number of rows."""
    cells: dict[str, list[_Cell]] = {name: [] for name in names}
    seen: dict[str, str] = {}
    typed, size = set(), 0
    for size, row in enumerate(rows, 1):
        for name, column in cells.items():
            value = row.get(name)
            if isinstance(value, list):
                column.append(tuple(dict.fromkeys(_key(element) for element in value)) or "")
            else:
                key = _key(value)
                # One copy of each common value.
                column.append(seen.setdefault(key, key) if size <= _SAMPLE_ROWS else seen.get(key, key))
                if type(value) is float:
                    typed.add(name)
        if size == _SAMPLE_ROWS:
            cells = {name: column for name, column in cells.items() if not _is_all_different(name, column)}
    return cells, typed, size


def _key(value: Any) -> str:
    return (repr(value) if type(value) in (int, float) else cell_text(value)).strip()[: _LONGEST_VALUE + 1]


def _is_all_different(name: str, cells: list[_Cell]) -> bool:
    """Prose or ids, which are neither counted nor summed, and so need not be kept."""
    texts = {cell for cell in cells if isinstance(cell, str) and (names_an_id(name) or not looks_like_number(cell))}
    return len(texts) > 0.8 * len(cells)


def _numbers(name: str, cells: list[_Cell], typed: bool, notes: list[str]) -> list[Decimal | None] | None:
    texts = Counter(cell for cell in cells if cell and isinstance(cell, str))
    is_serial = _NUMBERED.fullmatch(name) and all(text.isdigit() for text in texts)
    if is_serial or names_an_id(name) or any(re.fullmatch(r"0\d+|\d{13,}", text) and not typed for text in texts):
        return None
    found = read_numbers(texts)
    others = [text for text in texts if text not in found.values]
    missing = sum(texts[text] for text in others)
    if not found.values or (missing > texts.total() / 2 and not found.mixed):
        return None
    label = shorten(name)
    if found.mixed or len(found.units) > 1:
        mix = "decimal points and decimal commas" if found.mixed else " and ".join(sorted(found.units))
        notes.append(f"{label} is not summed, since it mixes {mix}.")
        return None
    if found.units:
        notes.append(f"{label} is in {min(found.units)}.")
    if found.doubtful and not typed:
        notes.append(f'In {label}, "{found.doubtful}" was read as {found.values[found.doubtful]}.')
    if others:
        notes.append(
            f'The sum of {label} leaves out what is no number, such as "{shorten(others[0])}": {missing:,} in all.'
        )
    return [found.values.get(cell) if isinstance(cell, str) else None for cell in cells]


def _is_category(name: str, cells: list[_Cell], *, is_number: bool) -> bool:
    values = Counter(value for cell in cells for value in _elements(cell) if value)
    if not values or max(map(len, values)) > _LONGEST_VALUE:
        return False
    repeats = len(values) <= values.total() / 2
    if is_number:  # Such as a rating.
        return repeats and len(values) <= _FEW_VALUES
    short = max(map(len, values)) <= 40 and not names_an_id(name)
    return repeats or (short and len(values) <= MAX_VALUES and (len(values) < values.total() or len(values) <= 3))


def _elements(cell: _Cell) -> tuple[str, ...]:
    return (cell,) if isinstance(cell, str) else cell


def _counts(name: str, cells: list[_Cell], numbers: dict[str, list[Decimal | None]]) -> str:
    """A line for each value, the commonest first, with the sums of `numbers` over its rows."""
    places = defaultdict(list)
    for index, cell in enumerate(cells):
        for value in _elements(cell):
            places[value].append(index)
    empty = places.pop("", None)
    ranked = sorted(places.items(), key=lambda entry: (-len(entry[1]), entry[0]))
    groups, rest = ranked[:MAX_VALUES], ranked[MAX_VALUES:]
    if rest:
        groups.append((f"({len(rest):,} more)", list({index for _, indexes in rest for index in indexes})))
    if empty:
        groups.append((_EMPTY, empty))
    lines = []
    for value, indexes in groups:
        sums = (_figure(sum(column[at] or 0 for at in indexes)) for column in numbers.values())
        lines.append([value, f"{len(indexes):,}", f"{len(indexes) / len(cells):.1%}", *sums])
    return _grid([name, "rows", "share", *(f"sum of {other}" for other in numbers)], lines)


def _sum(name: str, cells: list[Decimal | None]) -> list[str]:
    values = [value for value in cells if value is not None]
    total = sum(values, Decimal())
    mean = total / len(values)
    rounded = f"{mean:,.2f}" if abs(mean) >= 1 else f"{float(mean):.3g}"
    return [name, f"{len(values):,}", _figure(total), rounded, _figure(min(values)), _figure(max(values))]


def _figure(value: Decimal | int) -> str:
    return f"{Decimal(value):,f}"


def _grid(headings: list[str], lines: list[list[str]]) -> str:
    rule = "|---" + "|--:" * (len(headings) - 1) + "|"
    top, *body = ("| " + " | ".join(escape(shorten(cell, 80)) for cell in line) + " |" for line in [headings, *lines])
    return "\n".join([top, rule, *body])


def markdown_row(cells: Sequence[Any], cell_chars: int) -> str:
    texts = (" ".join(cell_text(cell).split()) for cell in cells)
    cut = (text if len(text) <= cell_chars else f"{text[:cell_chars]} (cut)" for text in texts)
    return f"| {' | '.join(map(escape, cut))} |"


def escape(text: str) -> str:
    """A cell's text stays text in Markdown. An underscore inside a word already does."""
    return re.sub(r"[\\`*\[\]<|~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
