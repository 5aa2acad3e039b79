"""A run's tasks on one screen, kept up to date on a terminal."""

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from fleet.cli.tables import STYLES, items_line, make_console, tally, usage_line, waiting_line
from fleet.cli.text import one_line
from fleet.results import Event, RunResult
from fleet.states import TaskStatus

MOST_ROWS = 20
# When they do not all fit, the first of these are shown.
_INTEREST = (
    TaskStatus.WAITING_APPROVAL,
    TaskStatus.RETRYING,
    TaskStatus.RUNNING,
    TaskStatus.FAILED,
    TaskStatus.PENDING,
    TaskStatus.WAITING_DEPENDENCY,
    TaskStatus.SKIPPED,
    TaskStatus.CANCELLED,
    TaskStatus.SUCCEEDED,
)


class Board:
    wants_status = True

    def __init__(self) -> None:
        self._spinner = Spinner("dots", style="cyan")
        self._live: Live | None = None

    def event(self, event: Event) -> None:
        pass

    def status(self, result: RunResult) -> None:
        self._result = result
        if not self._live:
            console = make_console(stderr=True)
            self._live = Live(self, console=console, transient=True, refresh_per_second=8, redirect_stdout=False)
            self._live.start(refresh=True)

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        result = self._result
        heading = Text.assemble((result.status, STYLES[result.status]), "  ", tally(result.tasks))
        self._spinner.update(text=heading)
        yield self._spinner
        room = max(1, min(MOST_ROWS, console.height - 6))
        telling = {task.task_id for task in sorted(result.tasks, key=lambda task: _INTEREST.index(task.status))[:room]}
        table = Table.grid(padding=(0, 2), expand=True)
        table.add_column(no_wrap=True, max_width=max(8, options.max_width // 4))
        table.add_column(no_wrap=True, max_width=12)
        table.add_column(no_wrap=True, width=max(map(len, TaskStatus)))
        table.add_column(no_wrap=True, ratio=1)
        for task in result.tasks:
            if task.task_id in telling:
                table.add_row(
                    Text(f"  {one_line(task.task_id)}"),
                    Text(task.role, "dim"),
                    Text(task.status, STYLES[task.status]),
                    Text(one_line((task.error or task.goal)[:400])),
                )
        yield table
        for task in result.tasks:
            if task.items and task.task_id in telling:
                yield Text(f"  {one_line(task.task_id)}: {items_line(task.items, task.usage.cost_usd)}")
        if hidden := len(result.tasks) - len(telling):
            yield Text(f"  and {hidden:,} more", "dim")
        for wait in result.waiting_for:
            yield Text(f"  {waiting_line(wait)}", "yellow")
        if result.usage.requests:
            yield Text(f"  {usage_line(result.usage)}", "dim")
