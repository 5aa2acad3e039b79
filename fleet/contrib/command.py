"""Fleet's command line, inside a framework's own."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from fleet.cli import main
from fleet.cli.text import tell
from fleet.client import Fleet
from fleet.errors import FleetError
from fleet.threads.native import under_gevent


def run_command(args: Sequence[str], get_fleet: Callable[[], Fleet], *, app: str, prog_name: str) -> NoReturn:
    """`app` is the name by which another process loads the same Fleet."""
    args = list(args)
    if args[:1] == ["worker"] and not under_gevent() and not {"-h", "--help"} & set(args):
        try:
            pool = _stated_pool(args) or get_fleet().settings.worker.pool
        except FleetError as error:
            tell(f"Error: {error}")
            sys.exit(error.exit_code)
        if pool == "gevent":
            _start_again_patched()
        args += ["--pool", pool]
    main(args, app=app, prog_name=prog_name)


def _stated_pool(args: list[str]) -> str | None:
    words = [word for argument in args for word in argument.split("=", 1)]
    return words[words.index("--pool") + 1] if "--pool" in words[:-1] else None


def _start_again_patched() -> NoReturn:
    """The framework has imported sockets and made its thread-locals by now, and gevent must come before both."""
    spec = sys.modules["__main__"].__spec__
    start = json.dumps({"module": spec and spec.name, "path": sys.path})
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, "-P", str(Path(__file__).with_name("patched.py")), start, *sys.argv])
