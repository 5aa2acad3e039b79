"""Counting tokens without the model's tokenizer."""

from dataclasses import dataclass
from typing import Any

from fleet.models.answer import Answer, as_object
from fleet.models.parameters import encode

# What a chat template adds, and the sentence that introduces a schema.
TEMPLATE_TOKENS = 64
# No real count is this high, and sums of counts must stay exact in Redis.
MOST_TOKENS = 10**9


@dataclass(frozen=True)
class Size:
    # No tokenizer makes more than one token of a byte.
    bound: int
    estimate: int


@dataclass(frozen=True)
class Tokens:
    input: int = 0
    output: int = 0
    cached: int = 0


def measure(value: Any) -> Size:
    data = encode(value)
    plain = len(data) if data.isascii() else len(data.decode("ascii", "ignore"))
    return Size(bound=len(data) + TEMPLATE_TOKENS, estimate=plain // 4 + (len(data) - plain) // 3 + 1)


def tokens_used(answer: Answer, size: Size, cap: int) -> Tokens:
    """As the endpoint reports them. What it leaves out of a completion is estimated, never taken for zero."""
    usage = as_object(as_object(answer.body).get("usage"))
    given = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
    made = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
    total = _count(usage, "total_tokens")
    if not (given or made or total or answer.choice or as_object(answer.body).get("data")):
        return Tokens()
    given = given or (total - made if total > made > 0 else min(size.estimate, total or size.estimate))
    # Gemini counts reasoning in the total alone.
    made = max(made, total - given)
    if not made and answer.choice:
        made = min(measure(answer.choice.get("message")).estimate, cap or MOST_TOKENS)
    cached = _count(as_object(usage.get("prompt_tokens_details")), "cached_tokens")
    return Tokens(given, made, min(given, cached or _count(usage, "prompt_cache_hit_tokens")))


def _count(usage: dict[str, Any], name: str) -> int:
    try:
        return min(max(int(usage.get(name) or 0), 0), MOST_TOKENS)
    except (TypeError, ValueError, OverflowError):
        return 0
