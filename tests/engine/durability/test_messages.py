import pytest

from tests.engine.durability.rig import Rig, asked, events_of, using
from tests.support.cluster import plan_of
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

DIAMOND = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"], "e": ["c"]}
EACH_ONCE = sorted([*(("work", task_id, 0) for task_id in DIAMOND), ("merge", "", 0)])
# See `unreliable` in app.py. `count` is the last relay of `d`, which is counted with no trip through the broker.
FATES = ("lose-step", "lose-relay", "lose-count", "double")


@pytest.fixture(scope="module")
def mishandled(rig):
    return {fate: rig.submit(id=f"{fate}-run", plan=plan_of(DIAMOND)) for fate in FATES}


@pytest.mark.parametrize("fate", FATES)
def test_lost_and_doubled_messages_change_no_result(rig, mishandled, fate):
    run = mishandled[fate]
    assert run.result(timeout=90).status == "succeeded"
    assert asked(rig.calls(run)) == EACH_ONCE
    assert all(f"output of {parent}" in rig.calls(run, task="d")[0].text for parent in "bc")
    lost = {"lose-step": 5, "lose-relay": 1, "lose-count": 1, "double": 0}[fate]
    assert len(list(rig.folder.glob(f"{run.id}.*.lost"))) == len(events_of(run, "resend")) == lost


def test_a_write_whose_answer_is_lost_takes_effect_once(rig):
    def script(call):
        propose = using("propose_tasks", tasks=[{"task_id": "x", "goal": "Do x"}])
        return {"a": propose, "b": using("book")}.get(call.task_id, lambda call: None)(call)

    plan = plan_of({"a": {"fan_out": True}, "b": {"role": "careful"}})
    run = rig.submit(id="deaf", plan=plan, script=script, limits={"max_tasks": 1})
    wait_until(lambda: run.status().approvals)
    run.approve("b")
    result = run.result(timeout=90)
    assert (result.status, [task.task_id for task in result.tasks]) == ("succeeded", ["a", "b", "x"])
    assert (len(rig.calls(run)), len(events_of(run, "turn")), len(rig.effects(run))) == (6, 6, 1)


@pytest.fixture(scope="module")
def narrow(redis_server, tmp_path_factory):
    """Its only worker runs one task at a time, and takes no writer's."""
    with Rig(redis_server.url, tmp_path_factory.mktemp("narrow")) as made:
        made.start_worker("researcher", "--concurrency", 1)
        yield made


def queued_behind_one(rig, count):
    gate = rig.gate()
    plan = plan_of({f"t{number}": [] for number in range(count)})
    run = rig.submit(plan=plan, limits={"max_parallel": 0}, script=lambda call: None if gate.wait() else "unreached")
    wait_until(lambda: rig.calls(run))
    return run, gate


def wait_for_beats(rig, count):
    seen = set()
    wait_until(lambda: seen.update(w.seen_at for w in rig.fleet.parts.overview.workers()) or len(seen) > count)


def test_a_healthy_run_sends_nothing_again_however_long_it_queues(narrow):
    run, gate = queued_behind_one(narrow, 60)
    wait_for_beats(narrow, 8)  # longer than a lease
    gate.set()
    assert run.result(timeout=90).status == "succeeded"
    assert (events_of(run, "resend"), events_of(run, "takeover"), len(narrow.calls(run, "work"))) == ([], [], 60)


def test_a_purged_queue_changes_no_result(narrow):
    run, gate = queued_behind_one(narrow, 30)
    wait_until(lambda: narrow.fleet.parts.redis.llen(f"{narrow.settings['prefix']}:broker:fleet.researcher") == 16)
    assert narrow.fleet.celery.control.purge() == 16
    gate.set()
    assert run.result(timeout=90).status == "succeeded"
    assert (len(events_of(run, "resend")), len(narrow.calls(run, "work"))) == (16, 30)


def test_a_run_whose_queue_has_no_worker_says_so(narrow):
    run = narrow.submit(plan=plan_of({"a": [], "b": {"role": "writer", "depends_on": ["a"]}}))
    warning = "No worker is on the queue fleet.writer. Start one with `fleet worker writer`."
    assert wait_until(lambda: run.status().warnings) == [warning]
    with pytest.raises(TimeoutError, match=r"No worker is on the queue fleet\.writer"):
        run.result(timeout=0.1)
    shown = narrow.command("status", run.id)
    assert warning in " ".join((shown.stdout + shown.stderr).split())
    assert events_of(run, "resend") == []
    run.cancel()
    assert run.status().warnings == []
