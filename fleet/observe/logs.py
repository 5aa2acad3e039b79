"""The logging of a process that is Fleet's own. Importing Fleet, or submitting a run, sets up none of it."""

import logging
import os
import re
import socket
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import IO, Any
from urllib.parse import parse_qs, unquote, urlsplit

from fleet.models.endpoints import Redactor
from fleet.observe.lines import LogLine
from fleet.settings import Settings

# What one claim of a step may add to its run's events. The worker's own output has no limit.
MOST_RECORDS = 200
MOST_RECORD_CHARS = 4000
# For what the run's events already tell, so its records are not sent there again.
STEP_LOGGER = "fleet.step"

# At INFO these write a line for each message or request.
_TALKATIVE = ("amqp", "celery", "kombu", "httpx", "httpx2", "httpcore", "httpcore2", "openai", "trafilatura")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)[^\s/@]{1,1024}@")
_SHORTEST_PASSWORD = 8


class StepLog:
    """The records made during one step, on their way to its run's events. Any thread may add one."""

    def __init__(self, run_id: str, task_id: str | None, unit: str, on_waiting: Callable[["StepLog"], None]) -> None:
        self.place: dict[str, Any] = {"run_id": run_id, "task_id": task_id, "unit": unit}
        self._on_waiting = on_waiting
        self._waiting: deque[dict[str, Any]] = deque()
        self._count = 0

    def add(self, line: LogLine) -> None:
        self._count += 1
        level, text = line.level, _shortened(line.message)
        if self._count > MOST_RECORDS + 1:
            return
        if self._count > MOST_RECORDS:
            level, text = "WARNING", f"Over {MOST_RECORDS} records. The rest are only in the output of {line.worker}."
        data = {"level": level, "logger": line.source, "unit": line.unit, "worker": line.worker, "at": line.time}
        task = {"task_id": line.task_id} if line.task_id else {}
        self._waiting.append({"type": "log", "text": text, "data": data, **task})
        self._on_waiting(self)

    def take(self) -> list[dict[str, Any]]:
        taken = []
        while self._waiting:
            with suppress(IndexError):  # another thread took the last
                taken.append(self._waiting.popleft())
        return taken


# A tool's thread runs in a copy of its step's context, so it finds this too.
step_log: ContextVar[StepLog | None] = ContextVar("step_log", default=None)


class _Handler(logging.Handler):
    def __init__(self, settings: Settings, unit: str, stream: IO[str]) -> None:
        super().__init__()
        self._settings = settings
        self._unit = unit
        self._stream = stream
        self._redact = _secret_remover(settings)
        self._host = socket.gethostname()

    def handle(self, record: logging.LogRecord) -> bool:
        """Without the handler's lock, which a forked or abandoned thread could hold for good."""
        try:
            self.emit(record)
        except Exception as error:
            # The standard report would print the record's arguments, with no key removed.
            print(f"Could not log a record of {record.name}: {type(error).__name__}", file=sys.stderr)
        return True

    def emit(self, record: logging.LogRecord) -> None:
        step = step_log.get()
        line = LogLine(
            time=record.created,
            level=record.levelname,
            source=record.name,
            worker=f"{self._host}:{os.getpid()}",
            message=self._redact(self.format(record)),
            **(step.place if step else {"unit": self._unit}),
        )
        is_progress = record.name == STEP_LOGGER
        if step and not is_progress:
            step.add(line)
        monitoring = self._settings.monitoring
        # A private worker writes to the terminal of a command that shows the progress itself.
        if (
            self._settings.lane
            and monitoring.log_level != "debug"
            and (is_progress or record.levelno < logging.WARNING)
        ):
            return
        self._stream.write((line.as_json() if monitoring.log_format == "json" else line.as_text()) + "\n")
        self._stream.flush()


def take_over_logging(settings: Settings, *, unit: str, level: int | None = None, path: str | None = None) -> None:
    """Replace the root's handlers that write to the terminal. A host's others, such as Sentry's, stay."""
    root = logging.getLogger()
    for handler in list(root.handlers):
        if isinstance(handler, _Handler) or getattr(handler, "stream", None) in (sys.stderr, sys.stdout):
            root.removeHandler(handler)
    stream = open(path, "a", encoding="utf-8") if path else sys.stderr  # noqa: SIM115  # as long as the process
    root.addHandler(_Handler(settings, unit, stream))
    root.setLevel(level or settings.monitoring.log_level.upper())
    for name in _TALKATIVE if root.level > logging.DEBUG else ():
        logging.getLogger(name).setLevel(max(root.level, logging.WARNING))
    logging.captureWarnings(True)


def _secret_remover(settings: Settings) -> Callable[[str], str]:
    without_keys = Redactor(settings)
    passwords = []
    for url in map(urlsplit, filter(None, (settings.redis_url, settings.broker_url))):
        passwords += [url.password or "", unquote(url.password or ""), *parse_qs(url.query).get("password", ())]
        passwords += parse_qs(url.query).get("sentinel_password", ())
    passwords = [password for password in passwords if len(password) >= _SHORTEST_PASSWORD]

    def remove(text: str) -> str:
        text = _URL_PASSWORD.sub(r"\1***@", without_keys(text))
        for password in passwords:
            text = text.replace(password, "***")
        return text

    return remove


def _shortened(text: str) -> str:
    """The end stays too, since that is where a traceback names its error."""
    half = MOST_RECORD_CHARS // 2
    return text if len(text) <= MOST_RECORD_CHARS else f"{text[:half]}…{text[1 - half :]}"
