"""One thing that the shared memory holds, and how it is stored."""

import hashlib
import json
from datetime import datetime

from fleet.errors import NewerFormat
from fleet.frozen import Frozen

FORMAT = 1


class Item(Frozen):
    id: str
    text: str
    # None: every scope. Only the operator's items have that.
    scope: str | None
    created: datetime
    # None for the operator's items.
    run_id: str | None = None
    task_id: str | None = None
    failed: bool = False


def shelf_of(scope: str | None) -> str:
    """The part of a key that stands for a scope, which is free text."""
    return "all" if scope is None else hashlib.sha256(scope.encode(errors="surrogatepass")).hexdigest()[:32]


def id_of(text: str, *, scope: str | None, from_run: bool) -> str:
    """One id always means one text, so a copy is refused by Redis itself. A number keeps the index's sets compact."""
    digest = hashlib.sha256(json.dumps([scope, from_run, text]).encode()).digest()
    return str(int.from_bytes(digest[:7]))


def encode(item: Item, terms: list[str]) -> str:
    """The terms are kept so that the item can leave the index whatever a later release takes for a word."""
    stored = {"format": FORMAT, **item.model_dump(mode="json"), "shelf": shelf_of(item.scope), "terms": terms}
    return json.dumps(stored, ensure_ascii=False, separators=(",", ":"))


def decode(data: bytes) -> tuple[Item, list[str]]:
    stored = json.loads(data)
    if stored["format"] > FORMAT:
        raise NewerFormat("The memory holds items that a later release of Fleet stored. Upgrade Fleet here.")
    return Item.model_validate(stored), stored["terms"]
