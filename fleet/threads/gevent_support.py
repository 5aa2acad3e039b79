"""Two things that gevent refuses on a second thread, and that ordinary tools do: starting a process, and using a
socket that another thread opened (any module-level client with a connection pool).

Both changes leave the main thread's behaviour as it was. A third is in gevent_locks.py.
"""

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import gevent
import gevent.monkey
import gevent.socket
import gevent.subprocess

from fleet.threads import gevent_locks
from fleet.threads.native import home_hubs, original

_started: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


@functools.cache
def install(hub: Any) -> None:
    if not hub.loop.default:
        return
    gevent_locks.install()
    processes: Any = gevent.subprocess
    processes.fork_and_watch = functools.partial(_fork_and_watch, hub.loop, processes.fork_and_watch)
    os.waitpid = functools.partial(_waitpid, os.waitpid)
    sockets: Any = gevent.socket.socket
    wait_on_own_thread = sockets._wait
    this_thread = original("get_ident")

    def wait(self: Any, watcher: Any, *args: Any, **kwargs: Any) -> None:
        if watcher is None or self.hub.thread_ident == this_thread():
            wait_on_own_thread(self, watcher, *args, **kwargs)
            return
        wait_here = gevent.socket.wait_read if watcher is self._read_event else gevent.socket.wait_write
        expired = (args[0] if args else kwargs.get("timeout_exc")) or TimeoutError("timed out")
        wait_here(self.fileno(), self.timeout, expired)

    sockets._wait = wait


def leave_thread() -> None:
    """Close the loop that gevent made for this thread, and its descriptors."""
    if (hub := gevent._hub_local.get_hub_if_exists()) is not None:
        hub.destroy(destroy_loop=True)


def _fork_and_watch(
    main_loop: Any,
    on_main_thread: Callable[..., int],
    callback: Callable[[Any], None],
    loop: Any,
    ref: bool,
    fork: Callable[[], int],
) -> int:
    """Only the main loop hears of a child's exit, so it watches on this thread's behalf."""
    if loop.default:
        return on_main_thread(callback, loop, ref, fork)
    close = gevent.monkey.get_original("os", "close")
    gate, opener = os.pipe()
    try:
        pid = fork()
    except OSError:
        close(gate)
        close(opener)
        raise
    if pid == 0:
        # Held until it is watched, or the main loop could reap it and drop its exit status.
        close(opener)
        os.read(gate, 1)
        close(gate)
        return 0
    _started[pid] = callback.__self__  # type: ignore[attr-defined]  # The Popen.
    exited = loop.async_(ref=ref)
    ended: list[Any] = []

    def tell_caller() -> None:
        exited.close()
        callback(ended[0])

    def on_exit(watcher: Any) -> None:
        watcher.stop()
        ended.append(watcher)
        if loop.ptr:  # The thread may have ended.
            exited.send()

    def watch() -> None:
        watcher = main_loop.child(pid, ref=False)
        watcher.start(on_exit, watcher)
        os.write(opener, b"!")
        close(opener)
        close(gate)

    exited.start(tell_caller)
    main_loop.run_callback_threadsafe(watch)
    return pid


def _waitpid(otherwise: Callable[[int, int], tuple[int, int]], pid: int, options: int) -> tuple[int, int]:
    """asyncio waits for its subprocesses this way, and the main loop would reap them first."""
    process = _started.get(pid) if original("get_ident")() in home_hubs else None
    if process is None:
        return otherwise(pid, options)
    code = process.poll() if options & os.WNOHANG else process.wait()
    return (0, 0) if code is None else (pid, -code if code < 0 else code << 8)
