"""OpenAI's and Anthropic's Batch APIs, through their SDKs."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, takewhile
from typing import Any

from fleet.frozen import Frozen
from fleet.models.apis.neutral import Api
from fleet.models.batches.lines import Pool
from fleet.models.replies.response import Response, as_object

log = logging.getLogger(__name__)

# Well within both providers' limits (50,000 lines and 200 MB; 100,000 and 256 MB), since a worker holds a whole batch.
MOST_LINES = 10_000
MOST_BYTES = 50_000_000
# How far the provider's clock may be behind ours.
_SKEW_SECONDS = 600


class Batch(Frozen):
    """What the run's record keeps of one batch, from before it is made until its files are deleted."""

    name: str
    pool: Pool
    lines: list[str]
    formed_at: float
    tries: int = 0
    # When it was last asked for, which is recorded first, so that a death cannot hide that it exists.
    asked_at: float | None = None
    # Since when the provider has not taken it, and why not.
    failing_since: float | None = None
    cause: str = ""
    id: str | None = None
    is_cancelled: bool = False
    is_collected: bool = False
    failed_deletions: int = 0


class Undecided(Exception):
    """A batch that may be this one has not ended, and nothing else tells them apart."""


class Batches(ABC):
    """Each method raises the SDK's errors, and is safe to repeat, except `create`."""

    def __init__(self, client: Any, sdk: Any, api: Api) -> None:
        self.sdk = sdk
        self._client = client
        self._api = api
        # The SDK imports this on first use, which must not come between recording a batch and asking for it.
        self._batches = self._resource()

    @abstractmethod
    def _resource(self) -> Any:
        """The client's batches."""

    def is_offered(self) -> bool | None:
        """False only if the endpoint shows that it has no such API, and None if it cannot be reached."""
        try:
            return isinstance(getattr(self._batches.list(limit=1), "data", None), list)
        except self.sdk.APIConnectionError:
            return None
        except self.sdk.APIError as error:
            return getattr(error, "status_code", 0) not in (400, 404, 405, 501)
        except (AttributeError, TypeError, ValueError):  # a web page
            return False

    def cancel(self, batch_id: str) -> None:
        with suppress(self.sdk.BadRequestError, self.sdk.ConflictError, self.sdk.NotFoundError):  # it has just ended
            self._batches.cancel(batch_id)

    @abstractmethod
    def prepare(self, batch: Batch, bodies: Iterable[bytes]) -> dict[str, Any]:
        """The arguments of `create`."""

    @abstractmethod
    def discard(self, prepared: dict[str, Any]) -> None:
        """In place of `create`. It raises nothing, since the step may be ending for a reason of its own."""

    def create(self, prepared: dict[str, Any]) -> str:
        return str(self._batches.create(**prepared).id)

    @abstractmethod
    def find(self, batch: Batch) -> str | None:
        """The id of a batch that was asked for, with the answer lost. Raises `Undecided`."""

    @abstractmethod
    def answers(self, batch_id: str) -> Iterator[tuple[str | None, Response]] | None:
        """By line, or under None for all the rest. None while the batch is under way."""

    @abstractmethod
    def delete(self, batch: Batch) -> None:
        """What it left at the provider."""

    def _answer(self, status: int, body: Any) -> Response:
        return Response(status, {}, self._api.read(body) if status < 300 and isinstance(body, dict) else body)


