"""A Fleet on the private Redis, with a worker of its own, for the length of a `with` block."""

import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from fleet.client import Fleet
from fleet.errors import RedisUnavailable, RunNotFound
from fleet.local.lanes import dead_lanes, forget_lane, is_abandoned, marked_alive
from fleet.local.pickling import hand_over_model, pack
from fleet.local.process import WorkerProcess
from fleet.local.server import private_redis
from fleet.models.endpoints import check_models
from fleet.run import Run, is_at_rest
from fleet.states import RunStatus
from fleet.store.connection import OUTAGES, explained
from fleet.submission.request import Submission

BATCH_SECONDS = 600
CHORE_SECONDS = 600
# Whoever cancels wants to leave soon.
CANCELLED_CHORE_SECONDS = 2


class PrivateFleet(Fleet):
    """It knows the runs that it has touched, so that it leaves none half done."""

    def __init__(self, fleet: Fleet, changes: dict[str, Any], worker: WorkerProcess | None) -> None:
        settings = fleet.settings.model_copy(update=changes)
        super().__init__(roles=fleet.roles.values(), templates=fleet.templates, settings=settings)
        self._worker = worker
        self._touched: set[str] = set()

    def start(self, submission: Submission) -> Run:
        check_models(self.settings, submission.model_roles, need_prices=bool(submission.request.limits.run_usd))
        self._touched.add(submission.run_id)
        for name, model in submission.models.items() if self._worker else ():
            hand_over_model(self.settings, name, model)
        run = super().start(submission)
        if self._worker and self._worker.failure:
            raise self._worker.failure
        adopt_if_abandoned(self, run)  # the id of a run whose command was killed
        return run

    def get(self, id: str, **options: Any) -> Run:
        run = super().get(id, **options)
        self._touched.add(id)
        return run

    def _own_runs(self) -> Iterator[tuple[Run, RunStatus]]:
        for run_id in list(self._touched):
            try:
                state = self.parts.reader(run_id).state()
            except RunNotFound:
                continue
            if state.lane == self.settings.lane:
                yield Run(self.parts, run_id), state.status

    def _cancel_moving(self) -> None:
        """With no worker they would look as if they were running for ever."""
        with suppress(RedisUnavailable, *OUTAGES):
            for run, status in self._own_runs():
                if not is_at_rest(status):
                    run.cancel()

    def _wait_for_chores(self, worker: WorkerProcess) -> None:
        started = time.monotonic()
        for run, status in self._own_runs():
            deadline = started + (CANCELLED_CHORE_SECONDS if status is RunStatus.CANCELLED else CHORE_SECONDS)
            with suppress(RunNotFound):
                if self.parts.reader(run.id).head()[1].batch:  # which must be cancelled, and its files deleted
                    deadline = started + BATCH_SECONDS
                while run.has_chores() and not worker.failure and time.monotonic() < deadline:
                    time.sleep(0.02)


def adopt_if_abandoned(fleet: Fleet, run: Run) -> None:
    """Take over an unfinished run whose own command has gone."""
    state = fleet.parts.reader(run.id).state()
    if state.lane != fleet.settings.lane and not is_at_rest(state.status) and is_abandoned(fleet.parts, state.lane):
        from fleet.steering import adopt

        adopt(fleet.parts, run.id)


@contextmanager
def private_session(
    fleet: Fleet, *, worker: bool = True, app: str | None = None, redis_url: str | None = None
) -> Iterator[Fleet]:
    """With `app`, the worker loads the Fleet by that name. With `redis_url`, only the worker is private."""
    if worker:
        for role in fleet.roles.values():
            fleet.parts.toolbox.check(role)
    pickled = pack(fleet, app=app) if worker else None
    home, lane = fleet.settings.home, secrets.token_hex(4) if worker else ""
    with ExitStack() as stack:
        url = redis_url or stack.enter_context(private_redis(home))
        changes = {"redis_url": url, "broker_url": None, "lane": lane}
        process = WorkerProcess(pickled, changes) if pickled else None
        private = stack.enter_context(closing(PrivateFleet(fleet, changes, process)))
        stack.enter_context(explained(url))
        private.parts.redis.ping()
        if not redis_url:
            for dead in dead_lanes(home):
                forget_lane(private.parts, dead)
        if process:
            if not redis_url:
                stack.enter_context(marked_alive(home, lane))
            stack.enter_context(_working(private, process))
        yield private


@contextmanager
def _working(fleet: PrivateFleet, worker: WorkerProcess) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(forget_lane, fleet.parts, fleet.settings.lane)
        worker.start(on_failure=fleet._cancel_moving)
        stack.callback(worker.stop)
        stack.callback(fleet._cancel_moving)
        try:
            yield
        finally:
            # A block that ends in sys.exit, or in an error of its own, still has its runs' chores done.
            if not isinstance(sys.exception(), KeyboardInterrupt | RedisUnavailable):
                fleet._cancel_moving()
                fleet._wait_for_chores(worker)
                if worker.failure:
                    raise worker.failure
