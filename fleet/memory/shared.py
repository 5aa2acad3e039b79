"""What the operator added and what runs concluded."""

import builtins
import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

from redis import Redis

from fleet.errors import InputError, SettingsError
from fleet.memory.duplicates import repeats
from fleet.memory.item import Item, id_of, shelf_of
from fleet.memory.keywords import KeywordIndex, index_terms
from fleet.memory.storage import MemoryStorage, space_of
from fleet.models.errors import ModelError
from fleet.models.exchange import Caller
from fleet.settings import Settings
from fleet.store.keys import Keys

if TYPE_CHECKING:
    from fleet.memory.vectors import VectorIndex

MAX_ITEM_CHARS = 2000
MAX_QUERY_CHARS = 2000
MAX_RESULTS = 1000
_EMBEDDING_BATCH = 32
# Errs on the safe side for English, and is about right for Chinese.
_BYTES_PER_TOKEN = 3

Embed = Callable[[list[str], Caller | None], list[list[float]]]
log = logging.getLogger(__name__)


class SharedMemory:
    def __init__(self, settings: Settings, redis: Redis, keys: Keys, embed: Embed | None) -> None:
        self._settings = settings.memory
        self._model = settings.memory.embedding_model or ""
        self._embed = embed
        self._storage = MemoryStorage(redis, keys)
        self._keywords = KeywordIndex(self._storage)
        self._warned = False

    def add(self, text: str, *, scope: str | None = None) -> Item:
        """Store a rule or a piece of knowledge, for one scope or for all. The same text again gives the same item."""
        text = _clean(text)
        if not 0 < len(text) <= MAX_ITEM_CHARS:
            raise InputError(
                f"An item has 1 to {MAX_ITEM_CHARS:,} characters, not {len(text):,}. Add one fact at a time."
            )
        if scope is not None and scope != scope.encode(errors="replace").decode():
            raise InputError("The scope is not valid Unicode text.")
        item = Item(id=id_of(text, scope=scope, from_run=False), text=text, scope=scope, created=datetime.now(UTC))
        item, model = self._storage.put(item, index_terms(text)) or (item, "")
        self._index(item, model, None)
        return item

    def remember(
        self, text: str, *, scope: str, run_id: str, task_id: str, failed: bool, caller: Caller | None
    ) -> Item | None:
        """Store a task's conclusion in place of its last. None for a near duplicate, or when the run is deleted."""
        if not (text := _clean(text)[:MAX_ITEM_CHARS]):
            return None
        origin = {"scope": scope, "run_id": run_id, "task_id": task_id, "failed": failed}
        new = Item(id=id_of(text, scope=scope, from_run=True), text=text, created=datetime.now(UTC), **origin)
        item, model = self._storage.put(new, index_terms(text)) or (None, "")
        if item is None or (item.run_id, item.task_id) != (run_id, task_id):
            return None
        # Stored first and judged after, so that of two that arrive together the later sees the earlier and yields.
        similar = self._keywords.search(text, [shelf_of(scope)], limit=10)
        copies = [old.id for old in similar if old.id != item.id and old.failed == failed and repeats(text, old.text)]
        if copies and self._storage.any_is_older(copies, than=item.id):
            self._storage.remove([item.id])
            return None
        self._index(item, model, caller)
        return item

    def search(
        self, query: str, *, scope: str | None = "", limit: int = 5, run_id: str = "", caller: Caller | None = None
    ) -> list[Item]:
        """The relevant items of a scope and those for every scope, best first, without those of the run `run_id`."""
        if not 0 < limit <= MAX_RESULTS:
            raise InputError(f"The limit is from 1 to {MAX_RESULTS:,}.")
        if not (query := _clean(query[:MAX_QUERY_CHARS])):
            return []
        names = sorted({shelf_of(scope), shelf_of(None)})
        if self._embed is None:
            return self._keywords.search(query, names, limit=limit, without_run=run_id)
        return self._search_vectors(self._embed, query, names, limit, run_id, caller)

    def recall(self, query: str, *, scope: str, run_id: str, caller: Caller | None) -> str:
        """One line for each relevant item that fits the token budget. Never the run's own, so siblings stay apart."""
        items = self.search(query, scope=scope, limit=self._settings.recall_items, run_id=run_id, caller=caller)
        lines, budget = [_line(item) for item in items], self._settings.recall_tokens * _BYTES_PER_TOKEN
        if not lines or not budget:
            return "\n".join(lines)
        kept = lines[0].encode()
        if len(kept) > budget:
            return kept[: budget - len("…".encode())].decode(errors="ignore") + "…"
        for line in lines[1:]:
            if len(longer := kept + b"\n" + line.encode()) <= budget:
                kept = longer
        return kept.decode()

    def list(self, *, scope: str | None = None, limit: int = 50) -> list[Item]:
        """Newest first: one scope's own items, or all. A limit of zero is none."""
        if limit < 0:
            raise InputError("The limit cannot be negative.")
        return [*self._storage.get(self._storage.ids(None if scope is None else shelf_of(scope), limit=limit))]

    def forget(self, id: str) -> bool:
        """Whether there was such an item."""
        return bool(self._storage.remove([id]))

    def forget_run(self, run_id: str) -> int:
        return self._storage.remove(self._storage.ids_of_run(run_id))

    def delete_scope(self, scope: str) -> int:
        return self._storage.remove(self._storage.ids(shelf_of(scope)))

    def unindexed(self) -> int:
        """How many items lack a vector from the configured model, and so are found only by their words."""
        return self._storage.count_without(self._model) if self._embed else 0

    def reindex(self) -> int:
        """Embed every item anew, and say how many. Searches go on meanwhile. Raises ModelError."""
        if self._embed is None:
            raise SettingsError("Keyword search needs no re-indexing. For vectors, set embedding_model under [memory].")
        ids, done = self._storage.ids(None), 0
        for start in range(0, len(ids), _EMBEDDING_BATCH):
            if items := [*self._storage.get(ids[start : start + _EMBEDDING_BATCH])]:
                self._storage.put_vectors(items, self._embed([item.text for item in items], None), self._model)
                done += len(items)
        return done

    def _index(self, item: Item, indexed_with: str, caller: Caller | None) -> None:
        if self._embed and not (indexed_with and indexed_with == self._model):
            try:
                self._storage.put_vectors([item], self._embed([item.text], caller), self._model)
            except ModelError as error:
                log.warning("Memory item %s has no vector until `fleet memory reindex`: %s", item.id, error)

    def _search_vectors(
        self, embed: Embed, query: str, names: Sequence[str], limit: int, run_id: str, caller: Caller | None
    ) -> builtins.list[Item]:
        index = self._vectors
        if not (shelves := self._storage.survey(names)):
            return []
        try:
            [vector] = embed([query], caller)
        except ModelError as error:
            log.warning("The memory is searched by keywords, since the query could not be embedded: %s", error)
            return self._keywords.search(query, names, limit=limit, without_run=run_id)
        space, floor = space_of(self._model, vector), self._settings.min_similarity
        own = self._storage.ids_of_run(run_id) if run_id else []
        scored = [
            hit
            for shelf in shelves
            if space in shelf.spaces
            for hit in index.search(vector, shelf, space, floor=floor, limit=limit, without=own)
        ]
        nearest = [item for _, item in sorted(scored, key=lambda hit: -hit[0]) if item.run_id != run_id]
        if behind := [shelf for shelf in shelves if shelf.spaces.get(space, 0) < shelf.items]:
            self._warn_of({other for shelf in behind for other in shelf.spaces} - {space})
            worded = self._keywords.search(query, [shelf.name for shelf in behind], limit=limit, without_run=run_id)
            rest = [item for item in worded if not index.has(shelf_of(item.scope), space, item.id)]
            # The two kinds of score do not compare, so the lists take turns.
            nearest = [item for item in chain(*zip_longest(nearest, rest)) if item]
        return nearest[:limit]

    def _warn_of(self, other_spaces: set[str]) -> None:
        if other_spaces and not self._warned:
            self._warned = True
            log.warning(
                "The embedding model has changed (from %s). Older items are found only by keywords until "
                "`fleet memory reindex`.",
                ", ".join(sorted(other_spaces)),
            )

    @cached_property
    def _vectors(self) -> "VectorIndex":
        try:
            from fleet.memory.vectors import VectorIndex
        except ImportError:
            raise SettingsError("[memory] embedding_model needs the `memory` extra of celery-fleet.") from None
        return VectorIndex(self._storage)


def _clean(text: str) -> str:
    return text.encode(errors="replace").decode().strip()


def _line(item: Item) -> str:
    """On one line, so that an item cannot pose as a second one from the operator."""
    origin = f"run {item.run_id}, task {item.task_id}{', failed' * item.failed}" if item.run_id else "operator"
    return " ".join(f"- [{item.created:%Y-%m-%d}, {origin}] {item.text}".split())
