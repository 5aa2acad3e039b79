"""Which runs are archived. Redis keeps a short entry for each, and the files are enough to write them all again."""

import json
import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

from fleet.archive.copy import ArchivedRun
from fleet.archive.files import ArchiveFiles
from fleet.errors import ArchiveError, NewerFormat
from fleet.results import RunSummary
from fleet.store.keys import Keys
from fleet.store.run_store import RunStore

log = logging.getLogger(__name__)

_PAGE = 1000
_MOST_OPEN = 64
# Milliseconds since 1970, in the next century.
_FAR_OFF = 2**42


class Catalog:
    def __init__(self, redis: Any, keys: Keys, files: ArchiveFiles, store: RunStore) -> None:
        self._redis, self._keys, self._files, self._store = redis, keys, files, store
        # It is set while the entries are known to be complete, and is lost with them.
        self._complete = keys.shared("archive", "complete")
        self._open = lru_cache(_MOST_OPEN)(partial(ArchivedRun, files))

    def entry(self, run_id: str) -> dict[str, Any] | None:
        stored = self._redis.hget(self._keys.archived, run_id)
        return dict(json.loads(stored)) if stored else None

    def find(self, run_id: str, entry: bytes | None) -> ArchivedRun | None:
        """The copy of a run that has no record in Redis."""
        if entry:
            return self._open(run_id, json.loads(entry)["file"])
        try:
            return self._rediscover(run_id)
        except ArchiveError as error:
            if isinstance(error.__cause__, OSError) and not self.may_hold(run_id):
                return None
            raise

    def may_hold(self, run_id: str) -> bool:
        """Without asking the file store, so that its outage stops no new run."""
        with self._redis.pipeline() as pipe:
            is_listed, is_complete = pipe.hexists(self._keys.archived, run_id).exists(self._complete).execute()
        return bool(is_listed or not is_complete)

    def complete(self) -> None:
        """List the archived runs again, if Redis has lost them."""
        if self._redis.exists(self._complete):
            return
        run_ids = self._files.run_ids()
        for start in range(0, len(run_ids), _PAGE):
            page = run_ids[start : start + _PAGE]
            for run_id, entry in zip(page, self._redis.hmget(self._keys.archived, page), strict=True):
                try:
                    _ = entry or self._rediscover(run_id)
                except (ArchiveError, NewerFormat) as error:
                    if isinstance(error.__cause__, OSError):
                        raise
                    log.warning("%s", error)
        # An empty folder may be a disk that is not mounted yet.
        self._redis.set(self._complete, 1, ex=None if run_ids else 60)

    def expired(self) -> list[str]:
        """Those whose `retention_days` are over."""
        now = self._redis.time()[0] * 1000
        due = self._redis.zrangebyscore(self._keys.shared("archive", "expiries"), "-inf", now, start=0, num=_PAGE)
        return [run_id.decode() for run_id in due]

    def stand_in(self, run_id: str) -> RunSummary | None:
        """What a list of runs shows of one whose copy cannot be read."""
        if (entry := self.entry(run_id)) is None:
            return None
        times: dict[str, Any] = {
            name: datetime.fromtimestamp(entry[name] / 1000, UTC) for name in ("created_at", "ended_at")
        }
        goal = "(archived, and out of reach here)"
        return RunSummary(run_id=run_id, status=entry["status"], scope=entry["scope"], goal=goal, **times)

    def _rediscover(self, run_id: str) -> ArchivedRun | None:
        names = self._files.copies(run_id)
        for name in names[:-1]:
            with suppress(ArchiveError):  # its writer was killed
                return self._enter(run_id, name)
        return self._enter(run_id, names[-1]) if names else None

    def _enter(self, run_id: str, name: str) -> ArchivedRun:
        copy = self._open(run_id, name)
        state = json.loads(copy.hget("record", "state") or b"")
        # A new Redis numbers its runs from 1 again. These go before them all, in the order in which they began.
        rank = (state["created_at"] - _FAR_OFF) * 1000 + state["number"] % 1000
        self._store.enter_archived(run_id, state=state, file=name, rank=rank)
        return copy
