"""JSON as it is sent, to endpoints and to Redis."""

import hashlib
import json
from typing import Any

from pydantic_core import to_json


def encode(value: Any) -> bytes:
    """Each turn encodes its whole conversation, and pydantic does that several times faster than `json`."""
    try:
        return to_json(value, fallback=str)
    except ValueError:  # half a surrogate pair, or deep nesting
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str).encode("utf-8", "replace")


def digest(*names: str) -> str:
    return hashlib.blake2b(encode(names), digest_size=8).hexdigest()
