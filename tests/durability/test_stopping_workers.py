import pytest

from tests.durability.rig import STAGES, events_of, hold_at, running_rig
from tests.support.waiting import wait_until

# On prefork each of these takes a process.
FEW = {name: STAGES[name] for name in ("planning", "first turn", "tool", "merging")}


@pytest.mark.parametrize(
    ("pool", "stages"),
    [("gevent", STAGES), pytest.param("prefork", FEW, marks=pytest.mark.slow)],
    ids=["gevent", "prefork"],
)
def test_sigterm_finishes_or_hands_over_with_nothing_repeated(redis_server, tmp_path, pool, stages):
    with running_rig(redis_server.url, tmp_path, arguments=("--pool", pool)) as rig:
        held, [leaving] = hold_at(rig, stages), rig.workers
        leaving.terminate()
        wait_until(lambda: not rig.fleet.workers(), what="the worker to take its leave")
        for each in held.values():
            each.release()
        assert leaving.wait(timeout=60) == 0, leaving.log.read_text()
        rig.start_worker()
        for each in held.values():
            each.assert_ends_whole(repeats_the_held_call=False)
            assert events_of(each.run, "takeover") == []
        assert len(rig.effects(held["tool"].run)) == 1
        if pool == "gevent":
            assert any("handed over" in (event.text or "") for event in events_of(held["tool"].run, "task"))
