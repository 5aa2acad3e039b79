"""What holds in both sandboxes, and then what is particular to each."""

import os
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from fleet.errors import SettingsError
from fleet.settings import Settings
from fleet.tools.sandbox import private
from fleet.tools.sandbox.choice import choose
from fleet.tools.sandbox.monty import MODULES
from tests.support.servers import require_program
from tests.support.waiting import wait_until
from tests.support.workspaces import Machine

REPOSITORY = Path(__file__).parents[2]
only_bubblewrap = pytest.mark.parametrize("kind", ["bubblewrap"], indirect=True)
only_monty = pytest.mark.parametrize("kind", ["monty"], indirect=True)


@pytest.fixture(params=["bubblewrap", "monty"])
def kind(request):
    if request.param == "bubblewrap":
        require_program("bwrap")
    return request.param


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my, work: 项目").mkdir(mode=0o700)
    (folder / "logs").mkdir(mode=0o700)
    (folder / "logs/app.log").write_text("INFO up\nERROR down\nINFO up\n")
    (folder / "logs/app.log").chmod(0o600)
    return folder


@pytest.fixture
def make(redis_client, keys, folder, kind):
    def make(*, home=folder / "state", folder=folder, sandbox=None, **settings):
        return Machine(redis_client, keys, home, folder=folder, sandbox={"kind": kind, **(sandbox or {})}, **settings)

    return make


def attempts(*expressions):
    """Code that prints, for each expression, its value or that it was refused."""
    steps = (f"try:\n    print({expression})\nexcept OSError:\n    print('refused')\n" for expression in expressions)
    return "import os\nfrom pathlib import Path\n" + "".join(steps)


def test_code_counts_a_private_log_and_gives_its_output_and_last_value(make):
    result = make().python(
        textwrap.dedent("""
            import json, re
            from pathlib import Path
            counts = {}
            for path in Path(".").rglob("*.log"):
                for line in open(path):
                    level = re.match("[A-Z]+", line).group()
                    counts[level] = counts.get(level, 0) + 1
            print("counted 日志", end="")
            json.dumps(counts)
        """)
    )
    assert (result.text, result.failed) == ('counted 日志\n{"INFO": 2, "ERROR": 1}', False)


def test_an_error_comes_back_with_its_line_and_what_was_printed(make):
    result = make().python("print('before')\n1 / 0")
    assert result.failed
    assert result.text.startswith("before\nTraceback")
    assert "line 2" in result.text
    assert "runner.py" not in result.text
    assert result.text.endswith("ZeroDivisionError: division by zero")


def test_written_files_reach_the_folder_the_store_and_another_worker(make, tmp_path):
    one, other = make(home=tmp_path / "one", folder=None), make(home=tmp_path / "other", folder=None)
    result = one.python("import os\nos.makedirs('out/empty')\nf = open('out/a.txt', 'w')\nf.write('one')\nf.close()")
    assert "out/a.txt (3 bytes)" in result.text
    assert (one.workspace().root / "out/empty").is_dir()

    result = other.python(
        "import os\nos.rename('out/a.txt', 'b.txt')\nopen('b.txt', 'a').write('+two')", task="b", after="a"
    )
    assert not result.failed, result.text
    assert one.store.names("run") == ["b.txt"]
    assert one.store.read("run", "b.txt") == b"one+two"
    assert one.call("list_files").text == "b.txt (7 bytes)"


def test_a_folder_of_the_run_can_give_its_name_to_a_file(make):
    machine = make(folder=None)
    machine.call("write_file", path="out/deep/a", text="a")
    steps = ["os.remove('out/deep/a')", "os.rmdir('out/deep')", "os.rmdir('out')", "Path('out').write_text('b')"]
    assert not machine.python(attempts(*steps)).failed
    assert machine.store.names("run") == ["out"]


