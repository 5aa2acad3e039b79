"""The private Redis, shared by the commands that use one FLEET_HOME. `keeper` describes the locks."""

import fcntl
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from fleet.errors import RedisUnavailable, SettingsError
from fleet.local import keeper

PATIENCE_SECONDS = 20
PAUSE_SECONDS = 0.004


def find_program() -> str:
    if program := shutil.which("redis-server") or shutil.which("valkey-server"):
        return program
    raise RedisUnavailable(
        "Neither redis-server nor valkey-server is on the PATH. Install one (`apt install redis-server`, "
        "`dnf install valkey`, `brew install redis`), or set FLEET_REDIS_URL to a Redis that is running."
    )


def has_data(home: Path) -> bool:
    return (home / "redis" / "gate.lock").exists()


@contextmanager
def private_redis(home: Path) -> Iterator[str]:
    """Start the server or join its users, and give its URL. The last user to leave stops it."""
    program = find_program()
    with ExitStack() as stack:
        try:
            folder = _make_folder(home)
            gate, users, alive = (
                stack.enter_context((folder / f"{name}.lock").open("ab")) for name in ("gate", "users", "alive")
            )
        except OSError as error:
            raise SettingsError(
                f"Cannot keep runs in {home}: {error.strerror}. Set FLEET_HOME to a folder that you can write."
            ) from None
        server = _Server(program, folder, alive)
        try:
            with _held(gate):
                fcntl.flock(users, fcntl.LOCK_SH)
                server.reach()
            yield f"unix://{server.socket}"
        finally:
            with _held(gate):
                if keeper.try_lock(users):
                    server.stop()
                fcntl.flock(users, fcntl.LOCK_UN)


def _make_folder(home: Path) -> Path:
    if not home.exists():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / ".gitignore").write_text("*\n")
    folder = home / "redis"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


@contextmanager
def _held(lock: IO[bytes]) -> Iterator[None]:
    fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)


class _Server:
    """Used only while the gate is held."""

    def __init__(self, program: str, folder: Path, alive: IO[bytes]) -> None:
        self.socket = ""
        self._program = program
        self._folder = folder
        self._alive = alive
        self._keeper: subprocess.Popen[bytes] | None = None

    def reach(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if self._is_gone():
                if self._keeper:
                    break
                self._start()
            try:
                self.socket = (self._folder / "socket").read_text()
            except FileNotFoundError:  # an earlier server is still stopping
                self.socket = ""
            reply = self._send(b"PING")
            if reply.startswith(b"+PONG"):
                return
            if reply.startswith(b"-LOADING"):
                deadline = time.monotonic() + PATIENCE_SECONDS
            time.sleep(PAUSE_SECONDS)
        log = self._folder / "redis.log"
        last_words = "\n".join(log.read_text(errors="replace").splitlines()[-4:])
        raise RedisUnavailable(
            f"The private Redis did not start. The end of {log}:\n{last_words}\n"
            "Mend that, or set FLEET_HOME to another folder."
        )

    def stop(self) -> None:
        (self._folder / "socket").unlink(missing_ok=True)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._is_gone() and time.monotonic() < deadline:
            self._send(b"SHUTDOWN")
            time.sleep(PAUSE_SECONDS)
        if self._keeper and self._is_gone():
            self._keeper.wait()
        if self.socket:
            with suppress(OSError):  # the keeper has removed it, unless it was killed
                Path(self.socket).parent.rmdir()

    def _is_gone(self) -> bool:
        is_free = keeper.try_lock(self._alive)
        fcntl.flock(self._alive, fcntl.LOCK_UN)
        return is_free

    def _start(self) -> None:
        # A socket's path holds about 100 bytes, and this one goes into URLs.
        is_fit = re.fullmatch(r"[A-Za-z0-9_./-]{1,64}", tempfile.gettempdir())
        path = str(Path(tempfile.mkdtemp(prefix="fleet-", dir=None if is_fit else "/tmp")) / "redis.sock")
        (self._folder / "socket").write_text(path)
        with (self._folder / "alive.lock").open("ab") as alive, (self._folder / "redis.log").open("wb") as log:
            fcntl.flock(alive, fcntl.LOCK_EX)
            arguments = [self._program, str(self._folder), path, str(alive.fileno())]
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[alive.fileno()],
                start_new_session=True,
            )

    def _send(self, command: bytes) -> bytes:
        # By hand, since importing the client library would hold up the worker's start.
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2)
            try:
                connection.connect(self.socket)
                connection.sendall(command + b"\r\n")
                return connection.recv(64)
            except OSError:
                return b""
