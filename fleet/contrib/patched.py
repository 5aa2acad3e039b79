"""Run a host's script or module again, with gevent patched first. See command.py."""

import json
import runpy
import sys


def main() -> None:
    start = json.loads(sys.argv[1])
    sys.argv, sys.path[:] = sys.argv[2:], start["path"]

    from gevent import monkey

    monkey.patch_all()
    if start["module"]:
        runpy.run_module(start["module"], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