def test_files_of_the_user_and_of_other_tasks_survive_every_change(make, folder):
    machine = make()
    for name in ("truncated", "appended", "deleted", "renamed", "target"):
        (folder / name).write_text("mine")
    machine.call("write_file", task="sibling", path="theirs", text="theirs")
    result = machine.python(
        attempts(
            "open('truncated', 'w').close()",
            "Path('new').write_text('x')",
            "open('appended', 'a').write('x')",
            "os.remove('deleted')",
            "os.rename('renamed', 'copy')",
            "os.rename('new', 'target')",
            "Path('theirs').write_text('x')",
            "os.remove('logs/app.log'), os.rmdir('logs')",
        )
    )
    assert result.failed
    for name in ("truncated", "appended", "deleted", "renamed", "target"):
        assert (folder / name).read_text() == "mine"
        assert f"{name} was not made by this run" in result.text
    assert "theirs was written by task 'sibling'" in result.text
    assert (folder / "theirs").read_text() == "theirs"
    assert (folder / "logs/app.log").exists()
    assert machine.store.names("run") == ["copy", "theirs"]


def test_private_files_can_be_neither_seen_nor_made(make, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET")
    secrets = [".env", "logs/deep/.env.local", "logs/.git/config", "fleet.toml", "prod.toml", "state/redis.aof"]
    for name in [*secrets, "../outside"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("SECRET")
    (folder / "to-env").symlink_to(".env")
    (folder / "to-outside").symlink_to(tmp_path / "outside")
    os.mkfifo(folder / "pipe")
    machine = make(source=folder / "prod.toml")
    paths = [*secrets, "to-env", "to-outside", "../outside", str(tmp_path / "outside"), str(folder / ".env"), "pipe"]
    result = machine.python(
        attempts(
            *(f"open({path!r}).read()" for path in paths),
            "os.getenv('OPENAI_API_KEY')",
            "sorted(name for name in os.listdir('.') + os.listdir('logs') if not name.startswith('to-'))",
        )
    )
    assert result.text.splitlines() == ["refused"] * len(paths) + ["None", "['app.log', 'deep', 'logs']"]

    made = [".env", ".envrc", "logs/fleet.toml", "prod.toml"]
    machine.python(attempts(*(f"Path({name!r}).write_text('x')" for name in made), "os.mkdir('.git')"))
    assert {(folder / name).read_text() for name in secrets} == {"SECRET"}
    assert not any((folder / name).exists() for name in (".envrc", "logs/fleet.toml", ".git"))
    assert machine.store.names("run") == []


def test_a_provided_input_is_read_only_by_its_task_and_is_none_of_the_runs_files(make):
    machine = make()
    path = machine.workspace("a").provide("deps.jsonl", b'{"n": 1}\n')
    assert machine.python(attempts(f"open({path!r}).read()", f"open({path!r}, 'w')")).text == '{"n": 1}\n\nrefused'
    assert machine.call("read_file", path=path).text == f'[{path}, whole file]\n{{"n": 1}}\n'
    assert machine.call("read_file", path=path, task="b").failed
    assert machine.store.names("run") == []


def test_code_is_stopped_at_its_time_limit_and_half_written_files_are_dropped(make):
    machine = make(limits={"code_timeout": 0.5})
    result = machine.python("open('half', 'w').write('x')\nwhile True: pass")
    assert (result.failed, result.unknown) == (True, False)
    assert "ran for more than 0.5 s" in result.text
    assert machine.store.names("run") == []


def test_memory_is_limited(make):
    result = make(sandbox={"memory_mb": 100}).python("big = 'x' * 300_000_000\nlen(big)")
    assert result.failed
    assert "MemoryError" in result.text


def test_long_output_keeps_both_ends_and_endless_output_is_stopped(make):
    machine = make(sandbox={"output_chars": 1000})
    text = machine.python("for n in range(5000): print(n)").text
    assert text.startswith("0\n1\n")
    assert text.endswith("4998\n4999")
    assert "22,890 characters left out" in text
    assert "printed far too much" in machine.python("while True: print('x' * 1000)").text


def test_writing_is_limited_by_file_and_by_call(make):
    machine = make(sandbox={"write_mb": 3}, files={"redis_file_mb": 1})
    result = machine.python(attempts(*(f"Path('{name}').write_text('x' * 2_000_000)" for name in "ab")))
    assert result.text.startswith("2000000\nrefused")
    assert "a has 2,000,000 bytes, and the limit is 1,000,000. Set [files] store" in result.text
    assert "a" not in machine.store.names("run")


WORKER = """
import sys, time
from tests.support.interrupts import Cancellable
from fleet.store.connection import connect
from fleet.store.keys import Keys
from tests.support.workspaces import Machine
url, prefix, kind, code = sys.argv[1:]
machine = Machine(connect(url, connections=2), Keys(prefix), "home", sandbox={"kind": kind})
print(machine.python("open('a', 'w').write('warm')").failed, flush=True)
call = Cancellable(machine.python, code)
sys.stdin.readline()
assert call.cancel()
print("cancelled", flush=True)
time.sleep(600)
"""
DETACHES = "import os, time\nif os.fork() == 0: os.setsid()\ntime.sleep(600)"


@pytest.mark.parametrize("end", ["cancel", "kill"])
def test_nothing_outlives_a_cancelled_call_or_a_killed_worker(redis_server, keys, kind, end):
    code, expected = (DETACHES, 5) if kind == "bubblewrap" else ("while True: pass", 2)
    command = [sys.executable, "-c", WORKER, redis_server.url, keys.prefix, kind, code]
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as worker:
        try:
            assert worker.stdout.readline() == "False\n"
            tree = psutil.Process(worker.pid)
            started = wait_until(lambda: len(found := tree.children(recursive=True)) >= expected and found)
            if end == "cancel":
                print(file=worker.stdin, flush=True)
                assert worker.stdout.readline() == "cancelled\n"
            else:
                worker.kill()
            wait_until(lambda: not any(map(alive, started)), what="the sandbox's processes to end")
        finally:
            worker.kill()


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


WITH_A_VOLUME = """
import subprocess, sys
from pathlib import Path
from fleet.store.connection import connect
from fleet.store.keys import Keys
from tests.support.workspaces import Machine
url, prefix, folder, code = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "volume", f"{folder}/logs"], check=True)
for name in ("data", ".env"):
    Path(folder, "logs", name).write_text(name)
machine = Machine(connect(url, connections=2), Keys(prefix), "home", folder=folder, sandbox={"kind": "bubblewrap"})
print(machine.python(code).text)
"""


@only_bubblewrap
def test_a_containers_workspace_with_a_volume_inside_it_works(redis_server, keys, folder, kind):
    code = "import os\nopen('logs/new', 'w').write(open('logs/data').read())\nsorted(os.listdir('logs'))"
    command = [require_program("unshare"), "--map-root-user", "--mount", sys.executable, "-c", WITH_A_VOLUME]
    command += [redis_server.url, keys.prefix, folder, code]
    printed = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(REPOSITORY)}, text=True)
    assert printed == "['data', 'new']\n\nSaved as the run's files:\n- logs/new (4 bytes)\n"


