"""Which rows and cells of a table differ from those of the run before."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from fleet.results import CellChange, RowChange
from fleet.store.table import Item, Source, StoredTable, compact
from fleet.tables.totals import escape, markdown_row

_NAMED_ROWS = 50
_NAMED_RUNS = 30
_CELL_CHARS = 120

Row = tuple[Item, dict[str, Any]]


def row_changes(before: StoredTable, now: StoredTable) -> Iterator[RowChange]:
    """In the new table's order, and then the rows that are gone. A row that has only moved is no change."""
    old, new = _rows(before), _rows(now)
    twins = _twins(old, new, now.layout.source)
    # These hold the row's number.
    is_numbered = now.layout.source.kind in ("rows", "list") and now.layout.task.quotes
    own = ["item", *(name for name in now.layout.answer_columns if is_numbered and name.endswith("_place"))]
    own += [now.layout.source_columns[name] for name in now.layout.source.numbered]
    columns = [name for name in dict.fromkeys([*now.layout.columns, *before.layout.columns]) if name not in own]
    for key, (item, row) in new.items():
        if key not in twins:
            yield RowChange(item=item.id, change="new")
            continue
        was, old_row = old[twins[key]]
        differing = (name for name in columns if compact(old_row.get(name)) != compact(row.get(name)))
        cells = {name: CellChange(before=old_row.get(name), now=row.get(name)) for name in differing}
        if cells or was.content != item.content:
            yield RowChange(item=item.id, change="changed", cells=cells)
    if now.layout.sample_of is None:
        kept = set(twins.values())
        yield from (RowChange(item=item.id, change="gone") for key, (item, _) in old.items() if key not in kept)


def describe(changes: Sequence[RowChange]) -> str:
    """Markdown, whose size does not depend on the table's."""
    new, changed, gone = ([each for each in changes if each.change == kind] for kind in ("new", "changed", "gone"))
    blocks = [
        f"Rows: {len(new):,} new, {len(changed):,} changed, {len(gone):,} gone." if changes else "No row changed."
    ]
    blocks += [f"New: {escape(listed([each.item for each in new]))}."] if new else []
    blocks += [f"Gone, as they were named then: {escape(listed([each.item for each in gone]))}."] if gone else []
    lines = ["| item | column | before | now |", "|---|---|---|---|"]
    for each in changed[:_NAMED_ROWS]:
        cells = [(name, cell.before, cell.now) for name, cell in each.cells.items()]
        for cell in cells or [("(its text changed, and no cell did)", "", "")]:
            lines.append(markdown_row((each.item, *cell), _CELL_CHARS))
    blocks += ["\n".join(lines)] if changed else []
    if rest := changed[_NAMED_ROWS:]:
        blocks.append(f"Changed as well: {escape(listed([each.item for each in rest]))}.")
    return "\n\n".join(blocks)


def listed(ids: Sequence[str]) -> str:
    """Numbers in a row as a range."""

    def run_of(numbered: tuple[int, str]) -> object:
        index, name = numbered
        return int(name) - index if name.isdecimal() else name

    runs = [[name for _, name in run] for _, run in groupby(enumerate(ids), run_of)]
    named = [run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:_NAMED_RUNS]]
    rest = sum(map(len, runs[_NAMED_RUNS:]))
    return ", ".join(named) + (f" and {rest:,} more" if rest else "")


def _rows(table: StoredTable) -> dict[str, Row]:
    return {item.key: (item, table.layout.row(item, answer)) for item, answer in table.pairs()}


def _twins(old: dict[str, Row], new: dict[str, Row], source: Source) -> dict[str, str]:
    """From each new row's key to that of the old row that it is, amended or not."""
    twins = {key: key for key in new.keys() & old.keys()}

    def pair(old_names: Mapping[str, object], new_names: Mapping[str, object], *, is_sure: bool = True) -> None:
        taken = set(twins.values())
        free = {name: key for key, name in old_names.items() if key not in taken}
        for key, name in new_names.items():
            if key not in twins and name in free and (is_sure or _is_like(old[free[name]][0], new[key][0])):
                twins[key] = free.pop(name)

    if source.kind in ("files", "parts"):
        pair(*({key: item.id for key, (item, _) in rows.items()} for rows in (old, new)))
        return twins
    # A first column in which no value repeats is taken for the rows' ids.
    first = next(iter(source.columns), "")
    ids = [{key: compact(item.cells.get(first)) for key, (item, _) in rows.items()} for rows in (old, new)]
    if all(len(set(names.values())) == len(names) for names in ids):
        pair(*ids)
    # Otherwise an amended row is one like it that stands as far behind the same known row.
    pair(_places(old, {key: key for key in twins.values()}), _places(new, twins), is_sure=False)
    return twins


def _places(keys: Iterable[str], known: Mapping[str, str]) -> dict[str, tuple[str, int]]:
    places, anchor, distance = {}, "", 0
    for key in keys:
        anchor, distance = places[key] = (known[key], 0) if key in known else (anchor, distance + 1)
    return places


def _is_like(one: Item, other: Item) -> bool:
    same = sum(cell == other.cells.get(name) for name, cell in one.cells.items())
    return len(one.cells) == 1 or 2 * same >= len(one.cells)
