"""Clients and workers after a failover, behind one address and through Sentinel."""

import logging
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import redis
from redis import ReadOnlyError

from fleet import Fleet
from fleet.engine.celery.broker import broker_address
from fleet.errors import RedisUnavailable, SettingsError
from fleet.store.connection import connect, explained
from tests.deploy.rig import pinged
from tests.deploy.servers import issue_certificate
from tests.support.cluster import Cluster, plan_of
from tests.support.failover import REPLICATION, Forwarder, Pair
from tests.support.servers import RedisServer, free_port, require_program
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

JOIN = plan_of({"a": [], "b": [], "c": ["a", "b"]})
PASSWORD, SENTINEL_PASSWORD = "p@ss/w0rd,of-the-data", "w0rd&of-the-sentinels"


@pytest.fixture
def managed(tmp_path):
    with Pair(tmp_path) as pair, closing(Forwarder(pair.primary.port)) as address:
        pair.address, pair.url = address, f"redis://127.0.0.1:{address.port}/0"
        yield pair


def move(managed):
    managed.address.target = managed.replica.port
    managed.fail_over()


def start_held_run(cluster):
    """A run whose first two tasks are at the model until the gate opens."""
    gate = cluster.gate()
    run = cluster.submit(plan=JOIN, script=lambda call: gate.wait() and None)
    wait_until(lambda: len(cluster.calls(run, "work")) == 2)
    return run, gate


def assert_it_goes_on(cluster, run, primary):
    assert run.result(timeout=60).status == "succeeded"
    assert sorted(call.task_id for call in cluster.calls(run, "work")) == ["a", "b", "c"]
    later = cluster.submit(plan=JOIN)
    assert later.result(timeout=60).status == "succeeded"
    assert not {event.task_id for event in later.events() if event.type == "resend"} & {"a", "b"}, "the client's"
    assert wait_until(lambda: pinged(cluster)) == {cluster.workers[0].pid}
    with primary.pubsub() as heard:
        heard.psubscribe("*celeryev*")
        wait_until(lambda: (heard.get_message(timeout=0.1) or {}).get("type") == "pmessage", what="Celery's events")
    assert "Traceback" not in cluster.workers[0].log.read_text()


def test_a_run_goes_on_when_its_primary_becomes_a_replica_behind_one_address(managed, tmp_path):
    with Cluster(managed.url, tmp_path) as cluster, ThreadPoolExecutor() as pool:
        worker = cluster.start_worker()
        run, gate = start_held_run(cluster)
        waiting = pool.submit(run.result, timeout=60)
        # As with DNS, the address leads to the old primary for a while yet.
        managed.fail_over()
        wait_until(lambda: "Cannot reach the broker" in worker.log.read_text())
        managed.address.target = managed.primary.port
        writes = managed.primary.client
        (leases,) = writes.keys("*:leases")
        before = writes.zrange(leases, 0, -1, withscores=True)
        wait_until(lambda: writes.zrange(leases, 0, -1, withscores=True) != before, what="a lease's renewal")
        gate.set()
        assert waiting.result().status == "succeeded"
        assert_it_goes_on(cluster, run, writes)


def test_a_refusal_that_kombu_will_retry_is_one_line(caplog):
    broker_address("redis://127.0.0.1")
    logging.getLogger("kombu.transport.redis").warning("Will %s", "retry", exc_info=ReadOnlyError("a replica"))
    assert caplog.text.endswith("Will retry: a replica\n")


@pytest.mark.parametrize(
    "write",
    [
        lambda client: client.incr("n"),
        lambda client: client.register_script("return redis.call('INCR', 'n')")(),
        lambda client: client.pipeline().incr("n").execute()[0],
        lambda client: client.pipeline(transaction=False).get("n").incr("n").execute()[1],
    ],
    ids=["command", "script", "transaction", "pipeline"],
)
def test_a_write_that_the_old_primary_refuses_is_made_once_on_the_new_one(managed, write, monkeypatch):
    monkeypatch.setattr("fleet.store.primary._CONFIRMED_SECONDS", 1000)  # or it may ask for the role, and leave in time
    client = connect(managed.url, connections=1)
    managed.wait_for_replica()
    assert write(client) == 1
    move(managed)
    assert write(client) == 2
    assert managed.primary.client.get("n") == b"2"


def test_a_blocked_read_goes_on_at_the_new_primary(managed):
    client = connect(managed.url, connections=1)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(client.xread, {"events": 0}, block=9000)
        wait_until(lambda: managed.primary.client.info("clients")["blocked_clients"])
        # Not FAILOVER, which demotes first: a read that is woken while no server is primary is rightly refused.
        managed.replica.client.replicaof("NO", "ONE")
        managed.address.target = managed.replica.port
        managed.primary.client.replicaof("127.0.0.1", managed.replica.port)
        managed.replica.client.xadd("events", {"n": 1})
        assert reading.result()[0][1][0][1] == {b"n": b"1"}


def test_no_connection_reads_from_the_old_primary_once_another_has_written_to_the_new(managed):
    client = connect(managed.url, connections=2)
    with client.client() as idle, client.client() as other:
        assert idle.ping() and other.ping()
    move(managed)
    managed.replica.client.replicaof("127.0.0.1", free_port())  # a replica that lags
    client.set("n", 1)
    with client.client() as one, client.client() as other:
        assert (one.get("n"), other.get("n")) == (b"1", b"1")


def test_a_client_that_only_reads_leaves_the_replica_too(managed):
    client = connect(managed.url, connections=1)
    client.ping()
    move(managed)
    wait_until(lambda: client.info("replication")["role"] == "master")


