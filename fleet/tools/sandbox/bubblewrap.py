"""Real CPython in bubblewrap: what it is shown, and as whom it runs."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fleet.files.guard import INPUTS, WORKSPACE, Guard
from fleet.settings import Settings
from fleet.tools.definition import ToolError
from fleet.tools.sandbox import overlay
from fleet.tools.sandbox.interpreter import Interpreter
from fleet.tools.sandbox.launch import Host
from fleet.tools.sandbox.private import hidden_names
from fleet.tools.sandbox.protocol import Job, read_report

_PROGRAMS = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM = (
    *(f"{top}/{part}" for top in ("", "/usr") for part in ("bin", "sbin", "lib", "lib32", "lib64")),
    *("/usr/libexec", "/usr/share", "/usr/local/bin", "/usr/local/lib", "/usr/local/lib64", "/usr/local/share/fonts"),
    *("/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache", "/etc/matplotlibrc", "/var/cache/fontconfig"),
)
_ENVIRONMENT = {
    "HOME": "/tmp",
    "USER": "nobody",
    "LANG": "C.UTF-8",
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTEST_ADDOPTS": "-p no:cacheprovider",
    "MPLBACKEND": "Agg",
    # A thread for each core would use up the limits on processes and on address space.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    "MALLOC_ARENA_MAX": "2",
}
# Named to the model first, when the interpreter has them.
_WELL_KNOWN = ("pandas", "numpy", "matplotlib", "scipy", "polars", "pyarrow", "duckdb", "scikit_learn", "statsmodels")
_WELL_KNOWN_TOO = ("seaborn", "sympy", "openpyxl", "pillow", "pytest", "pyyaml", "lxml", "beautifulsoup4")
_MOST_PACKAGES = 60


class Unavailable(Exception):
    """bubblewrap does not work on this machine."""


class Bubblewrap:
    host = Host("bubblewrap_host")

    def __init__(self, settings: Settings) -> None:
        """Raises Unavailable unless a trial call works."""
        if sys.platform != "linux":
            raise Unavailable("it needs Linux")
        if not (program := shutil.which("bwrap")):
            raise Unavailable("bwrap is not installed")
        self._program = program
        self._secrets = [path for path in (settings.home, settings.source) if path]
        self._python = python = Interpreter.find(settings.sandbox.python)
        self._paths = python.paths()
        self._try()
        self.summary = f"bubblewrap: CPython {python.version} ({python.executable})"
        packages = [name for name in (*_WELL_KNOWN, *_WELL_KNOWN_TOO) if name in python.packages]
        if settings.sandbox.python:  # The operator chose these. The worker's own are mostly Fleet's dependencies.
            packages = list(dict.fromkeys([*packages, *python.packages]))[:_MOST_PACKAGES]
        having = f" and these packages: {', '.join(packages)}" if packages else ""
        self.language = f"This is CPython {python.version} with its standard library{having}. /tmp is scratch space."

    def _try(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, ".env").touch()
            code = "import os\nopen('made', 'w').close()\nos.listdir()"
            job = Job(code, folder, f"{folder}/none", 60, 0, 0, 2000, 1_000_000, 0, 10)
            try:
                with self.host.run(self.prepare(job, Guard.around(Path(folder)))) as report:
                    output = read_report(report)[0].output.strip()
            except ToolError as error:
                raise Unavailable(str(error)) from None
        if output.splitlines()[-1:] != ["['made']"]:
            raise Unavailable(f"a trial failed with {output[-300:]!r}")

    def prepare(self, job: Job, guard: Guard) -> Job:
        return replace(job, hidden=hidden_names(guard), command=list(map(str, self._command(job))))

    def _command(self, job: Job) -> Iterator[object]:
        yield from (self._program, "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox")
        yield from ("--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")
        yield from ("--dev", "/dev", "--bind", overlay.SHARED, "/dev/shm", "--bind", overlay.SCRATCH, "/tmp")
        yield from ("--bind", overlay.MERGED, WORKSPACE, "--chdir", WORKSPACE)
        yield from ("--ro-bind", overlay.CODE, "/code", "--ro-bind-try", job.inputs, INPUTS)
        yield from self._read_only(Path(job.root))
        # No /proc, which containers refuse to mount. A relocatable Python finds its libraries through this link.
        yield from ("--symlink", os.path.realpath(self._python.executable), "/proc/self/exe")
        yield from ("--remount-ro", "/dev", "--remount-ro", "/")
        path = f"{Path(self._python.executable).parent}:{_PROGRAMS}"
        for name, value in {**_ENVIRONMENT, "PATH": path}.items():
            yield from ("--setenv", name, value)
        if overlay.drops_root():
            # `nobody`, who may pass the permission bits of what is mounted here, since root's files are often private.
            for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_DAC_OVERRIDE"):
                yield from ("--cap-add", capability)
            yield from (shutil.which("setpriv", path=_PROGRAMS) or "setpriv", "--clear-groups")
            yield from (f"--reuid={overlay.NOBODY}", f"--regid={overlay.NOBODY}")
            yield from ("--inh-caps=-setuid,-setgid,+dac_override", "--ambient-caps=+dac_override")
        else:
            yield from ("--unshare-user", "--uid", overlay.NOBODY, "--gid", overlay.NOBODY)
        yield from (self._python.executable, "-s", "/code/runner.py", "/code/main.py")
        yield from (job.memory, job.processes, job.write_bytes)

    def _read_only(self, root: Path) -> Iterator[object]:
        shown: list[Path] = []
        for path in sorted({*map(Path, _SYSTEM), *self._paths}):
            if path.exists() and not any(path.is_relative_to(other) for other in shown):
                shown.append(path)
                yield from ("--ro-bind", path, path)
        for path in shown:
            real = path.resolve()
            covered: list[Path] = []
            for secret in sorted({root, *self._secrets}):
                if secret.exists() and real in secret.parents and not any(map(secret.is_relative_to, covered)):
                    covered.append(secret)
                    at = path / secret.relative_to(real)
                    yield from (
                        ("--tmpfs", at, "--remount-ro", at) if secret.is_dir() else ("--ro-bind", "/dev/null", at)
                    )
