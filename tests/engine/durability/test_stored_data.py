from contextlib import closing

import pytest

from fleet import Fleet, Role
from fleet.errors import Conflict, NewerFormat, RunNotFound
from fleet.store.records import FORMAT
from tests.engine.durability import format_fixture
from tests.engine.durability.format_fixture import FIXTURES, JOIN, NOTE, PICTURE
from tests.engine.durability.rig import ONE, Rig, asked, using
from tests.support.cluster import plan_of
from tests.support.waiting import wait_until

SECOND = 1 / 86_400


@pytest.fixture(scope="module", params=range(1, FORMAT + 1), ids="format-{}".format)
def rig(request, redis_server, tmp_path_factory):
    """Its Redis starts with the runs of one format's fixture."""
    with Rig(redis_server.url, tmp_path_factory.mktemp("rig"), format_fixture.SETTINGS) as made:
        fixture = FIXTURES / f"format-{request.param}"
        made.stored = format_fixture.load(fixture, made.fleet.parts.redis, made.settings["prefix"])
        made.opened = {run.run_id: made.fleet.get(run.run_id).status() for run in made.fleet.runs()}
        made.start_worker()
        yield made


def as_far_as(new, old):
    """`new` without the fields that later releases have added."""
    if isinstance(old, dict):
        return {name: as_far_as(new[name], value) for name, value in old.items()}
    return [as_far_as(*pair) for pair in zip(new, old, strict=True)] if isinstance(old, list) else new


def work_of(rig, run):
    assert run.result(timeout=90).status == "succeeded"
    return [(task_id, turn) for _, task_id, turn in asked(rig.calls(run, "work"))]


def test_stored_runs_read_as_they_did(rig):
    opened = {run_id: result.model_dump(mode="json") for run_id, result in rig.opened.items()}
    assert as_far_as(opened, rig.stored) == rig.stored
    run = rig.fleet.get("finished")
    assert (run.read_file("picture.bin"), run.read_file("a.txt").decode()) == (PICTURE, "灯台")
    assert [entry.kind for entry in run.journal("a") if entry.kind != "note"] == ["reply", "tool", "reply"]
    assert "succeeded" in [event.status for event in run.events() if event.type == "run"]
    assert rig.fleet.usage("acme").requests >= rig.stored["finished"]["usage"]["requests"]


def test_stored_memory_is_found(rig):
    assert NOTE in rig.fleet.memory.recall("when are invoices paid", scope="acme", run_id="new", caller=None)
    assert "lighthouse is red" in rig.fleet.memory.recall("lighthouse", scope="acme", run_id="new", caller=None)


@pytest.mark.parametrize(
    ("run_id", "carry_on", "work"),
    [
        ("partial", lambda run: run.resume(), [("b", 0), ("c", 0)]),
        ("failed", lambda run: run.resume(), [("a", 0), ("b", 0), ("c", 0)]),
        ("cancelled", lambda run: run.resume(), [("b", 1)]),
        ("asking", lambda run: run.answer("The door"), [("a", 0)]),
        ("held", lambda run: run.approve(), [("a", 0), ("b", 0), ("c", 0)]),
        ("approving", lambda run: run.approve("b"), [("b", 1), ("c", 0)]),
    ],
)
def test_stored_runs_go_on(rig, run_id, carry_on, work):
    run = rig.fleet.get(run_id)
    carry_on(run)
    assert work_of(rig, run) == work
    assert [event for event in run.events() if event.type == "resend"] == []


def test_a_stored_table_is_read_and_its_failed_item_alone_runs_again(rig):
    if "table" not in rig.stored:
        pytest.skip("format 1 has no tables")
    run = rig.fleet.get("table")
    assert [(row["name"], row["output"]) for row in run.table("a")] == [
        ("apple", "a fruit"),
        ("pear", None),
        ("fig", "a fruit"),
    ]
    run.resume()
    assert len(work_of(rig, run)) == 1


def test_a_stored_run_is_followed_up(rig):
    tools = rig.fleet.get("finished").plan().tasks[0].tools
    run = rig.submit(plan=plan_of({**JOIN, "d": ["c"]}, tools=tools), after="finished", scope="acme")
    assert work_of(rig, run) == [("d", 0)]
    assert run.read_file("picture.bin") == PICTURE


def test_a_newer_format_is_refused_and_left_as_it_is(rig):
    redis, run = rig.fleet.parts.redis, rig.submit(plan=plan_of(ONE), hold=True)
    run.result(timeout=90)
    record = rig.fleet.parts.keys.run(run.id, "record")
    assert redis.hget(record, "format") == str(FORMAT).encode()
    redis.hset(record, mapping={"format": FORMAT + 1, "state": "no longer JSON"})
    before = redis.hgetall(record)
    for act in (run.status, run.result, run.cancel, run.resume, run.approve, run.delete, run.read_events):
        with pytest.raises(NewerFormat, match=r"newer format\. Upgrade celery-fleet"):
            act()
    assert "finished" in [each.run_id for each in rig.fleet.runs()]
    assert redis.hgetall(record) == before


