"""Making sure that a worker's processes end with the process that started them."""

import subprocess

# Reads until this process lets go or is gone, however it went, and then ends the whole group.
# If the worker is stopped by then, the system hangs up on the group, which must not end the guard first.
_LIFELINE = "trap '' HUP; read _; kill -s KILL 0"


def start_guard() -> subprocess.Popen[bytes]:
    """It leads a new process group, for a worker to join."""
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        ["/bin/sh", "-c", _LIFELINE], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
    )
