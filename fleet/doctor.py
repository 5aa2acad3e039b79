"""Checking that a fleet can work, and saying how to mend what cannot."""

from collections.abc import Callable, Iterator
from typing import Any, Literal
from urllib.parse import urlsplit

from redis import ResponseError

from fleet.client import Fleet
from fleet.engine.celery.broker import check_libraries
from fleet.errors import FleetError
from fleet.frozen import Frozen
from fleet.models.endpoints import check_models
from fleet.models.probe import EndpointReport, probe_endpoints
from fleet.store.connection import explained, without_password
from fleet.tools.definition import ToolError
from fleet.tools.sandbox.choice import choose
from fleet.tools.web import describe_web

OLDEST_REDIS = (6, 2)
NEARLY_FULL = 0.9


class Finding(Frozen):
    check: str
    level: Literal["ok", "warning", "error"] = "ok"
    text: str
    # For an error, the code that `fleet run` would exit with.
    exit_code: int = 0
    endpoint: EndpointReport | None = None


def examine(fleet: Fleet, *, probe: bool) -> Iterator[Finding]:
    """With `probe`, each model gets a few small requests. One check's failure does not stop the others."""
    checks: dict[str, Callable[[Fleet], Iterator[Finding]]] = {
        "settings": _settings,
        "redis": _shared_redis if fleet.settings.redis_url else _private_redis,
        "broker": _broker,
        "sandbox": _sandbox,
        "tools": _tools,
        "model": _probed_models if probe else _configured_models,
    }
    for name, check in checks.items():
        try:
            yield from check(fleet)
        except (FleetError, ToolError) as error:
            yield _error(name, str(error), getattr(error, "exit_code", FleetError.exit_code))


def _error(check: str, text: str, exit_code: int = FleetError.exit_code) -> Finding:
    return Finding(check=check, level="error", text=text, exit_code=exit_code)


def _warning(check: str, text: str) -> Finding:
    return Finding(check=check, level="warning", text=text)


def _settings(fleet: Fleet) -> Iterator[Finding]:
    source = f"{fleet.settings.source} and the environment" if fleet.settings.source else "the environment alone"
    yield Finding(check="settings", text=f"From {source}. Roles: {', '.join(fleet.roles)}.")
    yield from (_warning("settings", text) for text in fleet.settings_warnings)


def _private_redis(fleet: Fleet) -> Iterator[Finding]:
    from fleet.local.server import find_program

    text = f"FLEET_REDIS_URL is not set, so commands start {find_program()}, with its data in {fleet.settings.home}."
    yield Finding(check="redis", text=text)


def _shared_redis(fleet: Fleet) -> Iterator[Finding]:
    url = fleet.parts.url
    with explained(url):
        fleet.parts.redis.ping()
        try:
            info: Any = fleet.parts.redis.info()
        except ResponseError as error:
            yield _warning(
                "redis", f"It answers, but refuses INFO, so its eviction and persistence are unknown: {error}"
            )
        else:
            yield from _judge_redis(info, without_password(url))
        if not fleet.settings.broker_url:
            yield from _channels(fleet)
        yield from _workers(fleet)
        if fleet.settings.memory.enabled and (unindexed := fleet.memory.unindexed()):
            yield _warning("memory", f"{unindexed:,} items lack a vector of this model. Run `fleet memory reindex`.")


def _judge_redis(info: dict[str, Any], address: str) -> Iterator[Finding]:
    """From INFO alone, since hosted servers refuse CONFIG."""
    version = str(info.get("redis_version", ""))
    if version and tuple(int(part) for part in version.split(".")[:2]) < OLDEST_REDIS:
        yield _error("redis", f"Version {version} at {address} is too old. Fleet needs 6.2 or later.")
    else:
        yield Finding(check="redis", text=f"Version {version} at {address}.")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield _warning(
            "redis",
            f"Its eviction policy is {policy}, so it may drop keys when full. Set maxmemory-policy to noeviction.",
        )
    if not info.get("aof_enabled"):
        yield _warning(
            "redis",
            "Append-only persistence is off, so a restart loses all since the last snapshot. Set appendonly to yes.",
        )
    if (room := info.get("maxmemory")) and info["used_memory"] > NEARLY_FULL * room:
        yield _warning("redis", "It is nearly full. Raise its maxmemory, or free room with `fleet runs --delete`.")


def _channels(fleet: Fleet) -> Iterator[Finding]:
    """Since Redis 7, a new user has none."""
    try:
        fleet.parts.redis.publish(f"{fleet.settings.prefix}:doctor", "")
    except ResponseError as error:
        remedy = "Allow them, as with `ACL SETUSER name &* +@pubsub`."
        yield _warning("redis", f"Workers need channels for Celery's events and remote control: {error}. {remedy}")


def _workers(fleet: Fleet) -> Iterator[Finding]:
    workers = fleet.workers()
    served = {role for worker in workers for role in worker["roles"]}
    idle = [role.name for role in fleet.roles.values() if role.takes_tasks and role.name not in served]
    if not workers:
        yield _warning("workers", "No worker is running. Start one with `fleet worker`.")
    elif idle:
        yield _warning("workers", f"No worker takes {', '.join(idle)}. Start one with `fleet worker {' '.join(idle)}`.")
    else:
        yield Finding(check="workers", text=f"{len(workers):,} running, and every role has one.")


def _broker(fleet: Fleet) -> Iterator[Finding]:
    url = fleet.settings.redis_url and fleet.settings.broker_url
    check_libraries(url or "")
    if not url:
        return
    address = without_password(url)
    try:
        with fleet.celery.connection_for_write() as connection:
            connection.connect()
    except Exception as error:  # each transport has errors of its own
        cause = str(error).replace(urlsplit(url).password or "\0", "***")
        yield _error("broker", f"Cannot reach {address}: {cause}. Start it, or correct FLEET_BROKER_URL.", 6)
    else:
        yield Finding(check="broker", text=f"It answers at {address}.")


def _sandbox(fleet: Fleet) -> Iterator[Finding]:
    yield Finding(check="sandbox", text=choose(fleet.settings).summary)


def _tools(fleet: Fleet) -> Iterator[Finding]:
    yield Finding(check="web", text=describe_web(fleet.settings))
    toolbox = fleet.parts.toolbox
    for role in fleet.roles.values():
        toolbox.check(role)
    names = {name for role in fleet.roles.values() for name in toolbox.for_role(role)}
    yield Finding(check="tools", text=", ".join(sorted(names)) or "No role has any.")


def _probed_models(fleet: Fleet) -> Iterator[Finding]:
    for report in probe_endpoints(fleet.settings, fleet.roles.values()):
        needs_tools = any(fleet.roles[name].takes_tasks and fleet.roles[name].tools for name in report.roles)
        if report.error:
            finding = _error("model", report.describe())
        elif needs_tools and report.tools_error:
            finding = _error("model", f"{report.describe()}. With tools, {report.tools_error}.")
        elif needs_tools and not report.tools:
            finding = _warning("model", f"{report.describe()}. Roles with tools need a model that calls them.")
        else:
            finding = Finding(check="model", text=report.describe())
        yield finding.model_copy(update={"endpoint": report})


def _configured_models(fleet: Fleet) -> Iterator[Finding]:
    check_models(fleet.settings, fleet.roles.values(), need_prices=bool(fleet.settings.limits.run_usd))
    yield Finding(check="model", text="Every role has a model and a key. None was tried.")
