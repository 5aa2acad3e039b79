"""Keeping a worker's own threads together on one core.

Only one of them can run Python at a time anyway. Spread over cores, they pass the GIL on at every system call, and each
goes on with cold caches. Threads and processes inherit their parent's core, so all others must be `release`d.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fleet.threads.once import PerProcess

_LOOK_SECONDS = 0.5

_lock = PerProcess(threading.Lock)
_members: set[int] = set()
# The cores that the process was given, and the one that its members share. Empty unless they are being kept together.
_given: set[int] = set()
_shared: set[int] = set()


def count() -> int:
    """Of the cores that this process may use."""
    return len(_given or os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def keeping_together() -> Iterator[None]:
    """This thread, and every `member`. It does nothing but on Linux."""
    if not _can_tell_cores():
        yield
        return
    _given.update(os.sched_getaffinity(0))
    stop = threading.Event()
    scout = threading.Thread(target=_follow_idle_cores, args=(stop,), name="cores", daemon=True)
    scout.start()
    try:
        with member():
            yield
    finally:
        stop.set()
        scout.join()
        _move_to(_given)


@contextmanager
def member() -> Iterator[None]:
    me = threading.get_native_id()
    with _lock():
        _members.add(me)
        _allow(me, _shared)
    try:
        yield
    finally:
        with _lock():
            _members.discard(me)
        release()


def release(pid: int = 0) -> None:
    """Let this thread, or a process that it has started, use every core that the worker was given."""
    _allow(pid, _given)


def _follow_idle_cores(stop: threading.Event) -> None:
    """Linux wakes this thread on an idle core, if there is one. So two busy workers do not stay on the same one."""
    known = set[int]()
    while not stop.is_set():
        with suppress(OSError):  # out of descriptors, for now
            _move_to({_current_core()})
            with _lock():
                threads = set(map(int, os.listdir("/proc/self/task")))
                for stray in threads - known - _members:  # started on a member, by code that knows nothing of this
                    release(stray)
            known = threads
        stop.wait(_LOOK_SECONDS)


def _current_core() -> int:
    return int(Path("/proc/thread-self/stat").read_bytes().rpartition(b")")[2].split()[36])


def _can_tell_cores() -> bool:
    """Only Linux can. gVisor says that every thread is on the first core, where all workers would then meet."""
    try:
        given = os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, {max(given)})
            return _current_core() == max(given)
        finally:
            os.sched_setaffinity(0, given)
    except (AttributeError, OSError):
        return False


def _move_to(cores: set[int]) -> None:
    global _shared
    with _lock():
        if cores != _shared:
            _shared = cores
            for thread in _members:
                _allow(thread, cores)


def _allow(pid: int, cores: set[int]) -> None:
    if cores:
        with suppress(OSError):  # it has ended, or the system does not let us
            os.sched_setaffinity(pid, cores)
            # A member that wakes must not take the core from the one that holds the GIL, only to wait for it.
            if os.sched_getscheduler(os.getpid()) in (os.SCHED_OTHER, os.SCHED_BATCH):
                os.sched_setscheduler(pid, os.SCHED_OTHER if cores is _given else os.SCHED_BATCH, os.sched_param(0))
