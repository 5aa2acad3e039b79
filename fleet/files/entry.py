"""What is recorded about one of a run's files."""

import hashlib
import json
from dataclasses import asdict, dataclass, field

DIGEST_CHARS = 24


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGEST_CHARS]


@dataclass(frozen=True)
class Entry:
    # Empty once the file is deleted.
    digest: str = ""
    size: int = 0
    # The tasks that wrote it, each a descendant of the one before. Empty for an input.
    owners: list[str] = field(default_factory=list)
    # Earlier digests, by which a stale copy is told from a file that a person edited.
    past: list[str] = field(default_factory=list)
    # Its object in `[files] store`. Empty when the bytes are in Redis.
    object: str = ""

    def dump(self) -> bytes:
        return json.dumps(asdict(self), separators=(",", ":")).encode()

    @classmethod
    def load(cls, stored: bytes | None) -> "Entry":
        return cls(**json.loads(stored)) if stored else cls()
