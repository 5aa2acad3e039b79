import sys

import pytest

from fleet.cli import main
from fleet.testing.endpoint import ScriptedEndpoint
from tests.cli.shell import Done, Shell, plain_script


@pytest.fixture
def endpoint():
    with ScriptedEndpoint(plain_script) as scripted:
        yield scripted
    assert not scripted.errors


@pytest.fixture
def shell(tmp_path, endpoint):
    """Commands in private mode, which must leave no process behind."""
    with Shell(tmp_path, endpoint) as shell:
        yield shell


@pytest.fixture
def fleet_here(capsys, monkeypatch):
    """Runs a command in this process, which spares the start of another."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def command(*arguments, code=0):
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments)])
        done = Done(ended.value.code, *capsys.readouterr())
        assert done.code == code, done.out + done.err
        return done

    return command
