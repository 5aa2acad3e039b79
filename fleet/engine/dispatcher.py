"""The way from the record to the workers. It hides Celery's canvas, and `fleet.testing` swaps it."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from fleet.store.records import MERGE_STEP
from fleet.store.scripts import Outcome

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, app: Callable[[], Any]) -> None:
        """Celery is slow to import, and a process that only reads runs never needs it."""
        self.app = app
        # The steps whose messages this process is handing to the broker right now.
        self._sending: dict[object, list[str]] = {}

    @property
    def outbox(self) -> list[str]:
        return [name for names in list(self._sending.values()) for name in names]

    def wire(self, run_id: str, step: str, role: str, depends_on: Sequence[str]) -> dict[str, Any]:
        """What the record needs in order to start a step after its dependencies."""
        from fleet.engine.celery import canvas

        return canvas.compile_wiring(self.app(), run_id, step, role, depends_on)

    def send(self, outcome: Outcome) -> None:
        from fleet.engine.celery import canvas

        self._sending[id(outcome)] = [f"{message['run_id']}/{message['step']}" for message in outcome.messages]
        try:
            # Counting a last relay here saves it a trip. Only that of the final chord is left to a worker.
            joins = [each for each in outcome.messages if "relay" in each and each["step"] != MERGE_STEP]
            for join in joins:
                canvas.count_relay(self.app(), join["relay"])
            canvas.send_steps(self.app(), [each for each in outcome.messages if each not in joins])
        except Exception as error:
            log.warning("Could not reach the broker (%s). The workers will send these messages again.", error)
        finally:
            del self._sending[id(outcome)]

    def advance(self) -> None:
        """A client is about to look for progress. Workers make it without being asked."""
