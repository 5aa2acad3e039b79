"""The one way to a model."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from redis import Redis

from fleet.errors import SettingsError
from fleet.models.admission import Accounts
from fleet.models.completion import Completion
from fleet.models.embeddings import BATCH, embed_batch
from fleet.models.endpoints import Redactor, Target, find_provider, find_targets, require_price
from fleet.models.errors import BudgetSpent, ContextOverflow, ModelError, Refused, TryLater
from fleet.models.exchange import Caller, Reply, Request
from fleet.models.prices import find_tariff
from fleet.models.quota import announce_quotas
from fleet.models.route import Route
from fleet.settings import Role, Settings
from fleet.store.keys import Keys

if TYPE_CHECKING:
    from fleet.models.transport import Transport


class Gateway:
    """One for each process. It opens nothing until it is used."""

    def __init__(self, settings: Settings, redis: Redis, keys: Keys) -> None:
        self._settings = settings
        self._accounts = Accounts(redis, keys)
        self._redact = Redactor(settings)
        self._targets: dict[tuple[object, ...], list[Target]] = {}
        self._routes: dict[tuple[str, str], Route] = {}
        self._transports: dict[str, Transport] = {}
        self._overflows: dict[tuple[str | None, ...], int] = {}
        self._opening = threading.Lock()

    def complete(self, request: Request, caller: Caller) -> Reply:
        """A whole, usable reply from the role's model or one of its fallbacks. Raises `ModelError`."""
        seconds = self._settings.limits.model_timeout
        if not request.role.takes_tasks:  # no attempt's clock runs around these calls
            seconds = min(filter(None, (seconds, request.role.soft_time_limit)), default=0)
        failures: list[ModelError] = []
        for target in self._role_targets(request.role):
            stream = target.provider.options.stream
            try:
                route = self._route(target, caller)
                with route.naming_errors():
                    return Completion(
                        route,
                        request,
                        caller,
                        seconds=seconds,
                        stream=self._settings.stream if stream is None else stream,
                        overflows=self._overflows,
                    ).run()
            except BudgetSpent:
                raise
            except (TryLater, Refused) as error:
                failures.append(error)
        raise _combine(failures)

    def embed(
        self, texts: Sequence[str], *, model: str, endpoint: str | None = None, caller: Caller | None = None
    ) -> list[list[float]]:
        """One vector for each text. Raises `ModelError`, or `SettingsError` if the endpoint is not set up."""
        caller = caller or Caller(run_id="")
        route = self._route(Target(find_provider(self._settings, endpoint), model), caller)
        vectors = []
        with route.naming_errors():
            for start in range(0, len(texts), BATCH):
                batch = texts[start : start + BATCH]
                vectors += embed_batch(route, batch, caller, seconds=self._settings.limits.model_timeout)
        return vectors

    def announce(self) -> None:
        """Say, about once a second, that a worker with these quotas is alive. The lowest live quota holds for all."""
        announce_quotas(self._accounts.redis, self._accounts.keys, self._settings)

    def warm(self) -> None:
        """Do the slow imports now."""
        import fleet.models.transport  # noqa: F401

        with suppress(SettingsError):  # the first call reports it
            provider = find_provider(self._settings, None)
            self._route(Target(provider, provider.options.model or ""), Caller(run_id=""))

    def close(self) -> None:
        """Close the idle connections. The next call opens new ones."""
        self._routes.clear()
        while self._transports:
            self._transports.popitem()[1].close()

    def _role_targets(self, role: Role) -> list[Target]:
        choice = (role.endpoint, role.model, role.fallback)
        if choice not in self._targets:
            try:
                self._targets[choice] = find_targets(self._settings, role)
            except SettingsError as error:
                raise Refused(str(error)) from None
        return self._targets[choice]

    def _route(self, target: Target, caller: Caller) -> Route:
        route = self._routes.get((target.provider.name, target.model)) or self._open(target)
        if caller.run_usd and route.tariff is None:
            try:
                require_price(self._settings, target)
            except SettingsError as error:
                raise Refused(str(error)) from None
        return route

    def _open(self, target: Target) -> Route:
        provider = target.provider
        with self._opening:
            from fleet.models.transport import Transport

            if provider.name not in self._transports:
                self._transports[provider.name] = Transport(provider)
            route = self._routes[provider.name, target.model] = Route(
                target=target,
                tariff=find_tariff(self._settings, provider.name, provider.address, target.model),
                transport=self._transports[provider.name],
                accounts=self._accounts,
                redact=self._redact,
            )
        return route


def _combine(failures: list[ModelError]) -> ModelError:
    """One error for a whole fallback list, of the kind that leaves the caller the most to try."""
    if len(failures) == 1:
        return failures[0]
    text = " ".join(map(str, failures))
    if waits := [failure.seconds for failure in failures if isinstance(failure, TryLater)]:
        return TryLater(text, seconds=min(waits))
    return ContextOverflow(text) if any(isinstance(failure, ContextOverflow) for failure in failures) else Refused(text)
