"""`[web]` and `[mcp.NAME]`."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from fleet.settings.section import Section

_HOST = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*\.?")
_WITH_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+))(?::(?P<port>\d{1,5}))?")


class Allowed(NamedTuple):
    """One entry of `[web] allow`."""

    place: str | ipaddress.IPv4Network | ipaddress.IPv6Network
    port: int | None

    @classmethod
    def parse(cls, entry: str) -> Self:
        parts = _WITH_PORT.fullmatch(entry.strip())
        place = (parts["bracketed"] or parts["plain"]) if parts else entry.strip()
        port = int(parts["port"]) if parts and parts["port"] else None
        try:
            return cls(ipaddress.ip_network(place, strict=False), port)
        except ValueError:
            if not _HOST.fullmatch(place):
                raise ValueError(
                    "write each entry as 'wiki.corp', '*.corp', '10.0.0.0/8' or 'localhost:8000', not as a URL"
                ) from None
        return cls(place.encode("idna").decode().lower().rstrip("."), port)


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write it as https://host/path")
    return url


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("give the name of an environment variable, not its value")
    return name


Url = Annotated[str, AfterValidator(_check_url)]
Variable = Annotated[str, AfterValidator(_check_variable)]


class Web(Section):
    allow: tuple[str, ...] = ()
    max_bytes: NonNegativeInt = 5_000_000
    timeout: NonNegativeFloat = 20
    search: Literal["searxng", "brave"] | None = None
    search_url: Url | None = Field(default=None, repr=False)
    search_key_env: Variable = "BRAVE_API_KEY"

    @field_validator("allow")
    @classmethod
    def _check_allow(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        for entry in entries:
            Allowed.parse(entry)
        return entries

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.search == "searxng" and not self.search_url:
            raise ValueError("search = 'searxng' needs search_url, the address of your instance")
        if self.search_url and not self.search:
            raise ValueError("search_url needs search = 'searxng' or 'brave'")
        return self


class McpServer(Section):
    command: str | None = None
    args: tuple[str, ...] = Field(default=(), repr=False)
    cwd: Path | None = None
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    pass_env: tuple[Variable, ...] = ()

    url: Url | None = Field(default=None, repr=False)
    token_env: Variable | None = None
    header_env: dict[str, Variable] = Field(default_factory=dict)

    # None: `limits.service_timeout`.
    timeout: NonNegativeFloat | None = None
    start_timeout: NonNegativeFloat = 60

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command (stdio) or url (streamable HTTP)")
        for key in ("args", "cwd", "env", "pass_env") if self.url else ("token_env", "header_env"):
            if getattr(self, key):
                raise ValueError(f"{key} applies only to a server with a {'command' if self.url else 'url'}")
        return self
