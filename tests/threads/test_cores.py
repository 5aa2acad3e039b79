"""A worker's own threads share a core, and nothing that they start is held to it."""

import json
import os
import subprocess
import threading

import pytest

from fleet.documents import reading
from fleet.testing import call_tool
from fleet.threads import cores
from tests.support.cluster import Cluster, plan_of
from tests.support.scripts import in_turn
from tests.support.servers import require_program
from tests.support.waiting import wait_until
from tests.support.workspaces import Machine

GIVEN = cores.count()
pytestmark = pytest.mark.skipif(GIVEN < 2 or not cores._can_tell_cores(), reason="needs Linux and two cores")


@pytest.mark.slow
@pytest.mark.parametrize(("one_core", "shared"), [(True, 1), (False, GIVEN)])
def test_steps_share_a_core_and_tools_jobs_and_child_processes_have_them_all(redis_server, tmp_path, one_core, shared):
    settings = {"app": "tests.threads.cores_app:fleet", "worker": {"one_core": one_core}, "memory": {"enabled": False}}
    with Cluster(redis_server.url, tmp_path, settings) as cluster:
        cluster.start_worker()
        # A pattern is checked in a child process, which stays.
        first = plan_of({"a": []}, output_schema={"type": "object", "properties": {"a": {"pattern": "^(b+)+$"}}})
        assert cluster.run(plan=first, script=in_turn(a=[call_tool("start_the_loop"), {"a": "b"}])).report
        script = in_turn(a=[call_tool("cores_of_threads"), lambda call: call.tool_results[0]])
        found = json.loads(cluster.run(plan=plan_of({"a": []}), script=script).tasks[0].output)
    assert (found.pop("MainThread"), found.pop("step"), found.pop("models-loop")) == ([shared],) * 3
    assert {"fleet", "users-loop", "leases", "children"} <= found.keys()
    assert found == {name: [GIVEN] for name in found}


def test_a_converter_and_a_sandbox_have_every_core_and_so_has_the_thread_afterwards(redis_client, keys, tmp_path):
    require_program("bwrap")
    machine = Machine(redis_client, keys, tmp_path, sandbox={"kind": "bubblewrap"})
    with cores.keeping_together():
        wait_until(lambda: len(os.sched_getaffinity(0)) == 1)
        wait_until(lambda: os.sched_getscheduler(0) == os.SCHED_BATCH)
        with reading._converter(b"", subprocess.DEVNULL) as process:
            assert os.sched_getscheduler(process.pid) == os.SCHED_OTHER
            assert len(os.sched_getaffinity(process.pid)) == cores.count() == GIVEN
        assert f"{GIVEN} cores" in machine.python("import os; print(len(os.sched_getaffinity(0)), 'cores')").text
    assert (len(os.sched_getaffinity(0)), os.sched_getscheduler(0)) == (GIVEN, os.SCHED_OTHER)


def test_a_thread_that_other_code_starts_is_released_even_after_a_look_has_failed(monkeypatch):
    look, failed, done = cores._current_core, threading.Event(), threading.Event()

    def fail_once():
        if not failed.is_set():
            failed.set()
            raise OSError("Too many open files")
        return look()

    with cores.keeping_together():
        wait_until(lambda: len(os.sched_getaffinity(0)) == 1)
        monkeypatch.setattr(cores, "_current_core", fail_once)
        assert failed.wait(30)
        (stray := threading.Thread(target=done.wait, daemon=True)).start()
        wait_until(lambda: len(os.sched_getaffinity(stray.native_id)) == GIVEN)
        done.set()


def test_nothing_is_held_to_a_core_where_the_system_always_names_the_first(monkeypatch):
    monkeypatch.setattr(cores, "_current_core", lambda: 0)
    with cores.keeping_together():
        assert "cores" not in [thread.name for thread in threading.enumerate()]
        assert len(os.sched_getaffinity(0)) == GIVEN
