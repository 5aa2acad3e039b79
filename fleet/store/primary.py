"""A pool whose connections lead to the primary, and go on doing so after a failover.

A primary that became a replica keeps its connections, and answers reads with what may be stale. So a connection asks
its server's role when it opens, again each second that it is in use, and whenever another one has opened since: that
one may have reached a new primary, and what it wrote must be what the next read sees.
"""

import re
import time
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError, Sentinel

from fleet.errors import SettingsError
from fleet.store.redis_url import Sentinels
from fleet.threads.fair_queue import FairQueue

_CONFIRMED_SECONDS = 1
# Less than a Redis takes to restart.
_TRUSTED_SECONDS = 0.02
_NOTHING, _NOTHING_SHA = "return 1", "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
_SCRIPT_COMMANDS = (
    ("SCRIPT", "LOAD", _NOTHING),
    ("SCRIPT", "EXISTS", _NOTHING_SHA),
    ("EVALSHA", _NOTHING_SHA, 0),
    ("EVAL", _NOTHING, 0),
)


class NotPrimary(redis.ConnectionError):
    """The server has changed nothing, so the command may be sent again on a new connection."""


def cluster_refusal(address: str) -> SettingsError:
    return SettingsError(
        f"Redis at {address} is a Cluster, which Fleet cannot use: its scripts change keys of many slots at once. "
        "Set FLEET_REDIS_URL to a Redis with cluster mode disabled. It may have replicas."
    )


class Primary:
    """What the connections of one pool know of their server."""

    def __init__(self, address: str, sentinels: Sentinels | None) -> None:
        self._address = address
        self._master_name = sentinels.master_name if sentinels else ""
        self._sentinel: Any = None
        if sentinels:
            options = {**sentinels.options, "retry": Retry(NoBackoff(), 0)}
            self._sentinel = Sentinel(sentinels.addresses, sentinel_kwargs=options)  # type: ignore[no-untyped-call, unused-ignore]
        self._located: tuple[str, int] | None = None
        self._locate_at = self._opened_at = 0.0
        self._runs_scripts = False

    def locate(self) -> tuple[str, int]:
        started = time.monotonic()
        self._locate_at = started + _CONFIRMED_SECONDS
        try:
            located: tuple[str, int] = self._sentinel.discover_master(self._master_name)
        except (MasterNotFoundError, redis.ResponseError) as error:
            # Sentinels that time out get a tenth of a caller's time at most.
            self._locate_at += 10 * (time.monotonic() - started)
            # redis-py's own text has the repr of each client, with all its options.
            causes = sorted(
                set(re.findall(r"(?:Authentication|Connection|Timeout)Error|CERTIFICATE_VERIFY_FAILED", str(error)))
            )
            raise MasterNotFoundError(", ".join(["no Sentinel names a live primary", *causes])) from None
        self._located = located
        return located

    def greet(self, connection: Any) -> None:
        """In place of redis-py's own start of a connection."""
        try:
            connection.on_connect()
            self._opened_at = time.monotonic()
            self._confirm(connection)
            if not self._runs_scripts:
                self._try_scripts(connection)
        except BaseException as error:
            connection.disconnect()
            if "not allowed in cluster mode" in str(error):  # to choose a database
                raise cluster_refusal(self._address) from None
            raise

    def keep_to(self, connection: Any) -> None:
        now = time.monotonic()
        # Sentinel tells the old primary last, and what is written to it until then is lost.
        if self._sentinel and now > self._locate_at:
            with suppress(MasterNotFoundError):
                self.locate()
        try:
            if self._sentinel and (connection.host, connection.port) != self._located:
                raise NotPrimary
            if connection.confirmed_at < max(self._opened_at, now - _CONFIRMED_SECONDS):
                self._confirm(connection)
        except redis.ConnectionError:
            connection.disconnect()
            connection.connect()

    def _confirm(self, connection: Any) -> None:
        """HELLO, since no ACL can forbid it, unlike ROLE and INFO. A proxy that lacks it is taken at its word."""
        asked_at, server = time.monotonic(), {}
        with suppress(redis.ResponseError):
            connection.send_command("HELLO")
            reply = connection.read_response(disable_decoding=True)
            server = reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
        if server.get(b"mode") == b"cluster":
            raise cluster_refusal(self._address)
        if server.get(b"mode") == b"sentinel":
            raise SettingsError(
                f"{self._address} is a Sentinel. Write its URL as redis+sentinel://host1:26379,host2:26379/mymaster/0."
            )
        if server.get(b"role") == b"replica":
            raise NotPrimary("it is a replica")
        connection.confirmed_at = asked_at

    def _try_scripts(self, connection: Any) -> None:
        for command in _SCRIPT_COMMANDS:
            try:
                connection.send_command(*command)
                connection.read_response()
            except redis.ResponseError as error:
                if isinstance(error, redis.exceptions.NoPermissionError) or "unknown command" in str(error):
                    raise SettingsError(
                        f"Redis at {self._address} forbids scripts, which Fleet needs: {str(error).rstrip('. ')}. "
                        "Allow SCRIPT, EVAL and EVALSHA, as with `ACL SETUSER name +@scripting`."
                    ) from None
        self._runs_scripts = True


class PrimaryPool(redis.BlockingConnectionPool):
    def __init__(self, address: str, sentinels: Sentinels | None, **options: Any) -> None:
        self._primary = primary = Primary(address, sentinels)
        if sentinels:

            class Located(options.get("connection_class", redis.Connection)):  # type: ignore[misc]
                def _connect(self) -> Any:
                    self.host, self.port = primary.locate()
                    return super()._connect()

            options["connection_class"] = Located
        # No other fault is retried, since the command may have run.
        once_more = {
            "retry": Retry(NoBackoff(), 1, (NotPrimary,)),
            "retry_on_error": [NotPrimary],
            "retry_on_timeout": False,
        }
        super().__init__(**options | once_more, queue_class=FairQueue, redis_connect_func=primary.greet)  # type: ignore[no-untyped-call]

    def get_connection(self, *arguments: Any, **options: Any) -> Any:
        connection = super().get_connection(*arguments, **options)  # type: ignore[no-untyped-call]
        try:
            self._primary.keep_to(connection)
        except BaseException:
            self.release(connection)  # type: ignore[no-untyped-call]
            raise
        return connection

    def ensure_connection(self, connection: Any) -> None:
        """Asking whether a connection still stands costs about as much as a command, so it is asked less often.

        redis-py 5 has no such hook, and asks each time.
        """
        now = time.monotonic()
        if now - getattr(connection, "probed_at", 0) > _TRUSTED_SECONDS:
            super().ensure_connection(connection)
            connection.probed_at = now
