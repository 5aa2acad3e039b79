"""The worker's end of the helper process that holds its MCP clients.

Each request has a connection of its own to the helper's socket. So any greenlet or thread can ask, and one that is
interrupted cancels its call just by closing.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

_BACKLOG = 1024
_STOP_SECONDS = 15
# A socket's path has about 100 bytes.
_LONGEST_TEMP = 60


class _Helper:
    def __init__(self) -> None:
        self.owner = os.getpid()
        deep = len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TEMP
        self.folder = tempfile.mkdtemp(prefix="fleet-mcp-", dir="/tmp" if deep else None)
        self.address = f"{self.folder}/socket"
        try:
            # Listening before the helper runs, so that requests queue while it starts.
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(self.address)
                listener.listen(_BACKLOG)
                # -P: a user's mcp.py, or this package, must not stand in for the real one.
                script = [sys.executable, "-P", str(Path(__file__).with_name("helper.py"))]
                self.process = subprocess.Popen(
                    [*script, str(listener.fileno()), self.folder, str(self.owner)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[listener.fileno()],
                    # Out of the worker's group: when that is killed, the helper remains to stop the servers.
                    start_new_session=True,
                )
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)


class HelperLink:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._helper: _Helper | None = None

    def ask(self, request: dict[str, Any], *, seconds: float | None) -> dict[str, Any]:
        """The helper's answer, or {"error", "sent"}. A request is repeated only if no server can have seen it."""
        helper, line = None, json.dumps(request).encode() + b"\n"
        for _ in range(2):
            helper = self._running(instead_of=helper)
            sent = False
            try:
                with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
                    connection.settimeout(seconds)
                    connection.connect(helper.address)
                    connection.sendall(line)
                    for answer in map(json.loads, answers):
                        if answer != "sending":
                            return dict(answer)
                        sent = True
            except TimeoutError:
                self._discard(helper)
                return {"error": "Fleet's MCP helper process stopped answering", "sent": sent}
            except (OSError, ValueError):
                pass
            if sent:
                break
        return {"error": "Fleet's MCP helper process ended (the worker's log may say why)", "sent": sent}

    def close(self) -> None:
        self._discard(self._helper)

    def _running(self, *, instead_of: _Helper | None) -> _Helper:
        self._discard(instead_of)
        with self._lock:
            # A forked child gets a helper of its own, since its parent's ends with the parent.
            if self._helper is None or self._helper.owner != os.getpid():
                self._helper = _Helper()
            return self._helper

    def _discard(self, helper: _Helper | None) -> None:
        with self._lock:
            if helper is None or helper is not self._helper:
                return
            self._helper = None
        if helper.owner == os.getpid():
            helper.stop()
