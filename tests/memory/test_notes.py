import pytest

from fleet.errors import InputError
from fleet.memory.notes import MAX_NOTES, TaskNotes


@pytest.fixture
def notes(redis_client, keys):
    redis_client.hset(keys.run("r", "record"), "status", "running")
    return TaskNotes(redis_client, keys, "r", "a")


def test_notes_belong_to_one_task_and_outlast_its_worker(notes, redis_client, keys):
    for key, text in (("1", "old"), ("1", '价格 "40"/\0'), ("gone", "x"), ("gone", "")):
        notes.write(key, text)
    assert TaskNotes(redis_client, keys, "r", "a").read() == {"1": '价格 "40"/\0'}
    assert TaskNotes(redis_client, keys, "r", "b").read() == {}


def test_notes_are_bounded_and_a_refusal_loses_none(notes):
    for number in range(MAX_NOTES):
        notes.write(str(number), "x")
    for key, text in (("another", "x"), ("0", "x" * 8001), ("", "x")):
        with pytest.raises(InputError):
            notes.write(key, text)
    notes.write("1", "y")
    assert "".join(notes.read().values()) == "xy" + "x" * (MAX_NOTES - 2)


def test_a_deleted_run_gets_no_key(redis_client, keys):
    TaskNotes(redis_client, keys, "gone", "a").write("key", "text")
    assert redis_client.keys(f"{keys.prefix}:*") == []
