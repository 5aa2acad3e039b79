"""From the URL in the settings to Kombu's address and TLS options."""

import logging
import re
import ssl
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import kombu
import redis
from celery.app import utils
from kombu.transport.redis import Channel, SentinelChannel

from fleet.errors import SettingsError
from fleet.store.redis_url import read_url, tls_options


def broker_address(url: str) -> tuple[str, dict[str, Any] | None]:
    """Left to itself, Kombu accepts any certificate. Here the server's is verified unless the URL says otherwise."""
    check_libraries(url)
    _mend_older_versions()
    logging.getLogger(Channel.__module__).addFilter(_in_one_line)
    return _amqp(url) if url.startswith("amqp") else _redis(url)


def transport_options(url: str) -> dict[str, Any]:
    """What the URL in the settings says that Kombu's address cannot."""
    sentinels = read_url(url)[1] if url.startswith("redis") else None
    return {"master_name": sentinels.master_name, "sentinel_kwargs": sentinels.options} if sentinels else {}


def check_libraries(url: str) -> None:
    """pip installs these two together. Kombu would refuse only when it connects, and a run would then just wait."""
    if not url.startswith("amqp") and kombu.VERSION[:2] >= (5, 7) and redis.VERSION[:2] < (6, 1):
        raise SettingsError(
            f"kombu {kombu.__version__} cannot use Redis through redis-py {redis.__version__}. "
            "Install 'redis>=6.1', or with Celery before 5.7, 'kombu<5.7'."
        )


def _redis(url: str) -> tuple[str, dict[str, Any] | None]:
    """Read as redis-py reads it, so that one URL means the same server to the record and to the broker."""
    read, sentinels = read_url(url)
    user, password = (quote(read.get(name, ""), safe="") for name in ("username", "password"))
    login, database = f"{user}:{password}@" if user or password else "", read.get("db", 0)
    if "path" in read:
        return f"redis+socket://{login}{quote(read['path'])}?virtual_host={database}", None
    parts = urlsplit(url)
    address = f"{parts.scheme}://{login}{parts.netloc.rpartition('@')[2]}/{database}"
    if sentinels:
        hosts = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in sentinels.addresses)
        address = ";".join(f"sentinel://{login}{host}/{database}" for host in hosts)
    if not parts.scheme.startswith("rediss"):
        return address, None
    # As a word, since the async client of redis-py 5, which Flower uses, takes nothing else.
    return address, {"ssl_cert_reqs": "required", **tls_options(read)}


def _in_one_line(record: logging.LogRecord) -> bool:
    """Kombu logs a refusal that it will retry, as from a replica or a full Redis, with a traceback."""
    refusal = record.exc_info[1] if record.exc_info else None
    if isinstance(refusal, redis.ResponseError) and record.levelno < logging.ERROR:
        record.msg, record.args, record.exc_info = f"{record.getMessage()}: {refusal}", None, None
    return True


def _mend_older_versions() -> None:
    SentinelChannel._get_client = _sentinel_client
    # Celery 5.4 shows this setting, password and all, to `inspect conf` and so to Flower.
    if "secret" in utils.filter_hidden_settings({"broker_write_url": "redis://:secret@host"})["broker_write_url"]:
        utils.HIDDEN_SETTINGS = re.compile(f"{utils.HIDDEN_SETTINGS.pattern}|broker_write_url", re.IGNORECASE)


def _sentinel_client(channel: Channel) -> Any:
    """With a key prefix, older Kombus crash: they hand redis-py a partial where it needs a class with `from_pool`."""
    if isinstance(client := Channel._get_client(channel), partial):
        vars(client)["from_pool"] = redis.Redis.from_pool
    return client


def _amqp(url: str) -> tuple[str, dict[str, Any] | None]:
    parts = urlsplit(url)
    if parts.scheme == "amqp":
        return url, None
    query = dict(parse_qsl(parts.query))
    options = {name: query.pop(f"ssl_{name}") for name in ("ca_certs", "certfile", "keyfile") if f"ssl_{name}" in query}
    tls = {**options, "cert_reqs": ssl.CERT_REQUIRED, "server_hostname": parts.hostname}
    return parts._replace(query=urlencode(query)).geturl(), tls
