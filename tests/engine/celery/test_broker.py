"""Libraries that pip installs together, and that cannot reach the broker."""

from contextlib import closing

import kombu
import pytest
import redis

from fleet import Fleet
from fleet.doctor import examine
from fleet.engine.celery.broker import check_libraries
from fleet.errors import SettingsError

PLAN = {"tasks": [{"task_id": "a", "goal": "Say hello", "expected_output": "A greeting"}]}


@pytest.fixture
def mismatched(monkeypatch):
    monkeypatch.setattr(kombu, "VERSION", (5, 7, 0))
    monkeypatch.setattr(redis, "VERSION", (5, 2, 1))


def test_a_run_is_refused_with_the_remedy_before_it_is_stored(mismatched, redis_server):
    with closing(Fleet(settings={"redis_url": redis_server.url, "prefix": "mismatched"})) as fleet:
        with pytest.raises(SettingsError, match=r"redis>=6\.1.*kombu<5\.7"):
            fleet.submit("Greet", plan=PLAN)
        assert fleet.runs() == []


def test_the_doctor_names_them_without_a_shared_redis_too(mismatched, tmp_path):
    with closing(Fleet(settings={"home": tmp_path})) as fleet:
        finding = next(each for each in examine(fleet, probe=False) if each.check == "broker")
    assert finding.level == "error"
    assert "kombu<5.7" in finding.text


def test_rabbitmq_takes_any_redis_py(mismatched):
    assert check_libraries("amqp://localhost") is None


@pytest.mark.parametrize("version", [(5, 2, 1), (6, 0, 0), (6, 1, 0)])
def test_fleet_refuses_exactly_what_the_installed_kombu_does(monkeypatch, redis_server, version):
    def refuses(act, error):
        try:
            act()
        except error:
            return True
        return False

    monkeypatch.setattr(redis, "VERSION", version)
    with kombu.Connection(redis_server.url) as connection:
        by_kombu = refuses(connection.channel, kombu.exceptions.VersionMismatch)
    assert refuses(lambda: check_libraries(redis_server.url), SettingsError) == by_kombu
