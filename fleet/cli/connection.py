"""How a command gets its Fleet, on the shared Redis or the private one."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import click

from fleet.errors import RunNotFound

if TYPE_CHECKING:
    from fleet.client import Fleet
    from fleet.run import Run

T = TypeVar("T")


@dataclass
class Source:
    app: str | None = None


def _remember_app(context: click.Context, _: click.Parameter, app: str | None) -> None:
    if app:
        context.ensure_object(Source).app = app


app_option = click.option(
    "--app",
    metavar="MODULE:NAME",
    expose_value=False,
    callback=_remember_app,
    help="Use this Fleet, with its own tools and settings.  [env: FLEET_APP]",
)


def load_fleet() -> "Fleet":
    """The Fleet that `app` names, else the settings' own. Nothing is started or connected."""
    from fleet.client import Fleet, load_app
    from fleet.settings import load_settings

    source = click.get_current_context().ensure_object(Source)
    # Last, as a fallback for the functions that the settings name: a stray json.py must not replace the real one.
    sys.path.append(os.getcwd())
    if not source.app:
        settings = load_settings()
        if not settings.app:
            return Fleet(settings=settings)
        source.app = settings.app
    sys.path.insert(0, os.getcwd())
    return load_app(source.app)


def is_private(fleet: "Fleet") -> bool:
    return not fleet.settings.redis_url


def has_no_data(fleet: "Fleet") -> bool:
    """Whether there is nothing to read, so that a command need not start or create anything."""
    if not is_private(fleet) or fleet.settings.archive.url:
        return False
    from fleet.local.server import has_data

    return not has_data(fleet.settings.home)


@contextmanager
def connected(fleet: "Fleet", *, worker: bool = False) -> Iterator["Fleet"]:
    """The fleet on its shared Redis, or else on the private one, there with a worker of its own if asked."""
    from fleet.store.connection import explained

    with ExitStack() as stack:
        if is_private(fleet):
            from fleet.local.session import private_session

            app = click.get_current_context().ensure_object(Source).app
            fleet = stack.enter_context(private_session(fleet, worker=worker, app=app))
        else:
            stack.enter_context(closing(fleet))
        with explained(fleet.settings.redis_url or ""):
            yield fleet


@contextmanager
def opened_run(fleet: "Fleet", run_id: str) -> Iterator[tuple["Fleet", "Run"]]:
    require_data(fleet, run_id)
    with connected(fleet) as opened:
        yield opened, opened.get(run_id)


def require_data(fleet: "Fleet", run_id: str | None) -> None:
    """Refuse a run's id, if one is given, where there are no runs at all."""
    if run_id is not None and has_no_data(fleet):
        raise RunNotFound(
            f"No run {run_id!r}: {fleet.settings.home} holds no runs. "
            "Go to the folder where it was started, or set FLEET_HOME or FLEET_REDIS_URL."
        )


def read_list(fleet: "Fleet", read: Callable[["Fleet"], list[T]]) -> list[T]:
    if has_no_data(fleet):
        return []
    with connected(fleet) as opened:
        return read(opened)
