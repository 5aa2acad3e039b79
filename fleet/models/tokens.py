"""Counting tokens without the model's tokenizer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fleet.models.apis.neutral import count_images, without_images
from fleet.models.exchange import Message
from fleet.models.replies.response import MOST_TOKENS, Response, as_object, content_text, count
from fleet.text.encoding import encode

# What a chat template adds, and the sentence that introduces a schema.
TEMPLATE_TOKENS = 64
# Providers charge an image by its pixels, not its bytes. These are for one the size of a page.
IMAGE_BOUND, IMAGE_ESTIMATE = 8000, 1500

# About the least that makes a token: a word, or one Chinese, Japanese or Korean character.
_WORD = re.compile(r"[\u3040-\ud7af]|[^\W\u3040-\ud7af]+")
# A space, then a short word in Latin letters that has a vowel early on.
_PLAIN_WORD = re.compile(rb" (?=[A-Za-z]{0,3}[aeiouyAEIOU])[A-Za-z][a-z]{1,15}(?![A-Za-z0-9])")
_SMALLEST_CONTEXT = 1024


@dataclass(frozen=True)
class Size:
    # No tokenizer makes more than one token of a byte.
    bound: int
    estimate: int
    # A lower bound that ordinary text keeps to, for a budget that is nearly spent. Zero if it was not worked out.
    tight: int = 0


@dataclass(frozen=True)
class Tokens:
    input: int = 0
    output: int = 0
    # Of the input, those read from the provider's cache and those written to it. Of the output, those of reasoning.
    cached: int = 0
    written: int = 0
    reasoning: int = 0


def measure(value: Any) -> Size:
    data = encode(value)
    plain = len(data) if data.isascii() else len(data.decode("ascii", "ignore"))
    return Size(bound=len(data) + TEMPLATE_TOKENS, estimate=plain // 4 + (len(data) - plain) // 3 + 1)


def measure_request(messages: Sequence[Message], definitions: Any) -> Size:
    images = count_images(messages)
    text = measure([[without_images(message, "") for message in messages] if images else messages, definitions])
    return Size(bound=text.bound + images * IMAGE_BOUND, estimate=text.estimate + images * IMAGE_ESTIMATE)


def tight_bound(messages: Sequence[Message], definitions: Any, makers: Sequence[str]) -> int:
    """What the model has reported for an earlier turn's input is known. Of the rest, a plain word is half its bytes."""
    known, start = 0, 0
    for index, message in enumerate(messages):
        sealed = as_object(message.get("sealed"))
        if sealed.get("by") in makers and sealed.get("read"):
            known, start = sealed["read"], index
    rest = messages[start:]
    text = encode([[without_images(message, "") for message in rest], definitions])
    return known + measure_request(rest, definitions).bound - sum(len(word) // 2 for word in _PLAIN_WORD.findall(text))


def tokens_used(answer: Response, size: Size, cap: int) -> Tokens:
    """As the endpoint reports them. What it leaves out of a completion is estimated, never taken for zero."""
    usage = as_object(as_object(answer.body).get("usage"))
    given = count(usage, "prompt_tokens") or count(usage, "input_tokens")
    stated = count(usage, "completion_tokens") or count(usage, "output_tokens")
    total = count(usage, "total_tokens")
    if not (given or stated or total or answer.choice or as_object(answer.body).get("data")):
        return Tokens()
    given = given or (total - stated if total > stated > 0 else min(size.estimate, total or size.estimate))
    # Gemini counts reasoning in the total alone.
    made = max(stated, total - given)
    reasoning = count(as_object(usage.get("completion_tokens_details")), "reasoning_tokens") or (
        stated and made - stated
    )
    if not made and answer.choice:
        made = min(measure(answer.choice.get("message")).estimate, cap or MOST_TOKENS)
    details = as_object(usage.get("prompt_tokens_details"))
    cached = min(given, count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"))
    return Tokens(given, made, cached, min(given - cached, count(details, "cache_write_tokens")), min(made, reasoning))


def was_cut(messages: Sequence[Message], size: Size, read: int, *, is_ollama: bool) -> bool:
    """Whether the server dropped part of the prompt, which shows only in how few tokens it says that it has `read`."""
    # A full context is a power of two. That, or a tiny count, is believed only of a server that is known to cut.
    if is_ollama and read > _SMALLEST_CONTEXT and abs(read - 2 ** (read + 8).bit_length() // 2) <= 8:
        return size.estimate > 1.1 * read
    if read >= 0.8 * size.estimate or (size.estimate if is_ollama else read) < _SMALLEST_CONTEXT:
        return False
    text = "\n".join(content_text(message.get("content")) for message in messages)
    return read < 0.8 * min(len(_WORD.findall(text)), len(text) // (2 if is_ollama else 4))
