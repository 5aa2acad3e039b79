"""pydantic-monty: a subset of Python that has no way to the system but the calls that its host answers."""

import importlib.util
import os
import shutil
import sysconfig
from dataclasses import replace
from pathlib import Path

from fleet.errors import SettingsError
from fleet.files.guard import Guard
from fleet.tools.sandbox.launch import Host
from fleet.tools.sandbox.protocol import Job

MODULES = (
    "base64", "bisect", "collections", "copy", "csv", "dataclasses", "datetime", "decimal", "fnmatch", "functools",
    "hashlib", "itertools", "json", "math", "os", "pathlib", "random", "re", "statistics", "time", "tomllib", "typing",
    "unicodedata",
)  # fmt: skip


class Monty:
    language = (
        f"This is Monty, a subset of Python 3 with no packages and only these modules: {', '.join(MODULES)}. "
        "There is no `yield` and no unittest: keep to plain functions, loops, comprehensions and `assert`. "
        "open() reads UTF-8 and UTF-16 by itself, and takes no `errors` or other `encoding`. "
        "For a file's lines use Path(name).read_text().splitlines()."
    )

    def __init__(self, why: str) -> None:
        scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
        program = os.environ.get("MONTY_BIN") or shutil.which(
            "monty", path=os.pathsep.join(scripts + os.get_exec_path())
        )
        specs = [importlib.util.find_spec(name) for name in ("pydantic_monty", "typing_extensions")]
        origins = [Path(spec.origin) for spec in specs if spec and spec.origin]
        if not program or len(origins) != len(specs):
            raise SettingsError("run_python has no sandbox. Install pydantic-monty, or bubblewrap on Linux.")
        self.host = Host("monty_host", [str(origins[0].parents[1]), str(origins[1].parent)], {"MONTY_BIN": program})
        self.summary = f"monty: a subset of Python, with no packages ({why})"

    def prepare(self, job: Job, guard: Guard) -> Job:
        return replace(job, hidden=sorted(guard.secrets))
