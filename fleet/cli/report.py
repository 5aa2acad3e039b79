"""`fleet report`."""

from pathlib import Path

import click

from fleet.cli.connection import load_fleet, opened_run
from fleet.cli.text import tell
from fleet.errors import InputError
from fleet.page.document import report_page, run_page

_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--html", "path", type=_FILE, required=True, metavar="FILE", help="The file to write.")
@click.option("--report-only", is_flag=True, help="Only the report, its charts and its sources: fit to share.")
def report(run_id: str, path: Path, report_only: bool) -> None:
    """Write a run as one self-contained page: its report, graph, timeline and cost, and every task's turns."""
    with opened_run(load_fleet(), run_id) as (fleet, run):
        page = report_page(run) if report_only else run_page(run, fleet.services.reader(run.id))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(page.encode())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give --html another path.") from None
    tell(f"Wrote {path}.")
