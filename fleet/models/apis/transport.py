"""One HTTP exchange through a vendor's async SDK, without its retries, parameter checks or response models."""

import asyncio
import importlib
import inspect
import json
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import httpx2

from fleet.models.apis.neutral import Api
from fleet.models.apis.wire import FAULTS, Flight, TooLong, Wire, current_flight
from fleet.models.endpoints import Provider, Redactor
from fleet.models.errors import BadReply, NoConnection, Refused, TimedOut, TryLater
from fleet.models.replies.response import Response
from fleet.text.names import load_object
from fleet.threads import loops
from fleet.threads.interrupts import checkpoint, interruptible
from fleet.threads.pool import interruptibly

MAX_REPLY_BYTES = 8 * 2**20
# How long to wait for a finished stream to close, which lets its connection be used again.
CLOSING_SECONDS = 0.2


class _Client:
    """An SDK's client for one endpoint. It sends no header from the environment that is another endpoint's."""

    def __init__(self, name: str, provider: Provider, *, for_batches: bool = False) -> None:
        self.sdk: Any = importlib.import_module(name)
        self.http: Any = sys.modules[self.sdk.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]]
        self.url = httpx2.URL(provider.options.base_url)
        is_anthropics = name == "anthropic" or self.url.host == "api.anthropic.com"
        if is_anthropics and not self.url.path.rstrip("/").endswith("/v1"):  # as Anthropic's own tools take it
            self.url = self.url.copy_with(path=f"{self.url.path.rstrip('/')}/v1")
        try:
            self.wire = wire = None if for_batches else Wire(self.url, self.http)
        except (ValueError, httpx2.InvalidURL):
            raise Refused("the environment's proxy must be an http://, https:// or socks5:// URL") from None
        # No redirects are followed: they could carry the key to another host.
        http = (self.http.AsyncClient if wire else self.http.Client)(
            transport=wire, headers={"Accept-Encoding": "identity"}
        )
        # Anthropic's own methods add the version to the address.
        base = str(self.url).partition("?")[0].rstrip("/").removesuffix("/v1" if name == "anthropic" else "")
        # Those methods would put their path after a query. Fleet's own requests name their whole address.
        query = dict(self.url.params) if for_batches else None
        vendors = getattr(self.sdk, ("Async" if wire else "") + ("Anthropic" if name == "anthropic" else "OpenAI"))
        # OpenAI's would refuse its own methods an endpoint that has no key, or takes it in another header.
        fixed = type(vendors.__name__, (vendors,), {"default_headers": {}, "_validate_headers": lambda *_: None})
        self.client = fixed(api_key="none", base_url=base, default_query=query, max_retries=0, http_client=http)
        # The SDK's other variables (organization, project, custom headers) belong with its own key's variable alone.
        is_vendors = provider.key_source == f"{name.upper()}_API_KEY"
        self.client.default_headers = {
            header: value
            for header, value in vendors.default_headers.fget(self.client).items()
            if header in ("Accept", "Content-Type", "User-Agent", "anthropic-version")
            or (is_vendors and "Stainless" not in header and header != "Authorization")
        }
        # The async client would look this up in a thread pool, which takes no work once the main thread has ended.
        self.client._platform = "Unknown"
        self.bytes_as = "content" if "content" in inspect.signature(self.client.post).parameters else "body"