@only_bubblewrap
def test_reusing_a_private_name_or_a_links_name_tells_nothing_of_what_is_there(make, folder, tmp_path):
    for place in (folder / ".git", tmp_path / "beside"):
        place.mkdir()
        (place / "SECRET").touch()
    (folder / "up").symlink_to("..")
    result = make().python("import os\nos.mkdir('.git')\nos.remove('up')\nos.makedirs('up/beside')")
    assert result.failed
    assert "SECRET" not in result.text


@only_bubblewrap
def test_parallel_tasks_can_each_make_the_same_folder(make, folder):
    machine = make()
    code = """
import ctypes, os, time
os.mkdir("out")
open("out/a", "w").close()
ctypes.CDLL(None).prctl(15, b"made-its-folder")
while open("logs/app.log").read():
    time.sleep(0.01)
"""
    with ThreadPoolExecutor(1) as task:
        call = task.submit(machine.python, code)
        wait_until(lambda: call.done() or "made-its-folder" in names_of_descendants())
        machine.call("write_file", task="b", path="out/b", text="b")
        (folder / "logs/app.log").write_text("")
        assert call.result().text == "Saved as the run's files:\n- out/a (0 bytes)"
    assert machine.store.names("run") == ["out/a", "out/b"]


def names_of_descendants():
    with suppress(psutil.NoSuchProcess):
        return [child.name() for child in psutil.Process().children(recursive=True)]
    return []


@only_bubblewrap
def test_a_server_on_loopback_cannot_be_reached(make):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        socket.create_connection(address).close()
        assert make().python("import socket\n" + attempts(f"socket.create_connection({address})")).text == "refused"


