"""The Python that bubblewrap runs: what it is, and which folders it needs."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fleet.errors import SettingsError

_QUESTION = """
import json, os, platform, sys
folders = [path for path in sys.path if os.path.isdir(path)]
names = [name for folder in folders for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))]
packages = sorted({name.split("-")[0].split(".egg")[0].lower() for name in names})
print(json.dumps([sys.executable, platform.python_version(), [sys.prefix, sys.base_prefix], packages]))
"""
# Never a whole prefix: applications and their secrets live in places such as /usr/src.
_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    prefixes: list[str]
    packages: list[str]

    @classmethod
    def find(cls, chosen: Path | None) -> "Interpreter":
        path = chosen or Path(sys.executable)
        if path.is_dir():
            path = path / "bin/python"
        try:
            answer = subprocess.run([path, "-I", "-c", _QUESTION], capture_output=True, timeout=60, check=True)
            return cls(*json.loads(answer.stdout.splitlines()[-1]))
        except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a working Python 3"
            raise SettingsError(
                f"Cannot run {path}: {cause}. Set [sandbox] python to an interpreter or a virtual environment."
            ) from None

    def paths(self) -> list[Path]:
        found = [Path(prefix, part) for prefix in self.prefixes for part in _PARTS]
        found += [Path(prefix, "share") for prefix in self.prefixes if Path(prefix, "conda-meta").is_dir()]
        # The executable is often a chain of links, and each must lead somewhere.
        link = Path(self.executable)
        found.append(link)
        while link.is_symlink():
            found.append(link := Path(os.path.normpath(link.parent / link.readlink())))
        return [path for path in found if path.exists()]
