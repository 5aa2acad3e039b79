"""One GET, within limits on size and time, from addresses that are permitted."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpcore2
import httpx2

from fleet.settings.services import Web
from fleet.threads import loops
from fleet.threads.once import once
from fleet.threads.pool import start
from fleet.threads.sockets import FAULTS, Backend
from fleet.tools.definition import ToolError

MAX_REDIRECTS = 10
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Fleet)", "Accept": "*/*", "Accept-Encoding": "gzip"}
# Given the host, one of its addresses and the port.
Guard = Callable[[str, str, int], bool]


@dataclass(frozen=True)
class Download:
    url: str
    status: int
    media_type: str
    charset: str | None
    # Empty unless the status is a success.
    body: bytes


def download(
    url: str, web: Web, *, guard: Guard, headers: Mapping[str, str] | None = None, redirects: bool = True
) -> Download:
    """Raises ToolError. No proxy is used, since a proxy would choose the address itself."""
    return loops.run(_follow(url, web, guard, {**_HEADERS, **(headers or {})}, redirects), "services")


async def _follow(url: str, web: Web, guard: Guard, headers: Mapping[str, str], redirects: bool) -> Download:
    try:
        async with asyncio.timeout(web.timeout or None) as deadline:
            target = httpx2.URL(url)
            for _ in range(MAX_REDIRECTS + 1):
                got = await _get(target, _Network(guard, web.timeout), headers, web.max_bytes, redirects)
                if isinstance(got, Download):
                    return got
                target = target.join(got)
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise ToolError(f"it is not a valid URL ({error})") from None
    except (*FAULTS, httpx2.DecodingError) as error:
        if deadline.expired():
            raise ToolError(f"it took longer than {web.timeout:g} seconds ([web] timeout)") from None
        raise ToolError(str(error).rstrip(".") or "the connection failed") from None
    raise ToolError(f"it redirects more than {MAX_REDIRECTS} times")


async def _get(
    url: httpx2.URL, network: "_Network", headers: Mapping[str, str], max_bytes: int, redirects: bool
) -> Download | str:
    """The response, or where it redirects to."""
    if url.scheme not in ("http", "https") or not url.host:
        raise ToolError("only full http and https URLs can be fetched")
    if url.userinfo:
        raise ToolError("a URL may not hold a user name or password")
    if not 0 < (80 if url.port is None else url.port) < 65536:
        raise ToolError("its port is out of range")
    target = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
    tls = _tls() if url.scheme == "https" else None
    async with (
        httpcore2.AsyncConnectionPool(ssl_context=tls, network_backend=network) as pool,
        pool.stream("GET", target, headers=[("Host", url.netloc), *headers.items()]) as raw,
    ):
        response = httpx2.Response(raw.status, headers=raw.headers, content=raw.aiter_stream())
        if redirects and response.has_redirect_location:
            return response.headers["location"]
        body = bytearray()
        if response.is_success:
            # Inner layers could unpack to nothing for minutes, and the loop would wait.
            if len(response.headers.get_list("content-encoding", split_commas=True)) > 1:
                raise ToolError("it is compressed more than once")
            too_large = ToolError(f"it is larger than {max_bytes:,} bytes ([web] max_bytes)")
            if max_bytes and int(response.headers.get("content-length", 0)) > max_bytes:
                raise too_large
            async for piece in response.aiter_bytes():  # Decompressed, a megabyte at a time at most.
                body += piece
                if max_bytes and len(body) > max_bytes:
                    raise too_large
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    return Download(str(url.copy_with(fragment=None)), raw.status, media_type, response.charset_encoding, bytes(body))


@once
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


@dataclass(frozen=True)
class _Network(Backend):
    """Connects to the very address that it checked, so a second answer from DNS cannot change it."""

    guard: Guard
    seconds: float

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore2.AsyncNetworkStream:
        try:
            found = await asyncio.wrap_future(start(partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)))
        except OSError:
            raise ToolError(f"the host {host} was not found") from None
        distinct = dict.fromkeys(str(entry[4][0]) for entry in found)
        addresses = [address for address in distinct if self.guard(host, address, port)]
        if not addresses:
            raise ToolError(f"{host} is not a public address, and `allow` under [web] does not list it")
        for address in addresses[:-1]:
            with suppress(OSError):  # one address that drops packets must leave time for the next
                return await super().connect_tcp(address, port, self.seconds / 3 or None)
        return await super().connect_tcp(addresses[-1], port, self.seconds or None)
