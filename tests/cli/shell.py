"""Running `fleet` as a user does."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.servers import require_program
from tests.support.waiting import wait_until

FLEET = str(Path(sys.executable).with_name("fleet"))
KEY = "sk-test-5f1c9a7e3b"
PLAN = {
    "goal": "Compare A and B",
    "tasks": [
        {"task_id": "a", "goal": "Study A"},
        {"task_id": "b", "goal": "Study B"},
        {"task_id": "c", "role": "writer", "goal": "Compare them", "depends_on": ["a", "b"]},
    ],
}


def plain_script(call):
    """A scripted model that plans PLAN and does every task."""
    match call.purpose:
        case "intent":
            return {"intent": "open", "entities": [], "goals": [], "question": None}
        case "plan":
            return PLAN
        case "work":
            return f"Output of {call.task_id}"
    return "The report"


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Shell:
    def __init__(self, folder, endpoint, **variables):
        require_program("redis-server", "valkey-server")
        self.folder = folder
        # Whatever a command starts inherits the working folder or the mark, and is found by it.
        self._mark = uuid.uuid4().hex
        model = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": KEY, "FLEET_MODEL": "scripted"}
        self.variables = {**os.environ, **model, "TEST_SHELL": self._mark, **variables}
        self._started = []
        self.write("plan.json", json.dumps(PLAN))
        self.write("fleet.toml", "[limits]\nrequests_per_second = 0\n")

    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")

    def start(self, *arguments, program=FLEET, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [program, *arguments], cwd=self.folder, env=self.variables, start_new_session=True, **streams | options
        )
        self._started.append(process)
        return process

    def finish(self, process, code):
        out, err = process.communicate(timeout=90)
        done = Done(process.returncode, out.decode(), err.decode())
        assert done.code == code, done.out + done.err
        assert "Traceback" not in done.err
        return done

    def __call__(self, *arguments, code=0, **options):
        return self.finish(self.start(*arguments, **options), code)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get("TEST_SHELL") == self._mark
                if is_ours or Path(process.cwd()).is_relative_to(self.folder / ".fleet"):
                    found.append(process)
        return found

    def private_worker(self):
        def found():
            with suppress(psutil.Error):
                return next((p for p in self.processes() if "child.py" in " ".join(p.cmdline())), None)

        return wait_until(found, what="a private worker")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()
        wait_until(lambda: not self.processes(), what="every process to end")
