"""One HTTP exchange through the `openai` SDK, without its retries, parameter checks or response models."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import httpcore2
import httpx2
import openai

from fleet.models.answer import Answer
from fleet.models.endpoints import Provider
from fleet.models.errors import BadReply, Refused, TryLater
from fleet.models.streaming import Assembly
from fleet.models.wire import FAULTS, Flight, TooLong, Wire, current_flight

MAX_REPLY_BYTES = 8 * 2**20
# How long to wait for a finished stream to close, which lets its connection be used again.
CLOSING_SECONDS = 0.2


class _Client(openai.OpenAI):
    fixed_headers: dict[str, str | openai.Omit]

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return self.fixed_headers


class Transport:
    def __init__(self, provider: Provider) -> None:
        url = httpx2.URL(provider.options.base_url)
        # No redirects are followed: they could carry the key to another host.
        http = httpx2.Client(transport=Wire(url), headers={"Accept-Encoding": "identity"})
        self._client = _Client(api_key=provider.key or "none", base_url=url, max_retries=0, http_client=http)
        self._url = url
        self._urls: dict[str, str] = {}
        self._client.fixed_headers = {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": self._client.user_agent,
        }
        if provider.key_source == "OPENAI_API_KEY":
            # The SDK's other variables (organization, project, custom headers) belong with this key alone.
            inherited = super(_Client, self._client).default_headers.items()
            self._client.fixed_headers |= {name: value for name, value in inherited if "Stainless" not in name}
        self._headers: dict[str, str | openai.Omit] = {}
        if provider.key is None or provider.options.api_key_header:
            self._headers["Authorization"] = openai.Omit()
        if provider.key and provider.options.api_key_header:
            self._headers[provider.options.api_key_header] = provider.key

    def post(
        self,
        path: str,
        content: bytes,
        headers: Mapping[str, str],
        *,
        seconds: float,
        on_sending: Callable[[], None] = lambda: None,
        on_sent: Callable[[], None] = lambda: None,
        on_text: Callable[[str], None] | None = None,
    ) -> Answer:
        """Any status is an answer. Raises `ModelError` when no whole answer came."""
        flight = Flight(time.monotonic() + seconds if seconds else None, on_sending, on_sent)
        token = current_flight.set(flight)
        try:
            return self._exchange(path, content, headers, flight, on_text)
        except httpcore2.ConnectTimeout:
            raise TryLater("the connection timed out") from None
        except httpcore2.TimeoutException:
            raise TryLater(f"timed out: no whole reply came within {seconds:g} s (limits.model_timeout)") from None
        except TooLong:
            raise BadReply("the reply is too long to be read") from None
        except (*FAULTS, httpx2.HTTPError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Refused(f"its certificate is not trusted: {error}. Name its issuer in SSL_CERT_FILE") from None
            remedy = ". Check its base URL, and that it is up" if isinstance(error, httpcore2.ConnectError) else ""
            raise TryLater(f"the connection failed: {str(error) or type(error).__name__}{remedy}") from None
        finally:
            current_flight.reset(token)

    def _exchange(
        self,
        path: str,
        content: bytes,
        headers: Mapping[str, str],
        flight: Flight,
        on_text: Callable[[str], None] | None,
    ) -> Answer:
        if path not in self._urls:
            self._urls[path] = str(self._url.copy_with(path=f"{self._url.path.rstrip('/')}/{path}"))
        options: openai.RequestOptions = {"headers": {**self._headers, **headers}}
        try:
            response: Any = self._client.post(
                self._urls[path], cast_to=httpx2.Response, content=content, options=options, stream=True
            )
        except openai.APIStatusError as error:
            return Answer(error.status_code, error.response.headers, _decode(error.response.content))
        except openai.APIConnectionError as error:
            raise error.__cause__ or httpcore2.NetworkError() from None
        try:
            return Answer(response.status_code, response.headers, _read(response, flight, on_text))
        finally:
            response.close()

    def close(self) -> None:
        self._client.close()


def _read(response: httpx2.Response, flight: Flight, on_text: Callable[[str], None] | None) -> Any:
    """The body decides how it is read, since servers ignore `stream` both ways and mislabel what they send."""
    chunks, body = response.iter_bytes(), bytearray()
    for chunk in chunks:
        body += chunk if body else chunk.lstrip()
        if len(body) > MAX_REPLY_BYTES:
            raise TooLong
        if body.startswith((b"data:", b"event:", b"id:", b"retry:", b":")):
            break
    else:
        return _decode(body)
    assembly = Assembly(partial(flight.off_the_clock, on_text) if on_text else None)
    assembly.feed(bytes(body))
    while not assembly.done and (chunk := next(chunks, b"")):
        assembly.feed(chunk)
        if assembly.size > MAX_REPLY_BYTES:
            raise TooLong
    flight.deadline = time.monotonic() + CLOSING_SECONDS
    with suppress(*FAULTS):
        for _ in chunks:
            pass
    return assembly.completion()


def _decode(body: bytes | bytearray) -> Any:
    text = body.decode("utf-8-sig", "replace")
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return text
