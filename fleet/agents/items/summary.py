"""What a table comes to, by code. Its size does not depend on the number of rows."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from fleet.agents.items.content import UNCHECKED
from fleet.plans.for_each import answer_fields
from fleet.store.table import NOT_DONE, StoredTable
from fleet.tables.totals import escape, markdown_row, summarize

_ROWS_CHARS = 4_000
_CELL_CHARS = 600
# Of a table that does not fit.
_SAMPLE_ROWS = 5
_READERS_ROWS = 100
_NAMED_ITEMS = 20
_NAMED_ERRORS = 5
_ERROR_CHARS = 300
_MOST_SOURCES = 200
_MOST_UNREAD = 1_000


@dataclass
class _Failures:
    count: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, item_id: str) -> None:
        self.count += 1
        if self.count <= _NAMED_ITEMS:
            self.first.append(item_id)

    def __str__(self) -> str:
        more = f" and {self.count - len(self.first):,} more" if self.count > len(self.first) else ""
        return ", ".join(self.first) + more


class TableSummary:
    def __init__(self, table: StoredTable, *, stopped: str | None = None) -> None:
        """`stopped` says why some items were never tried."""
        self._table, self._layout, self._stopped = table, table.layout, stopped
        self._failed, self._left = _Failures(), _Failures()
        self._by_error: dict[str, _Failures] = {}
        self._shown: list[str] = []
        self._unchecked = 0
        self._digest = hashlib.sha256(ascii(self._layout.columns).encode())
        source = self._layout.source
        self.sources = dict.fromkeys([source.name] if source.kind in ("rows", "parts") else [])
        self.unread = list(source.unread)
        self._totals = summarize(self._layout.columns, self._answered_rows())

    @property
    def done(self) -> int:
        return self._totals.rows

    @property
    def digest(self) -> str:
        """It changes with any cell of any row."""
        return self._digest.hexdigest()

    @property
    def shortfall(self) -> str:
        """How many items have no answer, and which. Empty when all have one."""
        total, sentences = self._layout.total, []
        if self._failed.count:
            sentences.append(f"{self._failed.count:,} of {total:,} items failed: {self._failed}.")
        if self._left.count:
            sentences.append(
                f"{self._left.count:,} of {total:,} items were not done: {self._left}. {self._stopped or ''}"
            )
        return " ".join(sentences).strip()

    @property
    def first_error(self) -> str:
        return next(iter(self._by_error), "")

    @property
    def figures(self) -> str:
        """Markdown for the report."""
        total = self._layout.total
        blocks = [f"{self.done:,} of {total:,} items have an answer. {escape(self.shortfall)}".strip()]
        if self._by_error:
            blocks.append("\n".join(escape(f"- {items}: {error}") for error, items in self._by_error.items()))
        if self._unchecked:
            blocks.append(f"Quotations from scans, which could not be checked: {self._unchecked:,}.")
        blocks += map(escape, self._layout.source.notes)
        if counts := self._totals.markdown:
            blocks += ["The figures are of the items that have an answer."] if self.done < total else []
            blocks.append(counts)
        return "\n\n".join(blocks)

    @property
    def shows_all(self) -> bool:
        return len(self._shown) == self.done

    @property
    def output(self) -> str:
        """The figures, and all the rows if they are few."""
        shown = self._shown if self.shows_all else self._shown[:_SAMPLE_ROWS]
        if not shown:
            return self.figures
        return f"{self.figures}\n\n{_grid(self._layout.columns[:-1], shown, self.done)}"

    def _answered_rows(self) -> Iterator[dict[str, Any]]:
        layout, room = self._layout, _ROWS_CHARS
        for item, answer in self._table.pairs():
            self.unread += answer.unread[: _MOST_UNREAD - len(self.unread)]
            row = layout.row(item, answer)
            self._digest.update(ascii([*row.values()]).encode())
            if answer.error is not None:
                self._count_failure(item.id, answer.error)
                continue
            if len(self.sources) < _MOST_SOURCES:
                self.sources |= dict.fromkeys([*([item.id] if layout.source.kind == "files" else []), *answer.sources])
            self._unchecked += sum((place or "").endswith(UNCHECKED) for _, place in answer.quotes.values())
            if room > 0:
                self._shown.append(markdown_row(list(row.values())[:-1], _CELL_CHARS))
                room -= len(self._shown[-1])
            yield row

    def _count_failure(self, item_id: str, error: str) -> None:
        if error == NOT_DONE:
            self._left.add(item_id)
            return
        self._failed.add(item_id)
        error = " ".join(error.split())[:_ERROR_CHARS]
        if error in self._by_error or len(self._by_error) < _NAMED_ERRORS:
            self._by_error.setdefault(error, _Failures()).add(item_id)


def rows_for_a_reader(table: StoredTable, done: int) -> str:
    """More rows than a prompt is given, and fewer columns: the quotations are left to the table itself."""
    layout = table.layout
    columns = ["item", *layout.source_columns.values(), *answer_fields(layout.task)]
    answered = (row for row in table.rows() if row["error"] is None)
    lines = [markdown_row([row[name] for name in columns], _CELL_CHARS) for row in islice(answered, _READERS_ROWS)]
    whole = f"The whole table{', with its quotations' if layout.task.quotes else ''}"
    commands = "`fleet result RUN --table TASK`, or `fleet report RUN --xlsx FILE`"
    return f"{_grid(columns, lines, done)}\n\n{whole}: {commands}."


def _grid(columns: Sequence[str], lines: Sequence[str], done: int) -> str:
    which = "All the answers" if len(lines) == done else f"Only the first {len(lines)} of {done:,} answers"
    return "\n".join([f"{which}:", "", markdown_row(columns, _CELL_CHARS), "|---" * len(columns) + "|", *lines])
