"""Connecting to Redis, and what its faults mean to a caller."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.connection import DefaultParser
from redis.sentinel import MasterNotFoundError

from fleet.errors import RedisUnavailable, SettingsError
from fleet.store.primary import NotPrimary, PrimaryPool, cluster_refusal
from fleet.store.redis_url import read_url
from fleet.store.redis_url import without_password as without_password
from fleet.store.trips import SharedTrips, send_alone
from fleet.threads.once import PerProcess

CONNECT_SECONDS = 2
REPLY_SECONDS = 10

NO_REDIS = (
    "No Redis is set. Set FLEET_REDIS_URL to the one that your workers use, "
    "or write `with Fleet.local() as fleet:` for a private Redis and worker."
)

# Faults that pass when Redis is back, or has room again.
OUTAGES = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.exceptions.OutOfMemoryError,
)
# A transaction wraps the errors that it meets, and so does a script on Redis 6.2.
_WRAPPED = re.compile(
    r"(?:ERR Error running script .*?: -|EXECABORT .*? because of: )((?:OOM|READONLY|MISCONF|NOREPLICAS) .*)"
)
_FORBIDDEN = re.compile(r"has no permissions|No permissions|user executing the script|ACL failure")
# From a proxy that hides its shards, but not their limits.
_SHARDED = re.compile(r"hash to the same slot|non local key")


class _Parser(DefaultParser):  # type: ignore[misc, valid-type]
    """Counts as outages the passing faults that redis-py takes for a wrong command."""

    @classmethod
    def parse_error(cls, response: str) -> Exception:
        # A long script; a full disk; fewer replicas than min-replicas-to-write.
        if response.startswith(("BUSY ", "MISCONF ", "NOREPLICAS ")):
            return redis.ConnectionError(response)
        if response.startswith(("READONLY ", "MASTERDOWN ", "UNBLOCKED force")):
            return NotPrimary(response)
        wrapped = _WRAPPED.match(response)
        error: Exception = cls.parse_error(wrapped[1]) if wrapped else super().parse_error(response)
        return error


class _Client(redis.Redis):
    trips: PerProcess[SharedTrips] | None = None

    def execute_command(self, *words: Any, **options: Any) -> Any:
        """Most of a task's commands are scripts, whose replies need none of redis-py's costly layers."""
        if words[0] not in ("EVALSHA", "EVAL"):
            return super().execute_command(*words, **options)  # type: ignore[no-untyped-call]
        # Encoded here, so that a bad word fails no other thread's command. Older packers ignore `encoding_errors`.
        command = list(map(self.get_encoder().encode, words))
        return (self.trips().send if self.trips else send_alone)(self.connection_pool, command)


def share_trips(client: Any) -> None:
    """For workers, which try again after any fault. In a host, one request's timeout must not fail another."""
    client.trips = PerProcess(SharedTrips)


class _NoPool(redis.ConnectionPool):
    def get_connection(self, *_: Any, **__: Any) -> Any:
        raise SettingsError(NO_REDIS)


def connect(url: str | None, *, connections: int) -> redis.Redis:
    """A client that answers in bytes, opens nothing until it is used, and waits for a free connection."""
    if not url:
        return redis.Redis(connection_pool=_NoPool())
    defaults: dict[str, Any] = {
        "max_connections": connections,
        "timeout": None,
        "socket_connect_timeout": CONNECT_SECONDS,
        "socket_timeout": REPLY_SECONDS,
        "encoding_errors": "replace",
        "protocol": 2,
        "parser_class": _Parser,
    }
    options, sentinels = read_url(url)
    pool = PrimaryPool(without_password(url), sentinels, **defaults | options)
    try:
        pool.connection_class(**pool.connection_kwargs)
    except (TypeError, redis.RedisError) as error:
        hint = "The ssl_ options need rediss://" if "ssl_" in url and not url.startswith("rediss") else "Correct it"
        raise SettingsError(f"The URL of {without_password(url)} has a wrong option: {error}. {hint}.") from None
    return _Client(connection_pool=pool)


def full_warning(client: redis.Redis, url: str) -> str | None:
    """A full Redis still answers reads, but refuses any transaction."""
    transaction = client.pipeline()
    try:
        transaction.time()
        transaction.execute()
    except redis.exceptions.OutOfMemoryError:
        return _is_full(url)
    return None


def _is_full(url: str) -> str:
    return f"Redis at {without_password(url)} is full. Raise its maxmemory, or free room with `fleet runs --delete`."


@contextmanager
def explained(url: str) -> Iterator[None]:
    """Turn an outage or a refusal into an error that names its remedy."""
    try:
        yield
    except redis.exceptions.OutOfMemoryError:
        raise RedisUnavailable(_is_full(url)) from None
    except redis.AuthenticationError:
        raise RedisUnavailable(
            f"Redis at {without_password(url)} needs another password. "
            "Give it in FLEET_REDIS_URL, as redis://:PASSWORD@host:6379/0."
        ) from None
    except NotPrimary:
        raise RedisUnavailable(
            f"Redis at {without_password(url)} is a replica. "
            "If a failover is under way, try again. Otherwise set FLEET_REDIS_URL to the primary's address."
        ) from None
    except MasterNotFoundError as error:
        raise RedisUnavailable(
            f"Cannot reach Redis at {without_password(url)}: {error}. "
            "If a failover is under way, try again. Otherwise check the URL's hosts, master's name, "
            "?sentinel_password= and ?ssl_ca_certs=."
        ) from None
    except (*OUTAGES, redis.exceptions.InvalidResponse) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise RedisUnavailable(
                f"The certificate of Redis at {without_password(url)} is not trusted: {error} "
                "Use the host name that it is for, and for a private CA add ?ssl_ca_certs=/path/ca.pem to the URL."
            ) from None
        raise RedisUnavailable(
            f"Cannot reach Redis at {without_password(url)}: {str(error).rstrip('.')}. "
            "Start it, or correct FLEET_REDIS_URL."
        ) from None
    except redis.ResponseError as error:
        if _SHARDED.search(str(error)):
            raise cluster_refusal(without_password(url)) from None
        if _FORBIDDEN.search(str(error)):
            raise SettingsError(
                f"The ACL of Redis at {without_password(url)} forbids what Fleet needs: {str(error).rstrip('.')}. "
                "Allow it, as with `ACL SETUSER name ~* &* +@all -@dangerous +info`."
            ) from None
        raise