def test_a_replicas_address_is_named(managed):
    with pytest.raises(RedisUnavailable, match=r"is a replica.*primary's address"):
        Fleet(settings={"redis_url": managed.replica.url}).runs()


@pytest.fixture
def watched(tmp_path):
    """Two servers and a Sentinel, with passwords and TLS. The URL's first Sentinel is down."""
    certificate = issue_certificate(tmp_path)
    tls = ["--tls-auth-clients", "no", "--tls-replication", "yes", "--tls-ca-cert-file", str(certificate.ca)]
    tls += ["--tls-cert-file", str(certificate.cert), "--tls-key-file", str(certificate.key)]
    trust = {"host": "127.0.0.1", "ssl": True, "ssl_ca_certs": certificate.ca, "retry": None, "protocol": 2}
    ports, servers = [free_port() for _ in range(3)], []
    with ExitStack() as stack:
        for port in ports[:2]:
            (folder := tmp_path / str(port)).mkdir()
            options = ["--tls-port", str(port), "--requirepass", PASSWORD, "--masterauth", PASSWORD, *tls, *REPLICATION]
            servers.append(stack.enter_context(RedisServer(folder, *options)))
            servers[-1].client = stack.enter_context(redis.Redis(port=port, password=PASSWORD, db=3, **trust))
        servers[1].client.replicaof("127.0.0.1", ports[0])
        wait_until(lambda: servers[1].client.info("replication")["master_link_status"] == "up")
        (file := tmp_path / "sentinel.conf").write_text(
            f"port 0\ntls-port {ports[2]}\nbind 127.0.0.1\ndir {tmp_path}\nrequirepass {SENTINEL_PASSWORD}\n"
            f"sentinel monitor runs 127.0.0.1 {ports[0]} 1\nsentinel auth-pass runs {PASSWORD}\n"
            "sentinel down-after-milliseconds runs 4000\nsentinel failover-timeout runs 10000\n"
        )
        command = [require_program("redis-server", "valkey-server"), file, "--sentinel", *tls]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(process.kill)
        sentinel = stack.enter_context(redis.Redis(port=ports[2], password=SENTINEL_PASSWORD, **trust))

        def knows_the_replica():
            with suppress(redis.ConnectionError):
                return [each for each in sentinel.sentinel_slaves("runs") if each["master-link-status"] == "ok"]

        wait_until(knows_the_replica)
        url = f"rediss+sentinel://:{quote(PASSWORD, safe='')}@127.0.0.1:{free_port()},127.0.0.1:{ports[2]}/runs/3"
        url += f"?sentinel_password={quote(SENTINEL_PASSWORD, safe='')}&ssl_ca_certs={certificate.ca}"
        yield SimpleNamespace(url=url, old=servers[0], new=servers[1], sentinel=sentinel, process=process)


def test_a_run_goes_on_when_sentinel_replaces_a_dead_primary(watched, tmp_path):
    with Cluster(watched.url, tmp_path) as cluster:
        worker = cluster.start_worker()
        run, gate = start_held_run(cluster)
        watched.old.client.set("copied", 1)
        wait_until(lambda: watched.new.client.get("copied"))
        watched.old.kill()
        gate.set()
        assert_it_goes_on(cluster, run, watched.new.client)
        assert watched.new.client.info("keyspace").keys() == {"db3"}
        doctor = cluster.command("doctor")
        assert "1 running" in doctor.stdout
        shown = cluster.fleet.celery.control.inspect(timeout=30, limit=1)
        assert "w0rd" not in f"{worker.log.read_text()}{doctor.stdout}{shown.conf()}{shown.stats()}"


def test_a_client_leaves_a_primary_that_sentinel_has_replaced_but_not_yet_told(watched):
    client = connect(watched.url, connections=1)
    assert client.set("n", 1)
    watched.old.client.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client|kill")
    watched.sentinel.execute_command("SENTINEL", "FAILOVER", "runs")
    wait_until(lambda: client.info("server")["process_id"] == watched.new.process.pid)
    assert watched.old.client.info("replication")["role"] == "master"

    watched.process.kill()
    watched.process.wait()
    client.connection_pool._primary._locate_at = 0
    assert client.set("n", 2), "an open connection needs no Sentinel"


def test_a_wrong_sentinel_url_gets_its_remedy_without_its_passwords(watched):
    for right, wrong, message in [
        ("/runs/", "/walks/", "no Sentinel names a live primary.*master's name"),
        ("of-the-sentinels", "of-another", "AuthenticationError.*sentinel_password"),
        ("of-the-data", "of-another", "needs another password"),
        ("&ssl_ca_certs", "&ssl_ca_path", "CERTIFICATE_VERIFY_FAILED.*ssl_ca_certs"),
        ("/runs/3", "", "must name the Sentinels' master"),
        (",127.0.0.1:", ",127.0.0.1:x", r"redis\+sentinel://host1"),
    ]:
        with pytest.raises((RedisUnavailable, SettingsError), match=message) as refusal:
            Fleet(settings={"redis_url": watched.url.replace(right, wrong)}).runs()
        assert "w0rd" not in str(refusal.value)
    port = watched.sentinel.connection_pool.connection_kwargs["port"]
    plain = f"rediss://:{quote(SENTINEL_PASSWORD, safe='')}@127.0.0.1:{port}?{watched.url.rpartition('&')[2]}"
    with pytest.raises(SettingsError, match="is a Sentinel"), explained(plain):
        connect(plain, connections=1).ping()
