"""The private worker's process: started, restarted when it dies, and never left behind."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from fleet.deploy.lifeline import start_guard
from fleet.errors import FleetError, SettingsError
from fleet.text.terminal import escape_controls

MOST_STARTS = 6
GRACE_SECONDS = 3


class WorkerLost(FleetError):
    exit_code = 1


class WorkerProcess:
    def __init__(self, pickled: bytes, changes: Mapping[str, object]) -> None:
        self.failure: WorkerLost | None = None
        self._orders = pickle.dumps(([os.path.abspath(entry) for entry in sys.path], pickled, changes))
        self._environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
        self._folder = os.getcwd()
        self._last_words: deque[str] = deque(maxlen=5)
        self._lock = threading.Lock()
        self._stopping = False

    def start(self, *, on_failure: Callable[[], None]) -> None:
        """`on_failure` is called, from another thread, if the worker is given up on."""
        self._spawn()
        self._watcher = threading.Thread(target=self._watch, args=(on_failure,), daemon=True)
        self._watcher.start()

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            self._worker.terminate()
        try:
            self._watcher.join(GRACE_SECONDS)
        finally:
            self._worker.kill()
            self._watcher.join()

    def _spawn(self) -> None:
        # A group of their own, so that Ctrl-C reaches only the command, which cancels the run first.
        self._guard = start_guard()
        self._worker = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self._folder,
            env=self._environment,
            process_group=self._guard.pid,
        )
        self._relay = threading.Thread(target=self._pass_on, args=(self._worker.stdout,), daemon=True)
        self._relay.start()

    def _watch(self, on_failure: Callable[[], None]) -> None:
        for starts in range(1, MOST_STARTS + 1):
            assert self._worker.stdin
            with suppress(BrokenPipeError), self._worker.stdin as pipe:
                pipe.write(self._orders)
            code = self._worker.wait()
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
            self._relay.join(1)
            with self._lock:
                if self._stopping:
                    return
                if code == SettingsError.exit_code or starts == MOST_STARTS:
                    break
                print(f"The private worker {_ending(code)}. Starting another.", file=sys.stderr)
                self._spawn()
        self.failure = WorkerLost(
            f"The private worker {_ending(code)} on start {starts}, so its runs were cancelled. "
            f"Mend the cause, and use `fleet resume`. Its last output:\n{''.join(self._last_words).strip() or 'none'}"
        )
        on_failure()

    def _pass_on(self, output: IO[bytes]) -> None:
        """The worker's warnings and its tools' prints go to stderr as it is now, which a live display may hold."""
        with output:
            for raw in output:
                line = escape_controls(raw.decode(errors="replace"))
                if self._stopping and (line.isspace() or line.startswith("worker: ")):
                    continue  # Celery announces its shutdown
                self._last_words.append(line)
                with suppress(OSError, ValueError):  # stderr may be closed, and the worker must not block on it
                    sys.stderr.write(line)


def _ending(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
