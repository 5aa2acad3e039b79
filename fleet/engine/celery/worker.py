"""Celery's worker as Fleet runs it, whether `fleet worker` or `celery -A` started it."""

import logging
import os
import re
import sys
import warnings
from contextlib import nullcontext
from typing import Any

from celery import signals
from celery.apps.worker import Worker
from celery.concurrency import get_implementation
from celery.exceptions import SecurityWarning
from celery.platforms import EX_FAILURE
from celery.worker import state

from fleet.engine.celery.pool import StepThreads
from fleet.posix import require_posix
from fleet.threads import cores

log = logging.getLogger("fleet.worker")

_OPEN_FILES = 4096


class FleetWorker(Worker):  # type: ignore[misc]
    pool_cls: Any

    def on_before_init(self, **options: Any) -> None:
        require_posix("A worker")
        _allow_open_files()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SecurityWarning)  # six lines about root: `on_start` gives it one
            super().on_before_init(**options)
        # Made now, so that a hook that cannot be loaded stops the worker before it takes any work.
        make_runner(self.app)

    def on_after_init(self, **options: Any) -> None:
        super().on_after_init(**options)
        module = get_implementation(self.pool_cls).__module__
        if module == "celery.concurrency.gevent":
            _start_again_on_threads()
        if module in ("celery.concurrency.gevent", "celery.concurrency.thread"):
            self.pool_cls = StepThreads

    def start(self) -> None:
        is_together = self.pool_cls is StepThreads and self.app.fleet_settings.worker.one_core
        with cores.keeping_together() if is_together else nullcontext():
            super().start()

    def on_start(self) -> None:
        super().on_start()
        if os.geteuid() == 0:
            log.info("This worker runs as root, and so do your tools. An account of its own is safer.")

    def on_consumer_ready(self, consumer: Any) -> None:
        super().on_consumer_ready(consumer)
        queues = ", ".join(sorted(self.app.amqp.queues.consume_from))
        log.info("%s is ready on %s", self.hostname, queues)

    def wait_for_soft_shutdown(self) -> None:
        """A cold shutdown stops the pool next. Celery 5.5 says that it is cold only afterwards, too late."""
        super().wait_for_soft_shutdown()
        state.should_terminate = EX_FAILURE

    def on_stopped(self) -> None:
        super().on_stopped()
        self.app.runner().close()


def make_runner(app: Any) -> None:
    runner = app.runner()
    signals.worker_process_shutdown.connect(lambda **_: runner.close(), weak=False)


def _allow_open_files() -> None:
    """Each call in flight has a socket, and macOS starts a process with room for 256."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES, hard))


def _start_again_on_threads() -> None:
    """Given `--pool gevent`, Celery's command patches the process before it loads Fleet. That cannot be undone."""
    command = re.sub(r"(\x00(?:-P\x00?|--pool[\x00=]))gevent", r"\1threads", "\0".join(sys.orig_argv)).split("\0")
    if command != sys.orig_argv:
        os.execv(sys.executable, [sys.executable, *command[1:]])
