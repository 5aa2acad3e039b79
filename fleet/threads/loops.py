"""Long-lived event loops, for threads to run coroutines on."""

import asyncio
import os
import sys
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Literal, TypeVar

from fleet.threads import cores, pool
from fleet.threads.once import once

_T = TypeVar("_T")

# Users' coroutines have a loop apart, so that one which blocks stalls nothing of Fleet's. The models' loop shares the
# steps' core, which the processes of MCP servers must not inherit. So MCP and the web tools have a third.
Owner = Literal["models", "services", "users"]


def start(awaitable: Awaitable[_T], owner: Owner) -> Future[_T]:
    """Await it in a copy of the caller's context variables."""
    return asyncio.run_coroutine_threadsafe(_contained(awaitable), _loop(owner, pool.gevent_hub()))


def run(awaitable: Awaitable[_T], owner: Owner) -> _T:
    """An interrupt cancels it."""
    future = start(awaitable, owner)
    try:
        pool.has_ended(future)
        return future.result()
    finally:
        future.cancel()


async def _contained(awaitable: Awaitable[_T]) -> _T:
    try:
        return await awaitable
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"It ended with {error!r}.") from error


@once
def _loop(owner: Owner, hub: object) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    pool.in_background(f"{owner}-loop", partial(_run_for_good, loop, owner))
    return loop


def _run_for_good(loop: asyncio.AbstractEventLoop, owner: Owner) -> None:
    greenlet = sys.modules.get("greenlet")
    if greenlet and greenlet.getcurrent().parent:
        _hide_from_other_greenlets(greenlet)
        # A greenlet outlives a fork, and would take the parent's wake-ups there. So it leaves for good.
        os.register_at_fork(after_in_child=partial(loop.call_soon_threadsafe, greenlet.getcurrent().parent.switch))
    asyncio.set_event_loop(loop)
    with cores.member() if owner == "models" else nullcontext():
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from a task that a user's coroutine started
                loop.run_forever()


def _hide_from_other_greenlets(greenlet: Any) -> None:
    """A program may patch itself for gevent. Its threads are then one thread, for which asyncio knows one running loop.

    Where this one is seen running, Django refuses queries, and no other loop starts.
    """
    me = greenlet.getcurrent()
    hidden: asyncio.AbstractEventLoop | None = None

    def swap() -> None:
        nonlocal hidden
        shown, hidden = hidden, asyncio._get_running_loop()
        asyncio._set_running_loop(shown)

    def on_switch(event: str, greenlets: tuple[object, object]) -> None:
        if me in greenlets:
            swap()
        if earlier:
            earlier(event, greenlets)

    swap()
    earlier = greenlet.settrace(on_switch)
