"""Plain sockets on the event loop. asyncio's transports drop a reply that comes just before a reset."""

import asyncio
import socket
import ssl
from contextlib import suppress
from functools import partial
from typing import Any

import anyio.abc
import httpcore2
from anyio.streams.tls import TLSAttribute, TLSStream

from fleet.threads.pool import start

FAULTS = (OSError, anyio.BrokenResourceError, httpcore2.NetworkError, httpcore2.ProtocolError)


class Backend(httpcore2.AsyncNetworkBackend):
    """It has no clock but for connecting: the caller cancels an exchange that takes too long."""

    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> httpcore2.AsyncNetworkStream:
        # The name lookup needs a thread. In the loop's own pool, hung ones would hold up the rest, and the exit.
        connect = partial(socket.create_connection, (host, port), timeout)
        raw = await asyncio.wrap_future(start(connect))
        raw.setblocking(False)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _Stream(_Socket(raw), raw)


class _Socket(anyio.abc.ByteStream):
    def __init__(self, raw: socket.socket) -> None:
        self._raw = raw

    async def receive(self, max_bytes: int = 65536) -> bytes:
        await asyncio.sleep(0)  # or a server that never pauses would keep the loop to itself
        if data := await asyncio.get_running_loop().sock_recv(self._raw, max_bytes):
            return data
        raise anyio.EndOfStream

    async def send(self, item: bytes) -> None:
        with suppress(ConnectionError):  # The server has stopped reading, and its answer may say why.
            await asyncio.get_running_loop().sock_sendall(self._raw, item)

    async def send_eof(self) -> None:
        with suppress(OSError):
            self._raw.shutdown(socket.SHUT_RDWR)

    async def aclose(self) -> None:
        await self.send_eof()  # Closing alone does not hang up while a fork has the socket too.
        self._raw.close()


class _Stream(httpcore2.AsyncNetworkStream):
    def __init__(self, inner: anyio.abc.ByteStream, raw: socket.socket) -> None:
        self._inner = inner
        self._raw = raw

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return await self._inner.receive(max_bytes)
        except (anyio.EndOfStream, anyio.BrokenResourceError) as error:
            if isinstance(error.__cause__, ConnectionError):  # under TLS. It must not pass for the end of a body
                raise error.__cause__ from None
            return b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            await self._inner.send(buffer)

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        options: dict[str, Any] = {"hostname": server_hostname, "ssl_context": ssl_context, "server_side": False}
        try:
            async with asyncio.timeout(timeout):
                return _Stream(await TLSStream.wrap(self._inner, standard_compatible=False, **options), self._raw)
        except BaseException as error:
            await self.aclose()
            if isinstance(error, anyio.EndOfStream | anyio.BrokenResourceError):
                raise httpcore2.ConnectError("the server hung up during the TLS handshake") from None
            raise

    def get_extra_info(self, info: str) -> bool | None:
        if info != "is_readable":  # which an idle connection is once its server has closed it
            return None
        with suppress(OSError):
            if tls := self._inner.extra(TLSAttribute.ssl_object, None):
                with suppress(ssl.SSLWantReadError):
                    return tls.read(1) is not None  # TLS's goodbye came along with the reply
            try:
                self._raw.recv(1, socket.MSG_PEEK)
            except BlockingIOError:
                return False
        return True

    async def aclose(self) -> None:
        await self._inner.aclose()
