"""The one way to a model."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from redis import Redis

from fleet.errors import SettingsError
from fleet.models.apis import choose_api
from fleet.models.batches.providers import AnthropicBatches, Batches, OpenAIBatches
from fleet.models.batches.route import BatchRoute, at_half_price
from fleet.models.completion import Completion, Lessons
from fleet.models.embeddings import BATCH, embed_batch
from fleet.models.endpoints import DEFAULT, Redactor, Target, find_provider, find_targets, require_price
from fleet.models.errors import BudgetSpent, ContextOverflow, ModelError, Paused, Refused, TryLater, Unusable
from fleet.models.exchange import Caller, Reply, Request
from fleet.models.prices import find_tariff
from fleet.models.quota.admission import Accounts, Admission
from fleet.models.quota.budget import ledger_keys
from fleet.models.quota.scripts import run_script
from fleet.models.quota.windows import announce_quotas, target_keys
from fleet.models.route import Route
from fleet.settings import Role, Settings
from fleet.store.connection import OUTAGES
from fleet.store.keys import Keys
from fleet.threads import interrupts

if TYPE_CHECKING:
    from fleet.models.apis.transport import Transport


class Gateway:
    """One for each process. It opens nothing until it is used."""

    def __init__(self, settings: Settings, redis: Redis, keys: Keys) -> None:
        # Off under fleet.testing, whose model answers at once.
        self.uses_batches = True
        self._settings = settings
        self._accounts = Accounts(redis, keys)
        self._redact = Redactor(settings)
        self._targets: dict[tuple[object, ...], list[Target]] = {}
        self._routes: dict[tuple[str, str], Route] = {}
        self._transports: dict[str, Transport] = {}
        self._lessons: Lessons = {}
        self._opening = threading.Lock()

    def complete(self, request: Request, caller: Caller) -> Reply:
        """A whole, usable reply from the role's model or one of its fallbacks. Raises `ModelError`."""
        caller, seconds = self._in_scope(caller), self._settings.limits.model_timeout
        if not request.role.takes_tasks:  # no attempt's clock runs around these calls
            seconds = min(filter(None, (seconds, request.role.soft_time_limit)), default=0)
        if request.own:  # a wait for a batch would run the user's function again from its start
            caller = replace(caller, batch=None)
        failures: dict[str, ModelError] = {}
        calls: dict[str, Completion] = {}
        targets = self._role_targets(request.role)
        while True:
            pauses = []
            for target in (target for target in targets if target.key not in failures):
                try:
                    route = self._route(target, caller)
                    with route.naming_errors():
                        if target.key not in calls:
                            calls[target.key] = self._completion(route, request, caller, seconds)
                        return calls[target.key].run()
                except Paused as paused:
                    pauses.append((target, paused))
                except BudgetSpent:
                    raise
                except (TryLater, Refused) as error:
                    failures[target.key] = error
                    if isinstance(error, Unusable):
                        self._stop(caller, target, error)
            if not pauses:
                raise _combine(list(failures.values()))
            self._wait(caller, pauses)

    def embed(
        self, texts: Sequence[str], *, model: str, endpoint: str | None = None, caller: Caller | None = None
    ) -> list[list[float]]:
        """One vector for each text. Raises `ModelError`, or `SettingsError` if the endpoint is not set up."""
        caller = self._in_scope(caller or Caller(run_id=""))
        route = self._route(Target(find_provider(self._settings, endpoint), model), caller)
        vectors = []
        with route.naming_errors():
            for start in range(0, len(texts), BATCH):
                batch = texts[start : start + BATCH]
                vectors += embed_batch(route, batch, caller, seconds=self._settings.limits.model_timeout)
        return vectors

    def require_batches(self, roles: Iterable[Role]) -> None:
        """Raise `Refused` unless each role's model can be called in batches."""
        for target in {each.provider.name: each for each in (self._role_targets(role)[0] for role in roles)}.values():
            with self.batches(target.provider.name, target.model) as (route, batches):
                if (is_offered := batches.is_offered()) is None and not self._has_answered(target):
                    raise Refused(
                        f"Endpoint {target.provider.name!r} cannot be reached. Check its base URL, and that it is up."
                    )
                if is_offered is False:
                    raise Refused(
                        f"Endpoint {route.target.provider.name!r} has no Batch API, as OpenAI and Anthropic have. "
                        "Run without --batch, or give the roles another endpoint."
                    )

    @contextmanager
    def batches(self, endpoint: str, model: str, api: str | None = None) -> Iterator[tuple[Route, Batches]]:
        """Raises `SettingsError` if this process does not know the endpoint."""
        route = self._route(Target(find_provider(self._settings, endpoint), model), Caller(run_id=""))
        chosen = choose_api(route.target.provider.options, api)
        with route.transport.sdk_client(chosen) as (client, sdk):
            yield route, (AnthropicBatches if chosen.sdk == "anthropic" else OpenAIBatches)(client, sdk, chosen)

    def announce(self) -> None:
        """Say, about once a second, that a worker with these quotas is alive. The lowest live quota holds for all."""
        announce_quotas(self._accounts.redis, self._accounts.keys, self._settings)

    def warm(self) -> None:
        """Do the slow imports now."""
        for name in {DEFAULT, *self._settings.endpoints}:
            with suppress(SettingsError, Refused):  # the first call reports it
                provider = find_provider(self._settings, name)
                self._route(Target(provider, provider.options.model or ""), Caller(run_id="")).warm()

    def close(self) -> None:
        """Close the idle connections. The next call opens new ones."""
        self._routes.clear()
        while self._transports:
            self._transports.popitem()[1].close()

    def _has_answered(self, target: Target) -> bool:
        with suppress(*OUTAGES):
            return bool(self._accounts.redis.exists(target_keys(self._accounts.keys, target)["answered"]))
        return True

    def _in_scope(self, caller: Caller) -> Caller:
        tokens, usd = self._settings.limits.scope_tokens_per_day, self._settings.limits.scope_usd_per_day
        return replace(caller, scope_tokens=tokens, scope_usd=usd) if caller.run_id and (tokens or usd) else caller

    def _completion(self, route: Route, request: Request, caller: Caller, seconds: float) -> Completion:
        if caller.batch:
            route = BatchRoute(**vars(replace(route, tariff=at_half_price(route.tariff))), accounts=self._accounts)
            # With no lessons, since each worker that replays the call must make the same requests.
            return Completion(route, request, caller, seconds=seconds, stream=False, lessons={})
        route.warm()
        options = route.target.provider.options
        stream = self._settings.stream if options.stream is None else options.stream
        return Completion(route, request, caller, seconds=seconds, stream=stream, lessons=self._lessons)

    def _wait(self, caller: Caller, pauses: list[tuple[Target, Paused]]) -> None:
        with caller.waiting():
            for target, paused in pauses:
                if paused.since:
                    outage = {"since": paused.since, "cause": str(paused)}
                    self._accounts.notices.tell(caller.run_id, target, "outage", age=0, **outage)
            interrupts.sleep(min(paused.seconds for _, paused in pauses))

    def _stop(self, caller: Caller, target: Target, error: Unusable) -> None:
        """Spare the run's other tasks the same end."""
        reason = str(error).removeprefix(f"M{str(target)[1:]}: ")
        stop = {"message": f"not tried, after another call's failure: {reason}", "cause": error.cause}
        keys = ledger_keys(self._accounts.keys, caller.run_id)
        with suppress(*OUTAGES):
            run_script(self._accounts.redis, "stop", {"keys": keys, "target": target.key, "stop": stop})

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
        if (caller.run_usd or caller.scope_usd) and route.tariff is None:
            try:
                require_price(self._settings, target)
            except SettingsError as error:
                raise Refused(str(error)) from None
        return route

    def _open(self, target: Target) -> Route:
        provider = target.provider
        with self._opening:
            from fleet.models.apis.transport import Transport

            if provider.name not in self._transports:
                self._transports[provider.name] = Transport(provider, self._redact)
            route = self._routes[provider.name, target.model] = Route(
                target=target,
                tariff=find_tariff(self._settings, provider.name, provider.address, target.model),
                transport=self._transports[provider.name],
                admit=partial(Admission, self._accounts),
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
    if any(isinstance(failure, ContextOverflow) for failure in failures):
        return ContextOverflow(text)
    refused = Refused(text)
    refused.cause = getattr(failures[-1], "cause", refused.cause)
    return refused
