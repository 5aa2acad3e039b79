"""A for_each task's table, as it is stored and as it is read.

The hash `items` has the task's layout under `TASK/layout`, each item under `TASK/POSITION`, and the positions of each
call's items under `TASK/call/NUMBER`. The hash `rows` has each answer under its fingerprint: the layout's `salt`, which
stands for all that shapes every answer, and then the item's `key`, which stands for its content. So an answer is found
again wherever its item has moved, and never once either has changed.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Literal, TypeVar

from pydantic import Field

from fleet.frozen import Frozen
from fleet.plans.for_each import answer_fields
from fleet.plans.schema import RESERVED_PREFIX, Task
from fleet.store.basis import Basis
from fleet.store.keys import Keys
from fleet.threads.once import per_instance

CALL_STEP = f"{RESERVED_PREFIX}item:"
# Before a task's id, it names the copy of that task's table in the run that this one follows.
_EARLIER = f"{RESERVED_PREFIX}earlier:"
KEY_CHARS = 20
PAGE = 1000
NOT_DONE = "Not done yet."

T = TypeVar("T")


def task_of_step(step_id: str) -> str:
    """A call's id is `fleet:item:TASK/POSITION`. Any other step's is its task's."""
    return step_id.removeprefix(CALL_STEP).rpartition("/")[0] if step_id.startswith(CALL_STEP) else step_id