def test_a_run_in_a_newer_format_leaves_no_gap_in_a_page(rig):
    runs = [rig.submit(plan=plan_of(ONE), hold=True, scope="paged") for _ in range(5)]
    for newer in (runs[4], runs[2]):
        newer.result(timeout=90)
        rig.fleet.parts.redis.hset(rig.fleet.parts.keys.run(newer.id, "record"), "format", FORMAT + 1)
    readable = [runs[3].id, runs[1].id, runs[0].id]
    for limit in range(1, 5):
        assert [each.run_id for each in rig.fleet.runs(scope="paged", limit=limit)] == readable[:limit]


def test_a_newer_runs_queued_tasks_keep_their_place_and_hold_up_no_other(rig):
    redis, keys = rig.fleet.parts.redis, rig.fleet.parts.keys
    plan, limits = plan_of({f"t{number}": [] for number in range(20)}, role="unserved"), {"max_parallel": 0}
    with closing(Fleet(roles=[Role("unserved")], settings=rig.settings)) as fleet:
        first, newer, last = (fleet.submit(plan=plan, limits=limits) for _ in range(3))
        redis.hset(keys.run(newer.id, "record"), "format", FORMAT + 1)
        before = redis.hgetall(keys.run(newer.id, "steps"))
        first.cancel()
        phases = [step.phase for step in fleet.parts.reader(last.id).snapshot().steps.values()]
        assert ("sent" in phases, redis.hgetall(keys.run(newer.id, "steps"))) == (True, before)
        assert redis.llen(keys.shared("lane", "", "queue", "unserved", "steps", newer.id)) == 20


def test_a_deleted_run_leaves_no_key_and_no_file(rig):
    script = using("write_file", path="made.txt", text="text")
    plan = plan_of({"a": [], "b": {"role": "careful"}, "c": ["a", "b"], "d": []})
    run = rig.submit(
        plan=plan,
        files={"in.txt": "text"},
        script=lambda call: (script if call.task_id == "a" else using("book"))(call),
    )
    assert run.result(timeout=90).status == "waiting_input"
    wait_until(lambda: not run.has_chores())
    with pytest.raises(Conflict, match="Cancel it before you delete it"):
        run.delete()
    assert run.read_file("made.txt") == b"text"
    chords = rig.fleet.parts.redis.smembers(rig.fleet.parts.keys.run(run.id, "chords"))
    assert all(rig.traces_of(chord.decode()) for chord in chords)
    run.cancel()
    run.delete()
    rig.wait_until_idle()
    assert [trace for name in (run.id, *map(bytes.decode, chords)) for trace in rig.traces_of(name)] == []


def test_a_deleted_run_leaves_no_message_in_a_queue_that_has_no_worker(redis_server, tmp_path):
    with Rig(redis_server.url, tmp_path) as idle:
        plan = plan_of({"a": [], "b": [], "c": {"role": "writer"}})
        deleted, _ = idle.submit(plan=plan, id="gone"), idle.submit(plan=plan_of(ONE), id="gone-not")
        deleted.cancel()
        deleted.delete()
        queues = redis_server.client.keys(f"{idle.settings['prefix']}:broker:fleet.*")
        [left] = [message for queue in queues for message in redis_server.client.lrange(queue, 0, -1)]
        assert b"gone-not" in left


def test_a_run_that_is_deleted_under_its_workers_leaves_nothing(rig):
    run = rig.submit(id=rig.set_trap("counting"), plan=plan_of({"a": [], "b": [], "c": ["a", "b"]}))
    wait_until(lambda: rig.is_trapped(run))
    [chord] = rig.fleet.parts.redis.smembers(rig.fleet.parts.keys.run(run.id, "chords"))
    assert rig.fleet.parts.redis.zcard(rig.fleet.parts.keys.shared("chord", f"{chord.decode()}.j")) == 1
    run.cancel()
    run.delete()
    rig.open_trap(run)
    rig.wait_until_idle()
    assert rig.traces_of(run.id) == rig.traces_of(chord.decode()) == []


def test_a_conclusion_that_is_written_after_its_run_was_deleted_is_forgotten(rig):
    run = rig.submit(id=rig.set_trap("remembering"), plan=plan_of(ONE), scope="late")
    run.result(timeout=90)
    wait_until(lambda: rig.is_trapped(run))
    run.delete()
    rig.open_trap(run)
    rig.wait_until_idle()
    assert rig.traces_of(run.id) == []


def test_retention_deletes_ended_runs_only_and_is_forever_by_default(rig):
    limits = {"retention_days": SECOND}
    waiting = rig.submit(plan=plan_of(ONE), hold=True, limits=limits)
    kept = rig.submit(plan=plan_of(ONE))
    kept.result(timeout=90)
    wait_until(lambda: not kept.has_chores())  # they have keys that come and go
    expiring = rig.submit(plan=plan_of(ONE), limits=limits, script=using("write_file", path="made.txt", text="text"))
    wait_until(lambda: not rig.traces_of(expiring.id), what="the run to expire")
    with pytest.raises(RunNotFound):
        expiring.status()
    assert (waiting.status().status, kept.status().status) == ("waiting_input", "succeeded")
    redis = rig.fleet.parts.redis
    assert {redis.ttl(key) for key in redis.keys(f"{rig.settings['prefix']}:run:*")} == {-1}
