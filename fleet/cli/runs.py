"""`fleet runs`."""

import click

from fleet.cli.connection import connected, load_fleet, read_list, require_data
from fleet.cli.tables import local_time, show_table
from fleet.cli.text import json_option, one_line, show_json, tell
from fleet.states import RunStatus


@click.command()
@click.argument("run_ids", nargs=-1, metavar="[--delete RUN... | --archive RUN...]")
@click.option("--delete", is_flag=True, help="Delete these runs, with their files. A --workspace is never touched.")
@click.option("--archive", is_flag=True, help="Move these ended runs out of Redis, to [archive] url.")
@click.option("--status", type=click.Choice([status.value for status in RunStatus]), help="Only runs in this state.")
@click.option("--scope", help="Only this scope's runs.")
@click.option(
    "--limit", type=click.IntRange(1, 1000), default=50, show_default=True, metavar="N", help="A page's size."
)
@click.option("--before", metavar="RUN", help="The page that follows this run.")
@json_option
def runs(
    run_ids: tuple[str, ...],
    delete: bool,
    archive: bool,
    status: str | None,
    scope: str | None,
    limit: int,
    before: str | None,
    as_json: bool,
) -> None:
    """List the runs, newest first, or delete or archive some."""
    if delete + archive != bool(run_ids) or (run_ids and (status or scope is not None or before)):
        raise click.UsageError(
            "Write `fleet runs --delete RUN...` or `fleet runs --archive RUN...`, with no filter. To list, name no run."
        )
    if run_ids:
        _remove(list(dict.fromkeys(run_ids)), "deleted" if delete else "archived", as_json=as_json)
        return
    found = read_list(load_fleet(), lambda fleet: fleet.runs(scope=scope, status=status, limit=limit, before=before))
    if as_json:
        show_json(found)
    elif found:
        rows = [(run.run_id, run.status, local_time(run.created_at), one_line(run.goal, width=80)) for run in found]
        show_table(["RUN", "STATUS", "STARTED", "GOAL"], rows)
    else:
        tell("No runs.")
    if len(found) == limit:
        tell(f"For older runs, add --before {found[-1].run_id}")


def _remove(run_ids: list[str], how: str, *, as_json: bool) -> None:
    fleet = load_fleet()
    require_data(fleet, run_ids[0])
    with connected(fleet) as fleet:
        for run in [fleet.get(run_id) for run_id in run_ids]:  # a mistyped id changes nothing
            (run.delete if how == "deleted" else run.archive)()
            tell(f"{how.capitalize()} run {run.id}.")
    if as_json:
        show_json({how: run_ids})
