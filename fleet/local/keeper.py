"""The process that runs the private Redis, and stops it when its users have gone, even if they were killed.

It is run as a script, with the standard library alone. The files, all in Redis's data folder:

- `users.lock` is held, shared, by each command that uses Redis. The kernel lets go for a command that dies.
- `gate.lock` is held to join, to leave, and to look at who is left.
- `alive.lock` is held by this process and by Redis, so that two servers never share the data.
- `socket` holds the socket's path for as long as Redis is wanted.
"""

import fcntl
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

LOOK_SECONDS = 0.2
MOST_STARTS = 4


def try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def keep(program: str, folder: Path, socket: Path, alive: int) -> None:
    command = [program, "--port", "0", "--unixsocket", str(socket), "--unixsocketperm", "700"]
    command += ["--dir", ".", "--appendonly", "yes", "--save", ""]
    wanted = folder / "socket"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # Left open to the end, when the locks go with the process.
    gate, users = (folder / "gate.lock").open("ab"), (folder / "users.lock").open("ab")
    try:
        for _ in range(MOST_STARTS):
            with subprocess.Popen(command, cwd=folder, pass_fds=[alive]) as server:
                try:
                    _watch(server, gate, users, wanted)
                finally:
                    server.terminate()
            if not wanted.exists():
                break
    finally:
        wanted.unlink(missing_ok=True)
        shutil.rmtree(socket.parent, ignore_errors=True)


def _watch(server: subprocess.Popen[bytes], gate: IO[bytes], users: IO[bytes], wanted: Path) -> None:
    """Return when the server has exited, or has no users."""
    while True:
        with suppress(subprocess.TimeoutExpired):
            server.wait(LOOK_SECONDS)
            return
        if try_lock(gate):
            if try_lock(users):
                wanted.unlink(missing_ok=True)
                return
            fcntl.flock(gate, fcntl.LOCK_UN)


if __name__ == "__main__":
    keep(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
