"""The connections under the SDK: aiohttp's, since the SDK's own pool looks at every connection on every request."""

import asyncio
import os
import urllib.request
import weakref
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import aiohttp
import aiohttp_socks
import httpx2
from yarl import URL

CONNECT_SECONDS = 10
# Below the five seconds after which common servers hang up, so that no request meets a closing connection.
KEEP_ALIVE_SECONDS = 4
# A stream spends some 300 bytes on each token.
MAX_WIRE_BYTES = 64 * 2**20
MAX_HEADER_BYTES = 2**16

FAULTS = (
    OSError,
    asyncio.IncompleteReadError,
    aiohttp.ClientError,
    aiohttp.http.HttpProcessingError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyTimeoutError,
)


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
    def __init__(self, url: httpx2.URL, http: ModuleType) -> None:
        """It is a transport for `http`, which is httpx or httpx2, as the SDK's version needs."""
        self._response = http.Response
        self._body = type("Body", (_Body, http.AsyncByteStream), {})
        self._proxy = _find_proxy(url)
        self._tls = httpx2.create_ssl_context() if url.scheme == "https" else True
        # A fork has a loop of its own, and must not touch its parent's connections.
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
        self.close = weakref.finalize(self, _close, self._sessions)

    async def handle_async_request(self, request: httpx2.Request) -> Any:
        url, loop = request.url, asyncio.get_running_loop()
        response = await (self._sessions.get(loop) or self._open(loop)).request(
            request.method,
            URL(f"{url.scheme}://{(url.netloc + url.raw_path).decode()}", encoded=True),
            headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
            data=_announced(request.content, current_flight.get()),
            allow_redirects=False,
            proxy=self._proxy if self._proxy and self._proxy.scheme != "socks5" else None,
        )
        return self._response(response.status, headers=response.raw_headers, stream=self._body(response))

    def _open(self, loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
        pool: dict[str, Any] = {"limit": 0, "keepalive_timeout": KEEP_ALIVE_SECONDS, "ssl": self._tls}
        session = self._sessions[loop] = aiohttp.ClientSession(
            connector=aiohttp_socks.ProxyConnector.from_url(str(self._proxy), rdns=True, **pool)
            if self._proxy and self._proxy.scheme == "socks5"
            else aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver(), **pool),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            # The SDK's client does both.
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )
        return session


def _close(sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession]) -> None:
    for loop, session in list(sessions.items()):
        loop.call_soon_threadsafe(lambda each: asyncio.create_task(each.close()), session)


def describe(fault: BaseException) -> str:
    """By its first cause. aiohttp's own words hold the address, in which there may be a key or a proxy's password."""
    if isinstance(fault, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {fault.status} {fault.message}"
    if isinstance(fault, aiohttp.ServerDisconnectedError | asyncio.IncompleteReadError):
        return "the other end hung up"
    if fault.__cause__:
        return describe(fault.__cause__)
    if isinstance(fault, ConnectionError) and fault.errno:
        return os.strerror(fault.errno)
    return " ".join(str(getattr(fault, "message", fault)).split())[:200] or type(fault).__name__


def _find_proxy(url: httpx2.URL) -> URL | None:
    """Raises `ValueError` for one that cannot be used."""
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxy = URL(address if "://" in address else f"http://{address}")
    if proxy.scheme in ("socks", "socks5", "socks5h"):  # Desktops write SOCKS 5 as socks://.
        proxy = proxy.with_scheme("socks5").with_port(proxy.port or 1080)
    if proxy.scheme not in ("http", "https", "socks5") or not proxy.host:
        raise ValueError
    return proxy


async def _announced(content: bytes, flight: Flight) -> AsyncIterator[bytes]:
    flight.is_connected = True
    flight.on_sending()
    # In this order, a caller that gives up either has heard of the sending, and pays, or is in time to stop it.
    if flight.is_abandoned:
        raise ConnectionAbortedError
    yield content
    flight.on_sent()


class _Body:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.content.iter_any():
            if self._response.content.total_bytes > MAX_WIRE_BYTES:
                raise TooLong
            yield chunk

    async def aclose(self) -> None:
        """It hangs up, unless the whole body has come: its connection is then back in the pool."""
        self._response.close()
