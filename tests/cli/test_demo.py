import gzip
import random

import pytest

from fleet.demo.count_levels import report
from tests.support.servers import free_port, require_program

THREE = "09:00 INFO started\n09:01 warn slow\n09:02 [error] failed\n"
LOGS = {
    "plain.log": THREE.encode(),
    "nested/deeper/crlf.log": THREE.replace("\n", "\r\n").encode(),
    "bom.log": THREE.encode("utf-8-sig"),
    "powershell.log": THREE.encode("utf-16"),
    "no-mark.log": THREE.encode("utf-16-be"),
    "latin.log": THREE.replace("slow", "lent à répondre").encode("latin-1"),
    "unended.log.1": THREE.strip().encode(),
    "日志 a|b.txt": THREE.replace("slow", "很慢\u2028\x0c\x85").encode(),
}
OTHERS = {
    "mixed.jsonl": b'{"level": "WARNING"}\n\nlevel=info msg="ERROR"\n  at the error\n',
    "empty.log": b"",
    "old.log.gz": gzip.compress(THREE.encode()),
    "core": random.Random(1).randbytes(5000),
    ".hidden/secret.log": THREE.encode(),
}


def rows_of(text):
    heading, _, *rows = (line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("|"))
    return {row[0].replace("\\", ""): dict(zip(heading[1:], map(int, row[1:]), strict=True)) for row in rows}


@pytest.mark.parametrize("sandbox", ["monty", pytest.param("bubblewrap", marks=pytest.mark.slow)])
def test_the_demo_counts_real_logs_whatever_the_users_settings(shell, endpoint, sandbox):
    if sandbox == "bubblewrap":
        require_program("bwrap")
    many = {f"many/{number}.log": THREE.encode() for number in range(300)}
    for name, data in (LOGS | many | OTHERS).items():
        path = shell.folder / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    before = sorted((shell.folder / "logs").rglob("*"))
    shell.write("fleet.toml", f"[sandbox]\nkind = '{sandbox}'\n[roles.executor]\ntools = []\nmodel = 'mine'")
    shell.variables["HTTP_PROXY"] = f"http://127.0.0.1:{free_port()}"

    done = shell("demo", "--workspace", "logs", "--json")

    rows, count = rows_of(done.json["report"]), len(LOGS | many)
    assert rows.pop("**Total**") == {
        "INFO": count + 1,
        "WARNING": count + 1,
        "ERROR": count,
        "no level": 2,
        "Lines": 3 * count + 4,
    }
    assert rows.pop("mixed.jsonl") == {"INFO": 1, "WARNING": 1, "ERROR": 0, "no level": 2, "Lines": 4}
    assert rows.pop("empty.log")["Lines"] == 0
    assert rows == {name: {"INFO": 1, "WARNING": 1, "ERROR": 1, "no level": 0, "Lines": 3} for name in LOGS | many}
    assert done.json["report"].rstrip().endswith("- core: binary\n- old.log.gz: compressed")
    assert "scripted" in done.err and not endpoint.calls
    assert sorted((shell.folder / "logs").rglob("*")) == before
    assert not shell.processes()
    assert shell("result", done.json["run_id"]).out.strip() == done.json["report"].strip()


def test_an_empty_folder_is_said_to_be_so():
    assert "no log files" in report()


@pytest.mark.slow
def test_on_a_shared_redis_the_demo_brings_its_own_worker_and_leaves_only_its_run(shell, redis_server, keys):
    shell.variables |= {"FLEET_REDIS_URL": redis_server.url, "FLEET_PREFIX": keys.prefix}
    run = shell("demo", "--json").json
    assert rows_of(run["report"])["**Total**"]["Lines"] == 28
    assert shell("runs", "--json").json[0]["run_id"] == run["run_id"]
    assert not [key for key in redis_server.client.keys(f"{keys.prefix}:*") if b":lane:" in key or b":broker:" in key]
