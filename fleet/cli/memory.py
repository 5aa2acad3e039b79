"""`fleet memory`: add to, search and prune the shared memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from fleet.cli.connection import connected, has_no_data, load_fleet
from fleet.cli.text import json_option, one_line, show, show_json, tell
from fleet.errors import InputError

if TYPE_CHECKING:
    from fleet.client import Fleet
    from fleet.memory.item import Item
    from fleet.memory.shared import SharedMemory


@click.group()
def memory() -> None:
    """Add to, search and prune the shared memory."""


@memory.command()
@click.argument("text")
@click.option("--scope", help="Only runs of this scope recall it.  [default: every scope]")
@json_option
def add(text: str, scope: str | None, as_json: bool) -> None:
    """Store a rule or a fact, and print its id."""
    fleet = load_fleet()
    with _opened(fleet) as shared:
        item = shared.add(text, scope=scope)
    if as_json:
        show_json(item)
    else:
        show(item.id)
    if not fleet.settings.memory.enabled:
        tell("Runs will not recall it until `enabled = true` is set under [memory].")


@memory.command()
@click.argument("query")
@click.option("--scope", default="", help="Search as a run of this scope would.")
@click.option("--limit", type=click.IntRange(1, 1000), default=5, show_default=True)
@json_option
def search(query: str, scope: str, limit: int, as_json: bool) -> None:
    """Print the relevant items, best first."""
    _show_items(lambda shared: shared.search(query, scope=scope, limit=limit), as_json, "Nothing is relevant.")


@memory.command("list")
@click.option("--scope", help="Only this scope's own items.")
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="0: all.")
@json_option
def list_items(scope: str | None, limit: int, as_json: bool) -> None:
    """Print the items, newest first."""
    _show_items(lambda shared: shared.list(scope=scope, limit=limit), as_json, "There are no items.")


@memory.command()
@click.argument("ids", nargs=-1, required=True)
@json_option
def forget(ids: Sequence[str], as_json: bool) -> None:
    """Remove items by id."""
    fleet, forgotten = load_fleet(), []
    if not has_no_data(fleet):
        with _opened(fleet) as shared:
            forgotten = [id for id in ids if shared.forget(id)]
    if as_json:
        show_json({"forgotten": forgotten})
    elif forgotten:
        show(f"Forgot {', '.join(forgotten)}.")
    if unknown := [id for id in ids if id not in forgotten]:
        raise InputError(f"No item has the id {', '.join(unknown)}. `fleet memory list` shows the ids.")


@memory.command()
@json_option
def reindex(as_json: bool) -> None:
    """Embed every item anew, after the embedding model has changed."""
    from fleet.models.errors import ModelError

    with _opened(load_fleet(), advise=False) as shared:
        try:
            count = shared.reindex()
        except ModelError as error:
            raise click.ClickException(f"Re-indexing stopped, and no item was lost: {one_line(str(error))}") from None
    if as_json:
        show_json({"reindexed": count})
    else:
        show(f"Items re-indexed: {count}.")


@contextmanager
def _opened(fleet: "Fleet", *, advise: bool = True) -> Iterator["SharedMemory"]:
    with connected(fleet) as opened:
        yield opened.memory
        if advise and (count := opened.memory.unindexed()):
            model = fleet.settings.memory.embedding_model
            tell(f"Items with no vector from {model}: {count}. Only keywords find them until `fleet memory reindex`.")


def _show_items(find: "Callable[[SharedMemory], list[Item]]", as_json: bool, when_none: str) -> None:
    fleet, items = load_fleet(), []
    if not has_no_data(fleet):
        with _opened(fleet) as shared:
            items = find(shared)
    if as_json:
        show_json(items)
        return
    for item in items:
        origin = f"run {item.run_id}, task {item.task_id}{', failed' * item.failed}" if item.run_id else "operator"
        scope = "every scope" if item.scope is None else f"scope {item.scope}" if item.scope else "no scope"
        show(f"{item.id}  {item.created:%Y-%m-%d}  {one_line(f'{origin}; {scope}', width=400)}")
        show(f"    {one_line(item.text, width=len(item.text) * 6)}")
    if not items:
        tell(when_none)
