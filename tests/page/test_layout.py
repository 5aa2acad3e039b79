"""Where time and tasks are drawn."""

import random
from itertools import combinations

import pytest

from fleet.page import formats
from fleet.page.graph import CARD_HEIGHT, CARD_WIDTH, CELL, lay_out_graph
from fleet.page.spans import spans_of
from fleet.page.steps import Step, critical_path
from fleet.page.timeline import lay_out_time
from fleet.results import JournalEntry
from fleet.states import TaskStatus


def step(task_id, ready=None, started=None, ended=None, *, after=(), journal=()):
    times = {"ready": ready, "started": started, "ended": ended}
    names = {"task_id": task_id, "anchor": task_id, "role": "writer", "goal": ""}
    return Step(**names, **times, status=TaskStatus.SUCCEEDED, depends_on=after, journal=journal)


def entry(kind, time, seconds=0, waited=0, epoch=1):
    return JournalEntry(key="k", kind=kind, value=None, epoch=epoch, time=time, seconds=seconds, waited=waited)


def test_a_steps_time_is_split_by_what_it_went_on():
    journal = [entry("failure", 4), entry("reply", 10, 5, waited=2), entry("decision", 20), entry("tool", 24, 3)]

    assert spans_of(step("a", 1, 2, 24, journal=journal), now=99) == [
        ("queue", 1, 2),
        ("failed", 2, 4),
        ("other", 4, 5),
        ("quota", 5, 7),
        ("model", 7, 10),
        ("person", 10, 20),
        ("other", 20, 21),
        ("tool", 21, 24),
    ]


def test_parallel_calls_and_notes_around_them_count_once():
    journal = [entry("reply", 5, 4), entry("reply", 8, 7, waited=5), entry("note", 8, 7)]

    assert spans_of(step("a", 1, 1, 8, journal=journal), now=99) == [("model", 1, 5), ("quota", 5, 6), ("model", 6, 8)]


def test_the_time_before_a_resume_is_not_a_failed_call():
    journal = [entry("reply", 3, 2), entry("failure", 502, epoch=2)]

    assert spans_of(step("a", 500, 501, 502, journal=journal), now=999) == [
        ("model", 1, 3),
        ("queue", 500, 501),
        ("failed", 501, 502),
    ]


def test_the_critical_path_follows_what_ended_last_and_not_what_took_longest():
    steps = [
        step("fleet:plan", 1, 1, 2),
        step("long", 2, 2, 8),
        step("first", 2, 2, 5),
        step("added", 5, 5, 9),
        step("join", 9, 9, 10, after=["added", "long"]),
        step("skipped", ended=10, after=["join"]),
        step("fleet:merge", 10, 10, 11),
    ]

    path = [each.task_id for each in critical_path(steps, now=99)]

    assert path == ["fleet:plan", "first", "added", "join", "fleet:merge"]


def test_a_night_of_waiting_for_a_person_is_cut_out_of_the_axis():
    night = 40_000
    journal = [entry("reply", 11, 10), entry("decision", night), entry("reply", night + 10, 10)]
    waits = step("a", 1, 1, night + 10, journal=journal)

    timeline = lay_out_time([waits], [waits], now=night + 10)

    before, wait, after = timeline.rows["a"].bars
    assert before.width == pytest.approx(after.width, abs=0.01) and before.width > 45
    assert after.left + after.width == pytest.approx(100, abs=0.01)
    assert wait.seconds == timeline.on_path["person"] == night - 11


@pytest.mark.parametrize("size", [1, 3, 40, 41, 300])
def test_tasks_never_overlap_and_come_after_their_dependencies(size):
    rng = random.Random(size)
    steps = [step(str(n), after=[str(m) for m in rng.sample(range(n), min(n, rng.randint(0, 2)))]) for n in range(size)]

    graph = lay_out_graph(steps, [])

    width, height = (CARD_WIDTH, CARD_HEIGHT) if graph.has_cards else (CELL, CELL)
    assert all(abs(a.x - b.x) >= width or abs(a.y - b.y) >= height for a, b in combinations(graph.nodes, 2))
    assert all(0 <= x <= graph.width - width and 0 <= y <= graph.height - height for _, x, y in graph.nodes)
    along = {each.task_id: x if graph.has_cards else y for each, x, y in graph.nodes}
    assert all(along[other] < along[each.task_id] for each in steps for other in each.depends_on)
    assert len(graph.edges) == sum(len(each.depends_on) for each in steps)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.25, "250 ms"), (0.9999, "1 s"), (59.99, "1 min"), (61, "1 min 1 s"), (3599.9, "1 h")]
)
def test_durations_round_into_the_next_unit(seconds, text):
    assert formats.duration(seconds) == text