class Transport:
    def __init__(self, provider: Provider, redact: Redactor) -> None:
        self._provider = provider
        self._redact = redact
        self._clients: dict[str, _Client] = {}
        self._urls: dict[str, str] = {}
        self._opening = threading.Lock()

    def client(self, sdk: str) -> _Client:
        if sdk not in self._clients:
            with self._opening:
                self._clients[sdk] = self._clients.get(sdk) or _Client(sdk, self._provider)
        return self._clients[sdk]

    @contextmanager
    def sdk_client(self, api: Api) -> Iterator[tuple[Any, Any]]:
        """An ordinary client of the SDK, with the endpoint's key and headers, and the SDK itself."""
        vendor = _Client(api.sdk, self._provider, for_batches=True)
        vendor.client.default_headers |= {**self._key_headers(api, vendor.sdk.Omit()), **self._provider.headers}
        with vendor.client:
            yield vendor.client, vendor.sdk

    def post(
        self,
        api: Api,
        content: bytes,
        headers: Mapping[str, str],
        *,
        seconds: float,
        on_sending: Callable[[], None] = lambda: None,
        on_sent: Callable[[], None] = lambda: None,
        on_text: Callable[[str], None] | None = None,
    ) -> Response:
        """Any status is an answer. Raises `ModelError` when no whole answer came."""
        vendor = self.client(api.sdk)
        sent = {**self._key_headers(api, vendor.sdk.Omit()), **self._provider.headers, **headers}
        # These callbacks may wait for Redis, so this thread makes them, while the loop goes on reading the reply.
        calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        flight = Flight(on_sending, partial(calls.put, on_sent))
        if on_text:
            flight.on_text = lambda text: calls.put(partial(on_text, text))
        checkpoint()
        future = loops.start(self._in_time(vendor, api, content, sent, flight, seconds), "models")
        future.add_done_callback(lambda _: calls.put(None))
        try:
            while True:
                with interruptible(partial(calls.put, None)):
                    call = calls.get()
                if call is None:
                    return future.result()
                call()
        finally:
            flight.is_abandoned = True
            future.cancel()

    def _key_headers(self, api: Api, omit: object) -> dict[str, Any]:
        options = self._provider.options
        key = self._fresh_key(options.api_key_function) if options.api_key_function else self._provider.key
        if not key or options.api_key_header:
            return {"Authorization": omit, **({options.api_key_header: key} if key and options.api_key_header else {})}
        # Anthropic takes either, and some servers that imitate it only the second.
        is_api_key = api.sdk == "anthropic" and not options.api_key_function
        return {"Authorization": f"Bearer {key}", **({"X-Api-Key": key} if is_api_key else {})}

    def _fresh_key(self, function: str | Callable[[], str]) -> str:
        try:
            key = interruptibly(load_object(function) if isinstance(function, str) else function)
        except Exception as error:
            raise TryLater(f"its api_key_function failed: {type(error).__name__}: {error}") from None
        if not (isinstance(key, str) and key.strip() and key.isascii() and key.strip().isprintable()):
            raise Refused("its api_key_function must return the key, as one line of text")
        self._redact.add(self._provider.name, key.strip())
        return key.strip()

    async def _in_time(
        self, vendor: _Client, api: Api, content: bytes, headers: Mapping[str, Any], flight: Flight, seconds: float
    ) -> Response:
        """One deadline for the whole exchange. The SDK's own timeout starts again at each byte."""
        current_flight.set(flight)
        try:
            async with asyncio.timeout(seconds or None) as deadline:
                return await self._exchange(vendor, api, content, headers, deadline)
        except TooLong:
            raise BadReply("the reply is too long to be read") from None
        except (*FAULTS, vendor.http.HTTPError) as error:
            if isinstance(error, TimeoutError) and not flight.is_connected:
                raise NoConnection("the connection timed out") from None
            if deadline.expired():
                text = f"timed out: no whole reply came within {seconds:g} s (limits.model_timeout)"
                raise TimedOut(text, was_under_way=flight.is_under_way) from None
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Refused(f"its certificate is not trusted: {error}. Name its issuer in SSL_CERT_FILE") from None
            remedy = "" if flight.is_connected else ". Check its base URL, and that it is up"
            raise NoConnection(f"the connection failed: {str(error) or type(error).__name__}{remedy}") from None

    async def _exchange(
        self, vendor: _Client, api: Api, content: bytes, headers: Mapping[str, Any], deadline: asyncio.Timeout
    ) -> Response:
        if api.path not in self._urls:
            self._urls[api.path] = str(vendor.url.copy_with(path=f"{vendor.url.path.rstrip('/')}/{api.path}"))
        request = {vendor.bytes_as: content, "options": {"headers": headers}, "cast_to": vendor.http.Response}
        try:
            response = await vendor.client.post(self._urls[api.path], stream=True, **request)
        except vendor.sdk.APIStatusError as error:
            return Response(error.status_code, error.response.headers, _decode(error.response.content))
        except vendor.sdk.APIConnectionError as error:
            raise error.__cause__ or ConnectionError() from None
        try:
            body = await _read(response, api, deadline)
            return Response(response.status_code, response.headers, api.read(body) if isinstance(body, dict) else body)
        finally:
            await response.aclose()

    def close(self) -> None:
        while self._clients:
            if wire := self._clients.popitem()[1].wire:
                wire.close()


async def _read(response: httpx2.Response, api: Api, deadline: asyncio.Timeout) -> Any:
    """The body decides how it is read, since servers ignore `stream` both ways and mislabel what they send."""
    chunks, body, flight = response.aiter_bytes(), bytearray(), current_flight.get()
    async for chunk in chunks:
        body += chunk if body else chunk.lstrip()
        if len(body) > MAX_REPLY_BYTES:
            raise TooLong
        if body.startswith((b"data:", b"event:", b"id:", b"retry:", b":")):
            break
    else:
        return _decode(body)
    stream, chunk = api.stream(flight.on_text), bytes(body)
    while chunk:
        stream.feed(chunk)
        flight.is_under_way = stream.events > 1
        if stream.size > MAX_REPLY_BYTES:
            raise TooLong
        chunk = b"" if stream.done else await anext(chunks, b"")
    deadline.reschedule(None)
    with suppress(*FAULTS):
        async with asyncio.timeout(CLOSING_SECONDS):
            async for _ in chunks:
                pass
    return stream.body()


def _decode(body: bytes | bytearray) -> Any:
    text = body.decode("utf-8-sig", "replace")
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return text
