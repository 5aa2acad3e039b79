"""Tables and the words in them: styled on a terminal, aligned plain text in a pipe."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fleet.cli.text import one_line, show
from fleet.results import ItemCounts, TaskResult, Usage, WaitingFor
from fleet.states import TaskStatus

STYLES = {
    "succeeded": "green",
    "partial": "yellow",
    "failed": "red",
    "cancelled": "red",
    "skipped": "yellow",
    "retrying": "yellow",
    "planning": "cyan",
    "running": "cyan",
    "merging": "cyan",
    "waiting_input": "magenta",
    "waiting_approval": "magenta",
    "pending": "dim",
    "waiting_dependency": "dim",
}
_HELD_BY = {
    "max_parallel": "held back by max_parallel (raise it with --max-parallel)",
    "quota": "held back by the quota (requests_per_second, tokens_per_minute, or the provider's own)",
}


def make_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The last column is the one that gives way on a narrow terminal."""
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)]
    console = make_console()
    if not sys.stdout.isatty() or sum(widths[:-1]) + 2 * len(widths) + min(widths[-1], 12) > console.width:
        for row in [list(headings), *cells]:
            padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
            show("  ".join(padded).rstrip())
        return
    table = Table(box=None, pad_edge=False)
    for number, heading in enumerate(headings, 1):
        table.add_column(heading, no_wrap=number < len(headings), overflow="fold")
    for row in cells:
        styles = (STYLES.get(cell, "") if name == "STATUS" else "" for name, cell in zip(headings, row, strict=True))
        table.add_row(*map(Text, row, styles))
    console.print(table)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(tasks: Sequence[TaskResult]) -> str:
    counts = Counter(task.status for task in tasks)
    return ", ".join(f"{counts[status]:,} {status}" for status in reversed(TaskStatus) if counts[status])


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def cost(usage: Usage) -> str:
    if usage.cost_usd is None:
        return "unknown"
    return "<$0.0001" if 0 < usage.cost_usd < 0.0001 else f"${usage.cost_usd:.4f}"


def usage_line(usage: Usage) -> str:
    if not usage.requests:
        return "no model requests"
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    return f"{counted(usage.requests, 'model request')}, {tokens}, cost {cost(usage)}"


def waiting_line(wait: WaitingFor) -> str:
    return one_line(f"Waiting since {wait.since.astimezone():%H:%M:%S}: {wait.text}.", width=500)


def items_line(items: ItemCounts, cost_usd: float | None) -> str:
    parts = [f"{items.done:,} of {counted(items.total, 'item')} done, {items.failed:,} failed, {items.left:,} left"]
    if cost_usd is not None:
        parts.append(f"cost {cost(Usage(cost_usd=cost_usd))}")
    if seconds := items.seconds_left:
        parts.append(f"about {seconds} s to go" if seconds < 100 else f"about {round(seconds / 60):,} min to go")
    if items.held_by:
        parts.append(_HELD_BY[items.held_by])
    return "; ".join(parts)
