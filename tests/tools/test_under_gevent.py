import json
import os
import subprocess
import sys
from pathlib import Path

EXPECTED = {
    "processes": [[str(number), number] for number in range(20)],
    "quick processes": [1] * 20,
    "missing program": "FileNotFoundError",
    "slow process": "expired",
    "process on a greenlet": ["3", 3],
    "asyncio": [2 * number for number in range(8)],
    "async process": [200_000, 4],
    "sleep": "woke",
    "urllib": "page",
    "shared client": [None] * 4,
    "context": "carried",
    "blocked in C": True,
    "shared lock": ["held"] * 60,
    "lock timeout": [False, False],
    "files": [str(number) for number in range(20)],
    "cooperative": True,
    "abandoned threads leave nothing": True,
    "hung": ["Abandoned"] * 8,
    "after hung": "served",
}


def test_ordinary_tools_work_on_real_threads_and_hung_ones_do_not_hold_the_exit(redis_server, keys):
    script = Path(__file__).with_name("gevent_tools.py")
    done = subprocess.run(
        [sys.executable, script, redis_server.url, keys.prefix],
        env={**os.environ, "PYTHONPATH": str(script.parents[2])},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == EXPECTED