def in_pieces(things: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(things)
    while piece := list(islice(rest, size)):
        yield piece


def compact(value: object) -> str:
    return _ENCODER.encode(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


@dataclass(slots=True)
class Item:
    id: str
    # A row's cells, or any JSON value.
    value: Any = None
    # The text of a part of a document, or the digest of a file.
    content: str = ""
    key: str = ""

    def dump(self) -> str:
        return self.key + compact([self.id, self.value, self.content])

    @classmethod
    def load(cls, stored: str) -> "Item":
        item_id, value, content = json.loads(stored[KEY_CHARS:])
        return cls(item_id, value, content, stored[:KEY_CHARS])

    @property
    def cells(self) -> dict[str, Any]:
        return self.value if isinstance(self.value, dict) else {} if self.value is None else {"value": self.value}


class Source(Frozen):
    """Where the items come from. A table over another table has the first one's kind and name."""

    kind: Literal["rows", "files", "parts", "list"]
    # A file or a pattern.
    name: str = ""
    columns: list[str] = Field(default_factory=list)
    # The columns that an earlier task filled, in which no quotation counts.
    derived: list[str] = Field(default_factory=list)
    # What of the source is in no item.
    notes: list[str] = Field(default_factory=list)
    unread: list[dict[str, str]] = Field(default_factory=list)

    @property
    def numbered(self) -> list[str]:
        """An earlier task's places, where these only give the row's number."""
        names = (name for name in self.derived if name.endswith("_place") and self.kind in ("rows", "list"))
        return [name for name in names if f"{name.removesuffix('_place')}_quote" in self.derived]

    def place(self, item: Item) -> str:
        if self.kind == "rows":
            return f"{self.name}, row {item.id}"
        return {"files": item.id, "parts": f"{self.name}, {item.id}", "list": f"item {item.id}"}[self.kind]


class Layout(Frozen):
    """What all the calls of a task share. The task is without its items, and does not depend on their source."""

    task: Task
    source: Source
    total: int
    salt: str
    memory: str = ""
    basis: Basis | None = None
    # In a sample, how many items the source has.
    sample_of: int | None = None
    # How many answers are an earlier run's, what they rest on that cannot be checked, and why the other items run.
    reused: int = 0
    unchecked: list[str] = Field(default_factory=list)
    ran_because: str = ""

    @cached_property
    def answer_columns(self) -> list[str]:
        suffixes = ("", "_quote", "_place") if self.task.quotes else ("",)
        return [f"{name}{suffix}" for name in answer_fields(self.task) for suffix in suffixes]

    @cached_property
    def source_columns(self) -> dict[str, str]:
        """From each name in the source to its name in the table."""
        own = {"item", "error", *self.answer_columns}
        taken, names = own | set(self.source.columns), {}
        for column in self.source.columns:
            name = column
            while column in own and name in taken:
                name = f"source_{name}"
            taken.add(name)
            names[column] = name
        return names

    @property
    def columns(self) -> list[str]:
        return ["item", *self.source_columns.values(), *self.answer_columns, "error"]

    def row(self, item: Item, answer: "ItemAnswer") -> dict[str, Any]:
        cells, values = item.cells, answer.values
        row = {"item": item.id, **{name: cells.get(column) for column, name in self.source_columns.items()}}
        for column in self.answer_columns:
            row[column] = values.get(column)
        for name, (quote, place) in answer.quotes.items():
            row[f"{name}_quote"], row[f"{name}_place"] = quote, place or self.source.place(item)
        row["error"] = answer.error
        return row


@dataclass(slots=True)
class ItemAnswer:
    values: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    # By field: the quotation, and its place unless that is the item's own.
    quotes: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    # What the item's agent read with its tools, and what could not be read.
    sources: list[str] = field(default_factory=list)
    unread: list[dict[str, str]] = field(default_factory=list)

    # As in a task's `Basis`. Only the first answer of a call says what the call took.
    stamp: str = ""
    read: dict[str, str] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)
    spent: list[float] = field(default_factory=list)

    def dump(self) -> str:
        return compact({name: value for name in self.__slots__ if (value := getattr(self, name))})


def _parse(texts: Iterable[bytes]) -> Any:
    """A page at once, which is several times faster than a row at a time."""
    return json.loads(b"[%s]" % b",".join(texts))


class StoredTable:
    """Reading a slice costs what the slice does."""

    def __init__(self, redis: Any, keys: Keys, run_id: str, task_id: str) -> None:
        self._redis = redis
        self._keys = keys
        self._items, self._rows = keys.run(run_id, "items"), keys.run(run_id, "rows")
        self._run_id, self._task_id = run_id, task_id

    @per_instance
    def layout(self) -> Layout:
        return Layout.model_validate_json(self._redis.hget(self._items, f"{self._task_id}/layout"))

    @property
    def earlier(self) -> "StoredTable":
        return StoredTable(self._redis, self._keys, self._run_id, _EARLIER + self._task_id)

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[dict[str, Any]]:
        row = self.layout.row
        return (row(item, answer) for item, answer in self.pairs(start, stop))

    def pairs(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[Item, ItemAnswer]]:
        for _, stored in self._pages(start, stop):
            parsed = zip(_parse(each[KEY_CHARS:] for each in stored), stored, strict=True)
            items = [Item(name, value, content, each[:KEY_CHARS].decode()) for (name, value, content), each in parsed]
            answers = self.answers([self.layout.salt + item.key for item in items])
            yield from zip(items, (answer or ItemAnswer(error=NOT_DONE) for answer in answers), strict=True)

    def answers(self, fingerprints: list[str]) -> list[ItemAnswer | None]:
        stored = (each for page in in_pieces(fingerprints, PAGE) for each in self._redis.hmget(self._rows, page))
        return [
            None if fields is None else ItemAnswer(**fields) for fields in _parse(each or b"null" for each in stored)
        ]

    def has_answers(self) -> bool:
        """Whether any of the run's tables has."""
        return bool(self._redis.hlen(self._rows))

    def copy_to(self, redis: Any, run_id: str, *, as_earlier: bool = False) -> None:
        """So that either run can be deleted alone."""
        items, rows = self._keys.run(run_id, "items"), self._keys.run(run_id, "rows")
        prefix = _EARLIER if as_earlier else ""
        redis.hset(items, f"{prefix}{self._task_id}/layout", self.layout.model_dump_json())
        for fields, stored in self._pages(0, None):
            redis.hset(items, mapping={prefix + name: item for name, item in zip(fields, stored, strict=True)})
            fingerprints = [self.layout.salt + each[:KEY_CHARS].decode() for each in stored]
            answers = zip(fingerprints, self._redis.hmget(self._rows, fingerprints), strict=True)
            if found := {fingerprint: answer for fingerprint, answer in answers if answer}:
                redis.hset(rows, mapping=found)

    def _pages(self, start: int, stop: int | None) -> Iterator[tuple[list[str], list[bytes]]]:
        positions = range(1, self.layout.total + 1)[start:stop]
        for first in range(0, len(positions), PAGE):
            fields = [f"{self._task_id}/{position}" for position in positions[first : first + PAGE]]
            yield fields, self._redis.hmget(self._items, fields)