class OpenAIBatches(Batches):
    def _resource(self) -> Any:
        return self._client.batches

    def prepare(self, batch: Batch, bodies: Iterable[bytes]) -> dict[str, Any]:
        url = f"/v1/{self._api.path}"
        rows = (
            b'{"custom_id":"%s","method":"POST","url":"%s","body":%s}\n' % (line_id.encode(), url.encode(), body)
            for line_id, body in zip(batch.lines, bodies, strict=True)
        )
        upload = self._client.files.create(file=(_file_name(batch), b"".join(rows)), purpose="batch")
        return {
            "input_file_id": upload.id,
            "endpoint": url,
            "completion_window": "24h",
            "metadata": {"fleet": batch.name},
        }

    def discard(self, prepared: dict[str, Any]) -> None:
        if file_id := prepared.get("input_file_id"):
            try:
                self._client.files.delete(file_id)
            except self.sdk.NotFoundError:
                pass
            except self.sdk.APIError:
                log.warning("The unused upload %s could not be deleted, and may stay at the provider.", file_id)

    def find(self, batch: Batch) -> str | None:
        recent = _since(batch, self._batches.list(limit=100), lambda each: each.created_at)
        return next((each.id for each in recent if (each.metadata or {}).get("fleet") == batch.name), None)

    def answers(self, batch_id: str) -> Iterator[tuple[str | None, Response]] | None:
        state = self._batches.retrieve(batch_id)
        return self._read(state) if state.status in ("completed", "failed", "expired", "cancelled") else None

    def _read(self, state: Any) -> Iterator[tuple[str | None, Response]]:
        for file_id in filter(None, (state.output_file_id, state.error_file_id)):
            with self._client.files.with_streaming_response.content(file_id) as download:
                for row in _rows(download.iter_bytes()):
                    response = as_object(row.get("response"))
                    # With no response, it expired or was cancelled.
                    body = response.get("body") or {"error": row.get("error")}
                    yield row.get("custom_id"), self._answer(response.get("status_code") or 408, body)
        if state.status == "failed":
            [error, *_] = (state.errors and state.errors.data) or [None]
            fields = {"code": getattr(error, "code", None), "message": getattr(error, "message", "the batch failed")}
            is_passing = fields["code"] in (None, "token_limit_exceeded", "server_error")
            yield None, Response(429 if is_passing else 400, {}, {"error": fields})

    def delete(self, batch: Batch) -> None:
        files = set()
        with suppress(self.sdk.NotFoundError):
            if state := batch.id and self._batches.retrieve(batch.id):
                files = {state.input_file_id, state.output_file_id, state.error_file_id}
        if batch.tries > bool(batch.id):  # an upload that no batch used is found by its name
            uploads = _since(batch, self._client.files.list(purpose="batch"), lambda each: each.created_at)
            files |= {each.id for each in uploads if each.filename == _file_name(batch)}
        for file_id in filter(None, files):
            with suppress(self.sdk.NotFoundError):
                self._client.files.delete(file_id)


class AnthropicBatches(Batches):
    def _resource(self) -> Any:
        return self._client.messages.batches

    def prepare(self, batch: Batch, bodies: Iterable[bytes]) -> dict[str, Any]:
        pairs = zip(batch.lines, bodies, strict=True)
        return {"requests": [{"custom_id": line_id, "params": json.loads(body)} for line_id, body in pairs]}

    def discard(self, prepared: dict[str, Any]) -> None:
        """Nothing was uploaded."""

    def find(self, batch: Batch) -> str | None:
        """A batch has no label here. Only its results say whose it is."""
        is_undecided = False
        for each in _since(batch, self._batches.list(limit=100), lambda each: each.created_at.timestamp()):
            if sum(each.request_counts.to_dict().values()) == len(batch.lines):
                answers = self.answers(each.id)
                if answers is None:
                    is_undecided = True
                elif next(answers, (None,))[0] in batch.lines:
                    return str(each.id)
        if is_undecided:
            raise Undecided
        return None

    def answers(self, batch_id: str) -> Iterator[tuple[str | None, Response]] | None:
        return self._read(batch_id) if self._batches.retrieve(batch_id).processing_status == "ended" else None

    def _read(self, batch_id: str) -> Iterator[tuple[str | None, Response]]:
        for row in (each.to_dict(warnings=False) for each in self._batches.results(batch_id)):
            result = as_object(row.get("result"))
            error = as_object(result.get("error")) or {"error": f"the line was not run: {result.get('type')}"}
            status = _STATUSES.get(str(as_object(error.get("error")).get("type")), 500)
            yield (
                row.get("custom_id"),
                self._answer(200, result["message"]) if "message" in result else Response(status, {}, error),
            )

    def delete(self, batch: Batch) -> None:
        with suppress(self.sdk.NotFoundError):
            if batch.id:
                self._batches.delete(batch.id)


_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


def _file_name(batch: Batch) -> str:
    return f"fleet-{batch.name}.jsonl"


def _since(batch: Batch, newest_first: Iterable[Any], created: Any) -> Iterator[Any]:
    return takewhile(lambda each: created(each) > batch.formed_at - _SKEW_SECONDS, newest_first)


def _rows(chunks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Split as bytes: the SDK's lines also end at U+2028, which a reply may hold. A broken row counts as missing."""
    held = b""
    for chunk in chain(chunks, [b"\n"]):
        *rows, held = (held + chunk).split(b"\n")
        for row in rows:
            with suppress(ValueError, RecursionError):
                yield as_object(json.loads(row, strict=False))
