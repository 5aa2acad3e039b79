"""The set-up's choice of package manager, with stand-ins that only record what they were asked."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.servers import require_program

ROOT = Path(__file__).parents[2]


def make_redis(folder, programs):
    """`make redis` on a machine that has only these programs, each given as its shell script."""
    for name in ("sh", "env"):
        (folder / name).symlink_to(shutil.which(name))
    for name, script in {"id": "echo 0", **programs}.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    command = [require_program("make"), "--silent", "-C", ROOT, "redis"]
    return subprocess.run(command, env={"PATH": str(folder)}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("programs", "last_words"),
    [
        ({"apt-get": 'echo apt "$@"'}, "--no-install-recommends redis-server"),
        ({"dnf": 'test "$4" != redis && echo dnf "$@"'}, "dnf install -q -y valkey"),
        ({"brew": 'echo brew "$@"', "id": "echo 501"}, "brew install redis"),
        ({"apk": "exit 1", "id": "echo 501", "sudo": 'echo sudo "$@"'}, "sudo apk add redis"),
    ],
)
def test_a_missing_redis_is_installed(tmp_path, programs, last_words):
    done = make_redis(tmp_path, programs)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip().endswith(last_words)


def test_a_server_that_is_there_is_left_alone(tmp_path):
    done = make_redis(tmp_path, {"valkey-server": "", "apt-get": "echo called"})
    assert (done.returncode, done.stdout) == (0, "")


def test_with_no_package_manager_it_says_what_to_do(tmp_path):
    done = make_redis(tmp_path, {})
    assert done.returncode != 0
    assert "Install it by hand" in done.stderr
