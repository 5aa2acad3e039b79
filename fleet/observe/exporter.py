"""Serving the metrics to Prometheus, and each queue's demand to KEDA."""

import json
import logging
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from fleet.errors import InputError
from fleet.observe.metrics import CONTENT_TYPE, Metrics
from fleet.store.connection import OUTAGES
from fleet.store.overview import queue_name

log = logging.getLogger(__name__)

_TEXT = "text/plain; charset=utf-8"


class Exporter(ThreadingHTTPServer):
    def __init__(self, metrics: Metrics, host: str, port: int) -> None:
        self.metrics = metrics
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Request)
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port.") from None

    def answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, CONTENT_TYPE, self.metrics.text()
        if path.startswith("/queues/"):
            for queue in self.metrics.overview.queues(self.metrics.roles):
                if queue.queue == queue_name(path.removeprefix("/queues/")):
                    depth = {**queue.model_dump(), "demand": queue.waiting + queue.running}
                    return HTTPStatus.OK, "application/json", json.dumps(depth).encode()
        return HTTPStatus.NOT_FOUND, _TEXT, b"Ask for /metrics, or /queues/ROLE.\n"

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.warning("Could not answer a request", exc_info=True)


class _Request(BaseHTTPRequestHandler):
    server: Exporter
    timeout = 10

    def do_GET(self) -> None:
        try:
            status, kind, body = self.server.answer(self.path.partition("?")[0])
        except OUTAGES as error:
            # Zeros would scale every role down.
            log.warning("Cannot reach Redis: %s", error)
            status, kind, body = HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, b"Cannot reach Redis.\n"
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)
