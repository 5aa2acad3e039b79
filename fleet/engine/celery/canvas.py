"""From tasks to Celery's groups and chords.

A step with several dependencies is the body of a chord of its own, whose header has one relay for each of them. The
relays are parked when the chord is applied. One is counted when its dependency ends, however that ended: the early ones
by the record, and the last by Celery's backend, which fires the body.
"""

import json
import uuid
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from celery import Celery, Task, chord, group
from celery.app.task import Context

from fleet.engine.celery.app import role_queue
from fleet.settings.roles import CONTROL
from fleet.store.overview import queue_name

RELAY = queue_name(CONTROL)
_parked: ContextVar[dict[str, Any]] = ContextVar("parked")


class Relay(Task):  # type: ignore[misc]
    def apply_async(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        """Park instead of publishing. The relays of one chord differ only in their place."""
        # The body names its chord, which Celery 5.4 leaves out.
        body = options["chord"].set(group_id=options["group_id"])
        _parked.get().update(group_id=options["group_id"], chord=body)


def step_signature(app: Celery, run_id: str, step: str, role: str) -> Any:
    name = queue_name(role)
    if name not in app.amqp.queues:  # a role that only some workers know
        app.amqp.queues[name] = role_queue(role)
    shown = {"argsrepr": repr((run_id, step)), "kwargsrepr": "{}"}  # Celery's own way to write these is slow
    return app.signature(name, args=(run_id, step), immutable=True, queue=name, ignore_result=True, **shown)


def compile_wiring(app: Celery, run_id: str, step: str, role: str, depends_on: Sequence[str]) -> dict[str, Any]:
    """What the record needs in order to start a step after its dependencies."""
    if len(depends_on) < 2:
        return {"depends_on": depends_on}
    header = group([app.tasks[RELAY].si(run_id, step) for _ in depends_on], app=app)
    parked: dict[str, Any] = {}
    token = _parked.set(parked)
    try:
        chord(header, step_signature(app, run_id, step, role), app=app).apply_async()
    finally:
        _parked.reset(token)
    return {"depends_on": depends_on, "chord_id": parked["group_id"], "join": json.dumps(parked)}


def send_steps(app: Celery, messages: Sequence[Mapping[str, Any]]) -> None:
    """Steps that became ready together go as one group. A join goes by its last relay."""
    ready = [step_signature(app, m["run_id"], m["step"], m["role"]) for m in messages if "relay" not in m]
    if len(ready) > 1:
        group(ready, app=app).apply_async(add_to_parent=False)
    elif ready:
        ready[0].apply_async(add_to_parent=False)
    for relay in (message["relay"] for message in messages if "relay" in message):
        arguments = (relay["run_id"], relay["step"])
        app.send_task(RELAY, arguments, queue=RELAY, ignore_result=True, add_to_parent=False, **_options(relay))


def count_relay(app: Celery, relay: Mapping[str, Any]) -> None:
    """Count it here, without a trip through the broker."""
    options = _options(relay)
    request = Context(
        id=options["task_id"], group=options["group_id"], group_index=relay["index"], chord=options["chord"]
    )
    app.backend.on_chord_part_return(request, "SUCCESS", None)


def _options(relay: Mapping[str, Any]) -> dict[str, Any]:
    parked = json.loads(relay["join"])
    # The same id each time, so that Celery counts a doubled relay once.
    task_id = str(uuid.uuid5(uuid.UUID(parked["group_id"]), str(relay["index"])))
    return {**parked, "task_id": task_id, "group_index": relay["index"]}
