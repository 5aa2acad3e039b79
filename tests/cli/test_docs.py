"""The examples of docs/cli.md, run from the page."""

import os
import re
import sys
from pathlib import Path

import pytest

from fleet.cli import COMMANDS, cli
from tests.cli.shell import FLEET

PAGE = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^```(sh|python)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(("language", "code"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(shell, endpoint, language, code):
    shell.variables["PATH"] = f"{Path(FLEET).parent}{os.pathsep}{os.environ['PATH']}"
    shell("-ec" if language == "sh" else "-c", code, program="sh" if language == "sh" else sys.executable)
    assert endpoint.calls[-1].purpose == "merge"


def test_the_page_names_every_command_and_only_real_options():
    commands = [cli.get_command(None, name) for name in COMMANDS]
    real = {
        flag for command in commands for option in command.params for flag in (*option.opts, *option.secondary_opts)
    }
    assert set(re.findall(r"--[a-z][a-z-]+", PAGE)) <= {*real, "--help"}
    assert [name for name in COMMANDS if not re.search(rf"`{name}\b", PAGE)] == []
