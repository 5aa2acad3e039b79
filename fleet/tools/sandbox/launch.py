"""Starting a sandbox's host process, and making sure that it ends."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO

from fleet.threads import cores
from fleet.threads.pool import has_ended, start
from fleet.tools.definition import ToolError
from fleet.tools.sandbox.protocol import Job

# The host keeps the code's time limit. This is for its own work before and after.
GRACE_SECONDS = 60

# The host runs outside the sandbox, so it imports only from the places named here: the worker's own sys.path may
# hold the workspace, where a model can write.
_BOOT = """
import importlib, sys, types
package, module, *paths = sys.argv[2:]
sys.path += paths
sys.modules["fleet"] = types.ModuleType("fleet")
sys.modules["fleet"].__path__ = [package]
importlib.import_module("fleet.tools.sandbox." + module).main()
"""


@dataclass(frozen=True)
class Host:
    module: str
    import_paths: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def run(self, job: Job) -> Iterator[BinaryIO]:
        """Gives the report, once every process has ended."""
        with tempfile.TemporaryFile() as asked, tempfile.TemporaryFile() as report, tempfile.TemporaryFile() as errors:
            asked.write(json.dumps(asdict(job)).encode())
            asked.seek(0)
            arguments = [str(asked.fileno()), str(Path(__file__).parents[2]), self.module, *self.import_paths]
            needed_to_start = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
            lifeline, held = os.pipe()
            process = None
            try:
                process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, *arguments],
                    stdin=lifeline,
                    stdout=report,
                    stderr=errors,
                    pass_fds=[asked.fileno()],
                    env={**needed_to_start, **self.environment},
                    cwd="/",
                    start_new_session=True,
                )
                cores.release(process.pid)
                if not has_ended(start(process.wait), job.seconds + GRACE_SECONDS if job.seconds else None):
                    raise ToolError("The sandbox did not answer, and was stopped.")
            finally:
                for end in (lifeline, held):
                    os.close(end)
                if process is not None:
                    _see_out(process)
            if process.returncode:
                errors.seek(0)
                lines = errors.read().decode(errors="replace").splitlines() or [f"exit status {process.returncode}"]
                raise ToolError(f"The sandbox failed: {lines[-1]}")
            yield report


def _see_out(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.wait(2)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
