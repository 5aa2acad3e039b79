"""Start an example with all that it needs: `python docs/examples/start.py django`, or `flask`. Ctrl-C stops it.

Its Redis and its database are in a temporary folder. With no OPENAI_API_KEY, a scripted model stands in.
"""

import argparse
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from scripted_model import answer

from fleet.testing.endpoint import ScriptedEndpoint

# For each app: what prepares its database, its WSGI app, its own Celery app, and its Fleet worker.
APPS = {
    "django": (
        ["manage.py migrate --run-syncdb -v0", "manage.py loaddata suppliers -v0"],
        "shop.wsgi",
        "shop",
        "manage.py fleet worker",
    ),
    "flask": (
        ["-m flask --app shop init-db"],
        "shop:create_app()",
        "make_celery",
        "-m flask --app shop fleet worker",
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("app", choices=APPS)
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    preparations, wsgi, celery, fleet_worker = APPS[options.app]
    redis = shutil.which("redis-server") or shutil.which("valkey-server") or sys.exit("Install redis-server first.")
    os.chdir(Path(__file__).parent / f"{options.app}_app")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with ExitStack() as stack:
        # In /tmp, since a socket's path must be short.
        data = stack.enter_context(tempfile.TemporaryDirectory(prefix="fleet-example-", dir="/tmp"))
        socket = Path(data, "redis.sock")
        os.environ.update(
            SHOP_DATA=data,
            SHOP_SECRET_KEY=secrets.token_hex(),
            CELERY_BROKER_URL=f"redis+socket://{socket}?virtual_host=1",
            FLEET_REDIS_URL=f"unix://{socket}",
            FLEET_BROKER_URL="",
            FLEET_HOME=data,
        )
        if not os.environ.get("OPENAI_API_KEY"):
            model = stack.enter_context(ScriptedEndpoint(answer))
            os.environ.update(OPENAI_BASE_URL=model.url, OPENAI_API_KEY="none", FLEET_MODEL="scripted")
            os.environ["no_proxy"] = "127.0.0.1"
            print("OPENAI_API_KEY is not set, so the model is scripted.", flush=True)

        def start(*command, **more):
            # In a session of its own, so that Ctrl-C stops them in order, Redis last.
            process = subprocess.Popen(command, start_new_session=True, **more)
            stack.callback(stop, process)
            return process

        server = start(redis, "--port", "0", "--unixsocket", socket, "--dir", data, stdout=subprocess.DEVNULL)
        for command in preparations:
            subprocess.run([sys.executable, *command.split()], check=True)
        while not socket.exists() and server.poll() is None:
            time.sleep(0.02)
        commands = [
            fleet_worker,
            f"-m celery --quiet -A {celery} worker --concurrency 1 --without-mingle --without-gossip",
            f"-m gunicorn {wsgi} --bind 127.0.0.1:{options.port} --workers 2 --threads 16"
            " --graceful-timeout 1 --no-control-socket",
        ]
        running = [server, *(start(sys.executable, *command.split()) for command in commands)]
        print(f"Open http://127.0.0.1:{options.port}/", flush=True)
        while not (ended := [process for process in running if process.poll() is not None]):
            time.sleep(0.2)
        sys.exit(f"This ended, so the example stops: {' '.join(map(str, ended[0].args))}")


def stop(process):
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
