"""A Redis that Fleet cannot use is refused with its remedy."""

import pytest
import redis

from fleet import Fleet
from fleet.doctor import examine
from fleet.errors import SettingsError
from fleet.store.connection import connect
from tests.support.cluster import Cluster, plan_of
from tests.support.servers import RedisServer, free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

DOCUMENTED = ("~*", "&*", "+@all", "-@dangerous", "+info")


def user_url(server, *rules):
    server.client.execute_command("ACL", "SETUSER", "fleet", "reset", "on", ">w0rd", *rules)
    return server.url.replace("//", "//fleet:w0rd@")


def assert_commands_refuse(url, folder, remedy):
    with Cluster(url, folder) as cluster:
        for command in (["doctor"], ["run", "Count"], ["runs"], ["worker"]):
            done = cluster.command(*command, timeout=90)
            said = " ".join((done.stdout + done.stderr).split())
            assert done.returncode == SettingsError.exit_code, said
            assert remedy in said and "Traceback" not in said and "w0rd" not in said


def test_a_cluster_is_refused(tmp_path):
    # By default its bus is 10,000 above its port, where another test may listen.
    with RedisServer(tmp_path, "--cluster-enabled", "yes", "--cluster-port", str(free_port())) as server:
        server.client.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
        wait_until(lambda: server.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
        assert_commands_refuse(server.url, tmp_path, "cluster mode disabled")
        with pytest.raises(SettingsError, match="is a Cluster"):
            Fleet(settings={"redis_url": server.url.replace("/0", "/2")}).runs()


def test_an_acl_that_forbids_scripts_is_refused(tmp_path):
    with RedisServer(tmp_path) as server:
        assert_commands_refuse(user_url(server, *DOCUMENTED, "-script"), tmp_path, "+@scripting")
        for rule in ("-@scripting", "-evalsha", "-eval"):
            with pytest.raises(SettingsError, match="forbids scripts"):
                Fleet(settings={"redis_url": user_url(server, *DOCUMENTED, rule)}).runs()


@pytest.mark.parametrize("rules", [("resetkeys", "~other:*"), ("-xadd",)])
def test_an_acl_that_forbids_keys_or_a_command_of_the_scripts_is_named(tmp_path, rules):
    with RedisServer(tmp_path) as server, Cluster(user_url(server, *DOCUMENTED, *rules), tmp_path) as cluster:
        plan = plan_of({"a": []})
        with pytest.raises(SettingsError, match="ACL SETUSER"):
            cluster.submit(plan=plan)


def test_the_acl_that_is_recommended_is_enough_and_doctor_misses_its_channels(tmp_path):
    with RedisServer(tmp_path) as server, Cluster(user_url(server, *DOCUMENTED), tmp_path) as cluster:
        cluster.start_worker()
        run = cluster.submit(plan=plan_of({"a": [], "b": [], "c": ["a", "b"]}))
        assert run.result(timeout=60).status == "succeeded"
        run.delete()
        assert {each.level for each in examine(cluster.fleet, probe=False) if each.check == "redis"} == {"ok"}
        assert server.client.acl_log() == []
        user_url(server, *DOCUMENTED, "resetchannels")
        assert any("need channels" in each.text for each in examine(cluster.fleet, probe=False))


def test_a_command_that_timed_out_is_not_sent_again_whatever_the_url_says(tmp_path):
    with RedisServer(tmp_path) as server:
        client = connect(f"{server.url}?socket_timeout=2&retry_on_timeout=true", connections=1)
        client.ping()
        opened = server.client.info("stats")["total_connections_received"]
        with pytest.raises(redis.TimeoutError):
            client.blpop("empty")
        assert server.client.info("stats")["total_connections_received"] == opened