@only_bubblewrap
def test_processes_are_limited_and_end_with_the_call(make):
    code = "import subprocess\nstarted = []\n" + attempts(
        "[started.append(subprocess.Popen(['sleep', '600'], start_new_session=True)) for _ in range(40)]"
    )
    refused, count, uid = make(sandbox={"processes": 10}).python(code + "print(len(started))\nos.getuid()").text.split()
    assert (refused, uid) == ("refused", "65534")
    assert 0 < int(count) < 10


@only_bubblewrap
def test_the_memory_of_several_processes_is_added_up(make):
    code = "import os, time\nos.fork(), os.fork()\nbig = b'x' * 50_000_000\ntime.sleep(60)"
    assert "more than 150 MB of memory" in make(sandbox={"memory_mb": 150}).python(code).text


@only_bubblewrap
def test_nothing_outside_the_workspace_and_scratch_space_is_writable(make):
    places = ["/tmp/x", "/x", "/usr/lib/x", "/code/x", "/dev/x"]
    code = attempts(*(f"os.access({os.path.dirname(place)!r}, os.W_OK, effective_ids=True)" for place in places))
    assert make().python(code).text.split() == ["True", "False", "False", "False", "False"]


@only_bubblewrap
def test_links_are_not_kept_and_a_database_that_was_only_read_is_no_change(make, folder):
    import sqlite3

    sqlite3.connect(folder / "shop.db").executescript("create table t(n); insert into t values (7)").connection.close()
    machine = make()
    result = machine.python("import sqlite3\nsqlite3.connect('shop.db').execute('select n from t').fetchone()")
    assert (result.text, result.failed) == ("(7,)", False)
    assert "link is not a regular file" in machine.python("import os\nos.symlink('shop.db', 'link')").text
    assert not (folder / "link").is_symlink()


@only_bubblewrap
def test_a_chart_becomes_one_of_the_runs_files(make):
    machine = make()
    assert "pandas, numpy, matplotlib" in machine.tool("run_python").description
    result = machine.python(
        "import pandas\n"
        "levels = pandas.read_csv('logs/app.log', sep=' ', names=['level', 'text']).level.value_counts()\n"
        "levels.plot.bar().figure.savefig('levels.png')\n"
        "levels.to_dict()"
    )
    assert "{'INFO': 2, 'ERROR': 1}" in result.text
    assert machine.store.read("run", "levels.png").startswith(b"\x89PNG")


@only_bubblewrap
def test_the_operator_chooses_the_environment(make, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "pricing.py").write_text("RATE = 7")
    (packages / "pricing-1.0.dist-info").mkdir()
    machine = make(sandbox={"python": tmp_path / "venv"})
    assert "these packages: pricing." in machine.tool("run_python").description
    assert machine.python("import pricing\npricing.RATE").text == "7"
    with pytest.raises(SettingsError, match=r"Set \[sandbox\] python"):
        choose(Settings(sandbox={"python": tmp_path / "nowhere"}))


@only_monty
def test_monty_has_the_modules_that_the_model_is_told_of_and_reads_files_as_people_save_them(make, folder):
    (folder / "windows.log").write_bytes("é\r\nb\r\n".encode("utf-16"))
    machine = make()
    assert "Monty" in machine.tool("run_python").description
    code = "".join(f"import {module}\n" for module in MODULES) + "open('windows.log').readlines()"
    assert machine.python(code).text == "['é\\n', 'b\\n']"


def test_a_bubblewrap_that_does_not_work_gives_monty_or_an_error_and_never_no_sandbox(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: not allowed here'; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert choose(Settings()).summary.startswith("monty")
    with pytest.raises(SettingsError, match="bubblewrap does not work here"):
        choose(Settings(sandbox={"kind": "bubblewrap"}))


@only_monty
def test_unchanged_folders_are_not_read_again_and_a_new_secret_is_noticed(make, folder, monkeypatch):
    guard = make().workspace().guard
    monkeypatch.setattr(private, "SETTLED_NS", 0)
    assert private.hidden_names(guard) == []
    before = (folder / "logs").stat().st_ctime_ns
    wait_until(lambda: (folder / "logs").chmod(0o700) or (folder / "logs").stat().st_ctime_ns != before)
    (folder / "logs/.env").touch()
    read, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: read.append(path) or scandir(path))
    assert private.hidden_names(guard) == ["logs/.env"]
    assert read == [f"{folder}/logs/"]
