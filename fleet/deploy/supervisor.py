"""`fleet worker --autoscale`: starting and stopping each role's worker processes on this machine."""

import logging
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from fleet.deploy.lifeline import start_guard
from fleet.deploy.scaling import Needs, Policy
from fleet.errors import SettingsError
from fleet.results import QueueDepth
from fleet.settings.roles import CONTROL
from fleet.store.connection import OUTAGES
from fleet.store.overview import queue_name

log = logging.getLogger("fleet.autoscale")

_TICK_SECONDS = 0.25
# After a worker dies unasked. It keeps one that cannot start from being started without a break.
_RESTART_SECONDS = 2


class _Worker:
    """In a process group of its own, so that Ctrl-C reaches only the supervisor and its children end with it."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._guard = start_guard()
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, process_group=self._guard.pid
        )
        self.is_stopping = False

    def stop(self) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            self.process.terminate()

    def kill(self) -> None:
        self._guard.communicate()
        self.process.kill()
        self.process.wait()


@dataclass
class _Role:
    name: str
    wanted: int
    needs: Needs = ()
    workers: list[_Worker] = field(default_factory=list)
    start_after: float = 0


class Supervisor:
    def __init__(
        self,
        roles: Sequence[str],
        policy: Policy,
        *,
        read_queues: Callable[[], list[QueueDepth]],
        command: Sequence[str],
        environment: Mapping[str, str],
    ) -> None:
        """`command` starts a worker when a role's name is added to it."""
        self._scaled = [_Role(name, policy.least) for name in roles]
        # One control worker stays, to plan, relay, merge and reconcile while every role is at zero.
        self._roles = [_Role(CONTROL, 1), *self._scaled]
        self._policy = policy
        self._read_queues = read_queues
        self._command = command
        self._environment = environment
        self._signals = 0
        self._is_blind = False

    def run(self) -> None:
        """Until SIGTERM or Ctrl-C, after which the workers hand over their work. A second signal kills them."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._count_signal)
        try:
            while not self._signals:
                self._decide()
                self._adjust()
                time.sleep(_TICK_SECONDS)
            log.info("Stopping. The workers finish the calls that they have under way, and hand over the rest.")
            for role in self._roles:
                role.wanted = 0
            while self._signals < 2 and any(role.workers for role in self._roles):
                self._adjust()
                time.sleep(_TICK_SECONDS / 5)
        finally:
            for role in self._roles:
                for worker in role.workers:
                    worker.kill()

    def _count_signal(self, *_: object) -> None:
        self._signals += 1

    def _decide(self) -> None:
        try:
            demands = {queue.queue: queue.waiting + queue.running for queue in self._read_queues()}
        except OUTAGES as error:
            if not self._is_blind:
                log.warning("Cannot reach Redis, so the workers stay as they are: %s", error)
            self._is_blind = True
            return
        self._is_blind = False
        for role in self._scaled:
            demand = demands[queue_name(role.name)]
            wanted, role.needs = self._policy.decide(demand, role.needs, time.monotonic())
            if wanted != role.wanted:
                log.info("%s: %d -> %d workers, for %d waiting or running", role.name, role.wanted, wanted, demand)
            role.wanted = wanted

    def _adjust(self) -> None:
        for role in self._roles:
            self._bury(role)
            active = [worker for worker in role.workers if not worker.is_stopping]
            for worker in active[role.wanted :]:
                worker.stop()
            # Those that are still stopping count towards the most.
            missing = min(role.wanted - len(active), self._policy.most - len(role.workers))
            for _ in range(missing if time.monotonic() >= role.start_after else 0):
                role.workers.append(_Worker([*self._command, role.name], self._environment))

    def _bury(self, role: _Role) -> None:
        for worker in [worker for worker in role.workers if worker.process.poll() is not None]:
            worker.kill()  # what it left behind
            role.workers.remove(worker)
            if not worker.is_stopping:
                code = worker.process.returncode
                log.warning("The %s worker %d ended with code %d.", role.name, worker.process.pid, code)
                role.start_after = time.monotonic() + _RESTART_SECONDS
                if role.name == CONTROL and code == SettingsError.exit_code:
                    raise SettingsError("The control worker cannot start with these settings. Its message is above.")
