"""Which endpoint and model a role uses, and with which key."""

import json
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar
from urllib.parse import quote, unquote, urlsplit

from pydantic import ValidationError

from fleet.errors import SettingsError
from fleet.frozen import describe_errors
from fleet.models.apis import has_anthropic_sdk
from fleet.models.prices import find_tariff
from fleet.settings import Role, Settings
from fleet.settings.models import Endpoint
from fleet.text.encoding import digest
from fleet.text.names import unknown_name

DEFAULT = "default"
OPENAI_URL = "https://api.openai.com/v1"

# What people give a local server for a key is no secret, and removing it would damage ordinary text.
_SHORTEST_KEY = 6
_PLACEHOLDERS = {"ollama", "unused", "anything", "not-needed", "lm-studio", "placeholder", "scripted"}


@dataclass(frozen=True)
class Provider:
    """An endpoint that is ready to be called."""

    name: str
    options: Endpoint = field(repr=False)
    key: str | None = field(repr=False)
    # The variable that the key came from.
    key_source: str | None
    headers: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def address(self) -> str:
        """The URL without the parts that may hold a secret."""
        parts = urlsplit(self.options.base_url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@dataclass(frozen=True)
class Target:
    provider: Provider
    model: str

    @cached_property
    def key(self) -> str:
        """Under which all workers keep what they learn about it."""
        return digest(self.provider.options.base_url, self.model)

    def __str__(self) -> str:
        """Without the address, since an error goes out in the run's report."""
        return f"model {self.model!r} at endpoint {self.provider.name!r}"


def endpoint_options(settings: Settings) -> dict[str, Endpoint]:
    """Every endpoint by name. A table named `default` takes the place of the `OPENAI_*` variables."""
    table = settings.endpoints.get(DEFAULT)
    stated = table.model_dump(exclude_unset=True) if table else {"base_url": settings.base_url or OPENAI_URL}
    quotas = settings.limits.model_dump(include={"requests_per_second", "tokens_per_minute"})
    try:
        default = Endpoint.model_validate(quotas | stated | {"model": settings.model or stated.get("model")})
    except ValidationError as error:
        raise SettingsError(f"Wrong settings: {describe_errors(error)}. Check OPENAI_BASE_URL.") from None
    return {**settings.endpoints, DEFAULT: default}


def find_provider(settings: Settings, name: str | None) -> Provider:
    name = name or DEFAULT
    known = endpoint_options(settings)
    if name not in known:
        raise SettingsError(f"Wrong settings: {unknown_name('endpoint', name, known)}.")
    if name in settings.endpoints:
        source = known[name].api_key_env
        key = os.environ.get(source, "").strip() if source else None
        remedy = f"Set it to the key of endpoint {name!r}, or remove that endpoint's api_key_env if it needs none."
    else:
        source = "OPENAI_API_KEY"
        key = settings.api_key.get_secret_value().strip() if settings.api_key else ""
        remedy = "Set it to your endpoint's key. For a local server that needs none, set it to any value."
    headers = {
        header: _checked(os.environ.get(variable, "").strip(), variable, f"Endpoint {name!r} sends it as {header}.")
        for header, variable in known[name].header_env.items()
    }
    if known[name].api == "messages" and not has_anthropic_sdk():
        raise SettingsError(
            f"Endpoint {name!r} speaks Anthropic's API. Install celery-fleet with the `anthropic` extra."
        )
    return Provider(
        name, known[name], key if key is None else _checked(key, source, remedy), source, known[name].headers | headers
    )


def _checked(secret: str, source: str | None, remedy: str) -> str:
    if not secret:
        raise SettingsError(f"{source} is not set. {remedy}")
    if not (secret.isascii() and secret.isprintable()):
        raise SettingsError(f"{source} holds a character that no key has, such as a curly quote. Copy the key again.")
    return secret


def find_targets(settings: Settings, role: Role) -> list[Target]:
    """The role's model, then its fallbacks."""
    return [_find_target(settings, role, entry) for entry in (role.model or "", *role.fallback)]


def named_models(settings: Settings, role: Role) -> list[tuple[str, Endpoint, str]]:
    """Each one's endpoint, by name and with its options, and its model. This needs no key, and refuses nothing."""
    known = endpoint_options(settings)
    entries = [] if role.function else [_split(settings, role, entry) for entry in (role.model or "", *role.fallback)]
    return [(name, known[name], model or known[name].model or "") for name, model in entries if name in known]


def _split(settings: Settings, role: Role, entry: str) -> tuple[str, str]:
    # Model names hold colons too (`qwen3:8b`), so only an endpoint's name counts as a prefix.
    prefix, colon, rest = entry.partition(":")
    prefixed = colon and (prefix == DEFAULT or prefix in settings.endpoints)
    return (prefix, rest) if prefixed else (role.endpoint or DEFAULT, entry)


def _find_target(settings: Settings, role: Role, entry: str) -> Target:
    name, named = _split(settings, role, entry)
    provider = find_provider(settings, name)
    if model := named or provider.options.model:
        return Target(provider, model)
    first = "FLEET_MODEL" if provider.name == DEFAULT else f"`model` under [endpoints.{provider.name}]"
    raise SettingsError(f"No model is named. Set {first}, or give each role a `model` under [roles.NAME].")


def check_models(settings: Settings, roles: Iterable[Role], *, need_prices: bool) -> None:
    """Raise `SettingsError` unless each role that calls a model has an endpoint, a key, a model and maybe a price."""
    for role in roles:
        if role.function is None:
            for target in find_targets(settings, role):
                if need_prices:
                    require_price(settings, target)


def require_price(settings: Settings, target: Target) -> None:
    if find_tariff(settings, target.provider.name, target.provider.address, target.model) is None:
        raise SettingsError(
            f"A limit in dollars needs the price of {target.model!r}, which is unknown. Give `input` and `output`, in "
            f"dollars for a million tokens, under [prices.{json.dumps(target.model)}], or limit run_tokens instead."
        )


class Redactor:
    """Removes every configured key from a text."""

    # The spellings of keys that expire, by endpoint. The log's redactor must know those that the gateway was given.
    _expiring: ClassVar[dict[str, list[list[str]]]] = {}
    _adding = threading.Lock()

    def __init__(self, settings: Settings) -> None:
        variables = [settings.web.search_key_env, *(table.api_key_env for table in settings.endpoints.values())]
        variables += [name for table in settings.endpoints.values() for name in table.header_env.values()]
        variables += [server.token_env for server in settings.mcp.values()]
        keys = [os.environ.get(name, "") for name in variables if name]
        keys.append(settings.api_key.get_secret_value() if settings.api_key else "")
        urls = [settings.base_url or "", *(table.base_url for table in settings.endpoints.values())]
        keys += [unquote(urlsplit(url).password or "") for url in urls]
        self._configured = _spellings(keys)

    def add(self, endpoint: str, key: str) -> None:
        """A key that expires. The one before it may still be in flight."""
        with self._adding:
            if (spelled := _spellings([key])) not in (latest := self._expiring.get(endpoint, [])):
                self._expiring[endpoint] = [*latest[-1:], spelled]

    @property
    def longest(self) -> int:
        return max(map(len, self._all()), default=0)

    def __call__(self, text: str) -> str:
        for spelling in self._all():
            text = text.replace(spelling, "[key removed]")
        return text

    def _all(self) -> list[str]:
        expiring = [each for keys in list(self._expiring.values()) for spelled in keys for each in spelled]
        return sorted([*self._configured, *expiring], key=len, reverse=True)


def _spellings(keys: list[str]) -> list[str]:
    secrets = {key for key in map(str.strip, keys) if len(key) >= _SHORTEST_KEY and key not in _PLACEHOLDERS}
    return sorted({form for key in secrets for form in (key, quote(key, safe=""), key.replace("/", "\\/"))})
