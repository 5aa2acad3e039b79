"""Options that several commands share."""

import functools
import getpass
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fleet.errors import InputError
from fleet.text.decoding import read_text

MAX_SCHEMA_BYTES = 1_000_000

Command = Callable[..., None]


def login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


FILE = click.Path(path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_COUNT, _AMOUNT = click.IntRange(min=0), click.FloatRange(min=0)

# Keys of [limits], each with its flags, type and help.
_LIMITS: dict[str, tuple[list[str], click.ParamType[Any] | None, str]] = {
    "max_tasks": (["--max-tasks"], _COUNT, "The most tasks that models may make."),
    "max_parallel": (["--max-parallel"], _COUNT, "The most tasks at a time."),
    "run_tokens": (["--run-tokens"], _COUNT, "The run's budget, in tokens."),
    "run_usd": (["--run-usd"], _AMOUNT, "The run's budget, in dollars."),
    "run_seconds": (["--run-seconds", "--deadline"], _AMOUNT, "Merge what there is after N seconds."),
    "approval_seconds": (["--approval-seconds"], _AMOUNT, "Let a wait for approval expire after N seconds."),
    "max_replans": (["--max-replans"], _COUNT, "How often the planner may revise the plan."),
    "retry_missing": (["--retry-missing/--no-retry-missing"], None, "Before merging, retry timeouts and outages."),
}

workspace_option = click.option("--workspace", type=FOLDER, metavar="DIR", help="The folder that tasks work in.")
sample_option = click.option(
    "--sample", type=click.IntRange(min=1), metavar="N", help="Do only the first N items of each for_each task."
)


def limit_options(*names: str) -> Callable[[Command], Command]:
    """Flags for these limits, or for all. The command receives those that were given, as `limits`."""
    chosen = names or tuple(_LIMITS)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_limits(**arguments: Any) -> None:
            given = {name: value for name in chosen if (value := arguments.pop(name)) is not None}
            command(limits=given, **arguments)

        decorated: Command = with_limits
        for name in reversed(chosen):
            flags, kind, text = _LIMITS[name]
            option = click.option(*flags, name, type=kind, default=None, metavar="N" if kind else None, help=text)
            decorated = option(decorated)
        return decorated

    return decorate


def json_object(text: str | None, *, source: str) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{source} must be a JSON object, in braces.")
    return value


def read_schema(path: Path | None) -> dict[str, Any] | None:
    return json_object(read_text(path, max_bytes=MAX_SCHEMA_BYTES), source=str(path)) if path else None
