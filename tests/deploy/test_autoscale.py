"""The scaling decision, and the supervisor with real worker processes."""

import os
import signal
from contextlib import suppress

import psutil
import pytest
from click.testing import CliRunner

from fleet.cli import cli
from fleet.deploy.scaling import Policy
from tests.deploy.rig import depth, held_by
from tests.support.cluster import Cluster, plan_of
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

POLICY = Policy(most=4, least=1, concurrency=10, scale_down_seconds=30)


def counts(demands):
    needs, decided = (), []
    for now, demand in demands.items():
        count, needs = POLICY.decide(demand, needs, now)
        decided.append(count)
    return decided


@pytest.mark.parametrize(("demand", "count"), [(0, 1), (10, 1), (11, 2), (40, 4), (10_000, 4)])
def test_there_is_one_worker_for_each_concurrency_of_demand_within_the_bounds(demand, count):
    assert counts({0: demand}) == [count]


def test_the_count_rises_at_once_and_falls_only_after_a_quiet_spell():
    assert counts({0: 0, 1: 40, 10: 20, 30: 0, 31: 0, 39: 0, 40: 0}) == [1, 4, 4, 4, 2, 2, 1]


def test_a_demand_that_comes_back_starts_the_spell_again():
    assert counts({0: 40, 20: 0, 25: 40, 40: 0, 55: 0}) == [4, 4, 4, 4, 1]


@pytest.mark.parametrize("bounds", ["0,4", "0", "four", "4,-1", "4,1,0", ""])
def test_wrong_bounds_are_refused_with_an_example(bounds):
    refused = CliRunner().invoke(cli, ["worker", "--autoscale", bounds])
    assert refused.exit_code == 2
    assert "such as 4,0" in refused.output


def workers_of(cluster, role):
    """The pids of those that take this role's tasks. `control` stands for taking none."""
    tasks = {w["id"]: set(w["roles"]) - {"control", "planner", "merger"} for w in cluster.fleet.workers()}
    return {int(name.split(":")[1]) for name, roles in tasks.items() if roles == {role} - {"control"}}


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def cluster(redis_server, tmp_path):
    with Cluster(redis_server.url, tmp_path, {"worker": {"scale_down_seconds": 0.5}}) as cluster:
        yield cluster


def test_a_burst_grows_its_role_only_and_shrinking_loses_nothing(cluster):
    supervisor = cluster.start_worker("--autoscale", "2,0", "--concurrency", 2, wait=False)
    gates = {f"t{n}": cluster.gate() for n in range(6)}
    run = cluster.submit(
        plan=plan_of(dict.fromkeys(gates, ()), role="coder"),
        script=lambda call: held_by(gates.get(call.task_id))(call),
    )
    wait_until(lambda: depth(cluster, "coder") == (2, 4) and workers_of(cluster, "control"), timeout=90)
    assert (len(workers_of(cluster, "coder")), len(cluster.fleet.workers())) == (2, 3)

    # One task stays on each worker, so whichever is stopped has a paid call under way.
    kept = {task.metadata["worker"]: task.task_id for task in run.status().tasks if task.status == "running"}
    for task_id in gates.keys() - kept.values():
        gates[task_id].set()
    wait_until(lambda: len(workers_of(cluster, "coder")) == 1)
    assert depth(cluster, "coder") == (0, 2)
    for gate in gates.values():
        gate.set()
    result = run.result(timeout=60)
    assert result.status == "succeeded"
    assert len(cluster.calls(run, "work")) == 6
    assert not any(task.metadata.get("takeovers") for task in result.tasks)

    wait_until(lambda: not workers_of(cluster, "coder"))
    assert len(workers_of(cluster, "control")) == 1
    children = psutil.Process(supervisor.pid).children(recursive=True)
    supervisor.terminate()
    assert supervisor.wait() == 0
    assert all(map(is_gone, children))


def test_a_goal_runs_from_zero_a_dead_worker_is_replaced_and_none_outlives_a_killed_supervisor(cluster):
    (cluster.folder / "shop.py").write_text("from fleet import Fleet, Role\nfleet = Fleet(roles=[Role('clerk')])")
    supervisor = cluster.start_worker("--app", "shop:fleet", "--autoscale", "1", wait=False)
    (control,) = wait_until(lambda: workers_of(cluster, "control"), timeout=90)
    psutil.Process(control).kill()
    plan = {"tasks": [{"task_id": "a", "role": "clerk", "goal": "Do it", "expected_output": "It"}]}
    assert cluster.run("Sell", script=lambda call: plan if call.purpose == "plan" else None).tasks[0].role == "clerk"
    wait_until(lambda: workers_of(cluster, "control") - {control})

    children = psutil.Process(supervisor.pid).children(recursive=True)
    assert children
    supervisor.send_signal(signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, children)))


def test_a_stopped_worker_does_not_outlive_a_killed_supervisor(cluster):
    supervisor = cluster.start_worker("coder", "--autoscale", "1", wait=False)
    (control,) = wait_until(lambda: workers_of(cluster, "control"), timeout=90)
    worker, guard = psutil.Process(control), psutil.Process(os.getpgid(control))
    worker.suspend()  # so that it cannot leave by itself
    guard.suspend()  # so that the system's hang-up reaches it before it can act
    try:
        wait_until(lambda: worker.status() == guard.status() == psutil.STATUS_STOPPED)
        supervisor.kill()
        supervisor.wait()
        with suppress(psutil.NoSuchProcess):
            guard.resume()
        wait_until(lambda: is_gone(worker), what="the worker to end")
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.kill()


def test_the_supervisor_sits_out_an_outage_and_a_second_signal_kills_what_the_first_waits_for(tmp_path):
    with RedisServer(tmp_path) as server, Cluster(server.url, tmp_path) as cluster:
        supervisor = cluster.start_worker("coder", "--autoscale", "1,1", wait=False)
        before = wait_until(lambda: workers_of(cluster, "control") and workers_of(cluster, "coder"), timeout=90)
        server.kill()
        wait_until(lambda: "the workers stay as they are" in supervisor.log.read_text())
        server.start()
        cluster.fleet.close()
        run = cluster.submit(plan=plan_of({"a": []}, role="coder"), script=held_by(cluster.gate()))
        wait_until(lambda: cluster.calls(run) and workers_of(cluster, "coder") == before)

        children = psutil.Process(supervisor.pid).children(recursive=True)
        supervisor.send_signal(signal.SIGINT)
        wait_until(lambda: not cluster.fleet.workers())
        assert supervisor.poll() is None
        supervisor.send_signal(signal.SIGINT)
        assert supervisor.wait(30) == 0
        wait_until(lambda: all(map(is_gone, children)))
