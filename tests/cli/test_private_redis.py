import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import redis

from fleet.errors import RedisUnavailable, SettingsError
from fleet.local.server import private_redis
from tests.support.servers import require_program
from tests.support.waiting import wait_until

HOLD = """
import sys
from pathlib import Path
from fleet.local.server import private_redis
with private_redis(Path(sys.argv[1])) as url:
    print(url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def home(tmp_path):
    require_program("redis-server", "valkey-server")
    return tmp_path / ("a deep folder 数据 " * 8).strip() / ".fleet"


def client(url):
    return redis.Redis.from_url(url, retry=None)


def server_of(url):
    return psutil.Process(client(url).info()["process_id"])


def socket_folder(url):
    return Path(url.removeprefix("unix://")).parent


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_data_outlives_the_server(home):
    with private_redis(home) as url:
        client(url).set("kept", "yes")
        server = server_of(url)
        keeper = server.parent()
        assert stat.S_IMODE(socket_folder(url).stat().st_mode) == 0o700
        assert client(url).config_get("port") == {"port": "0"}
    assert not server.is_running() and not keeper.is_running()
    assert not socket_folder(url).exists()
    with private_redis(home) as url:
        assert client(url).get("kept") == b"yes"


def test_the_server_outlives_the_command_that_started_it_and_not_the_last_user(home):
    with subprocess.Popen([sys.executable, "-c", HOLD, home], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first_url = first.stdout.readline().decode().strip()
        with private_redis(home) as url:
            assert url == first_url
            first.communicate()
            server = server_of(url)
    assert is_gone(server)


def test_a_killed_command_leaves_no_server(home):
    with subprocess.Popen([sys.executable, "-c", HOLD, home], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        url = command.stdout.readline().decode().strip()
        started = psutil.Process(command.pid).children(recursive=True)
        command.kill()
    assert len(started) == 2
    wait_until(lambda: all(map(is_gone, started)), what="Redis and its keeper to stop")
    assert not socket_folder(url).exists()


def test_users_that_come_and_go_at_once_lose_no_write(home):
    def visit(_):
        with private_redis(home) as url:
            return client(url).incr("visits")

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(visit, range(12))) == list(range(1, 13))
    assert not (home / "redis" / "socket").exists()


def test_a_server_that_dies_is_started_again_on_the_same_socket(home):
    def value():
        try:
            return client(url).get("kept")
        except redis.ConnectionError:
            return None

    with private_redis(home) as url:
        client(url).set("kept", "yes")
        server = server_of(url)
        server.kill()
        wait_until(lambda: is_gone(server))
        assert wait_until(value) == b"yes"


def test_a_server_whose_keeper_was_killed_is_still_stopped(home):
    with private_redis(home) as url:
        server = server_of(url)
        server.parent().kill()
    wait_until(lambda: is_gone(server))
    assert not socket_folder(url).exists()


def test_damaged_data_is_reported_with_the_servers_words(home):
    with private_redis(home) as url:
        client(url).set("kept", "yes")
    for path in (home / "redis").rglob("*.aof"):
        path.write_bytes(b"not a log\r\n")
    with pytest.raises(RedisUnavailable, match=r"(?s)did not start.*append only file.*FLEET_HOME"), private_redis(home):
        pass


def test_a_missing_server_names_the_remedy(home, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(home))
    with pytest.raises(RedisUnavailable, match="apt install redis-server"), private_redis(home):
        pass
    assert not home.exists()


def test_a_home_that_is_a_file_names_the_remedy(home, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SettingsError, match="FLEET_HOME"), private_redis(tmp_path / "file"):
        pass
