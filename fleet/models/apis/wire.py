"""The connections under the SDK, whose own pool looks at every connection on every request."""

import asyncio
import os
import time
import urllib.request
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import httpcore2
import httpx2
import socksio

from fleet.threads import loops, sockets

CONNECT_SECONDS = 10
# Below the five seconds after which common servers hang up, so that no request meets a closing connection.
KEEP_ALIVE_SECONDS = 4
# A stream spends some 300 bytes on each token.
MAX_WIRE_BYTES = 64 * 2**20
# The SDK unpacks an error's body whole, on the loop, and gzip can grow a thousandfold.
MAX_PACKED_ERROR_BYTES = 32_000

FAULTS = (*sockets.FAULTS, httpcore2.ProxyError, socksio.SOCKSError)


class TooLong(Exception):
    pass


@dataclass
class Flight:
    """One exchange. Its callbacks are called on the loop, and must not wait."""

    on_sending: Callable[[], None]
    on_sent: Callable[[], None]
    on_text: Callable[[str], None] = lambda _: None
    is_connected: bool = False
    # Events of the reply have come.
    is_under_way: bool = False
    is_abandoned: bool = False


current_flight: ContextVar[Flight] = ContextVar("flight")


class Wire:
    """A stack of pools that hold one connection each, so that taking a connection costs the same at any load."""

    def __init__(self, url: httpx2.URL, http: ModuleType) -> None:
        """It is a transport for `http`, which is httpx or httpx2, as the SDK's version needs."""
        self._response = http.Response
        self._body = type("Body", (_Body, http.AsyncByteStream), {})
        tls = httpx2.create_ssl_context() if url.scheme == "https" else None
        network = sockets.Backend()
        self._new_pool = partial(httpcore2.AsyncConnectionPool, tls, _find_proxy(url), network_backend=network)
        # By process, since a fork must not touch its parent's.
        self._idle = defaultdict[int, deque[tuple[float, httpcore2.AsyncConnectionPool]]](deque)

    async def handle_async_request(self, request: httpx2.Request) -> Any:
        url, idle = request.url, self._idle[os.getpid()]
        await self._close_idle(KEEP_ALIVE_SECONDS)
        pool = idle.pop()[1] if idle else self._new_pool()
        response = await pool.handle_async_request(
            httpcore2.Request(
                request.method,
                httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path),
                headers=request.headers.raw,
                content=_announced(request.content, current_flight.get()),
                extensions={"timeout": {"connect": CONNECT_SECONDS}},
            )
        )
        body = self._body(response, lambda: idle.append((time.monotonic(), pool)))
        return self._response(response.status, headers=response.headers, stream=body)

    def close(self) -> None:
        """A call that is under way goes on."""
        if self._idle[os.getpid()]:
            loops.start(self._close_idle(0), "models")

    async def _close_idle(self, seconds: float) -> None:
        idle = self._idle[os.getpid()]
        while idle and idle[0][0] <= time.monotonic() - seconds:
            await idle.popleft()[1].aclose()


def _find_proxy(url: httpx2.URL) -> httpcore2.Proxy | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    # Desktops write SOCKS 5 as socks://.
    proxy = httpx2.Proxy(address.replace("socks://", "socks5://") if "://" in address else f"http://{address}")
    if not proxy.url.host:
        raise ValueError
    return httpcore2.Proxy(str(proxy.url), auth=proxy.raw_auth)


async def _announced(content: bytes, flight: Flight) -> AsyncIterator[bytes]:
    flight.is_connected = True
    if not flight.is_abandoned:
        flight.on_sending()
    # Asked again: a caller that gives up has then either heard of the sending, and pays, or is in time to stop it.
    if flight.is_abandoned:
        raise asyncio.CancelledError
    yield content
    flight.on_sent()


class _Body:
    def __init__(self, response: httpcore2.Response, release: Callable[[], None]) -> None:
        self._response = response
        self._release = release

    async def __aiter__(self) -> AsyncIterator[bytes]:
        packing = b",".join(value for name, value in self._response.headers if name.lower() == b"content-encoding")
        received, most = 0, MAX_PACKED_ERROR_BYTES if packing and self._response.status >= 300 else MAX_WIRE_BYTES
        async for chunk in self._response.aiter_stream():
            if (received := received + len(chunk)) > most or b"," in packing:  # layers multiply that
                raise TooLong
            yield chunk

    async def aclose(self) -> None:
        """It hangs up, unless the whole body was read."""
        await self._response.aclose()
        self._release()
