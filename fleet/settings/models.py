"""`[endpoints.NAME]` and `[prices.MODEL]`."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator

from fleet.settings.section import Section

_FLEETS_OWN = {"model", "messages", "tools", "stream", "max_tokens", "max_completion_tokens", "n"}


class Endpoint(Section):
    base_url: str
    api_key_env: str | None = None
    # The header that carries the key, where that is not `Authorization: Bearer`.
    api_key_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] | None = None
    model: str | None = None
    requests_per_second: NonNegativeFloat = 5
    tokens_per_minute: NonNegativeInt = 0
    # Seconds of unbroken 429s after which a call fails.
    give_up_after: NonNegativeFloat = 600
    # None: as the top-level `stream`.
    stream: bool | None = None
    extra_body: dict[str, Any] = Field(default_factory=dict)

    @field_validator("base_url")
    @classmethod
    def _check_base_url(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it as https://host/v1")
        return url.strip()

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name is not None and not name.isidentifier():
            raise ValueError("give the name of the variable that holds the key, not the key")
        return name

    @field_validator("extra_body")
    @classmethod
    def _check_extra_body(cls, body: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(_FLEETS_OWN & body.keys()):
            raise ValueError(f"Fleet sets {taken[0]!r} itself")
        return body


class Price(Section):
    """Dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
