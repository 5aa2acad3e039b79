"""Sampling a warm worker with py-spy."""

import re
import signal
import sys
from collections import Counter
from contextlib import contextmanager

from benchmarks.speed.processes import PEERS, BenchError, log_of, started
from tests.support.waiting import wait_until

_SHOWN = 30


@contextmanager
def profiled(worker, path):
    """Leaves collapsed stacks in `path`, which speedscope and flamegraph.pl read, and prints their summary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    command = [PEERS / "py-spy", "record", "--pid", worker.pid, "--output", path, "--format", "raw", "--rate", 250]
    with started([*command, "--nonblocking", "--gil"], folder=path.parent) as spy:
        wait_until(lambda: log_of(spy) or spy.poll() is not None, what="py-spy to attach")
        yield
        spy.send_signal(signal.SIGINT)
        spy.wait()
        if not path.exists():
            raise BenchError(f"py-spy wrote no profile:\n{log_of(spy)}")
    _summarize(path)


def _summarize(path):
    own, within, total = Counter(), Counter(), 0
    # A sample that is taken without stopping the worker can be garbage.
    for stack, count in re.findall(r"^(.*) ([0-9]+)$", path.read_text(errors="replace"), re.MULTILINE):
        frames = re.sub(r":\d+\)", ")", stack).split(";")
        total += int(count)
        own[frames[-1]] += int(count)
        within.update(dict.fromkeys(frames, int(count)))
    for title, counts, shown in (("in the function itself", own, _SHOWN), ("with its calls", within, 2 * _SHOWN)):
        print(f"\nShare of {total} samples {title} ({path})", file=sys.stderr)
        for frame, count in counts.most_common(shown):
            print(f"{count / total:7.1%}  {frame}", file=sys.stderr)
