"""Sending spans to an OTLP receiver.

A run's trace and its root span take their ids from the run, so processes agree on them and messages carry no context.
"""

import hashlib
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from fleet.errors import SettingsError
from fleet.threads.once import PerProcess

try:
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
except ImportError:
    raise SettingsError("traces_url needs OpenTelemetry. Install Fleet with its `traces` extra.") from None

# Also the longest that a stopping worker waits for a receiver that is away.
_EXPORT_SECONDS = 2

_root: ContextVar[trace.SpanContext | None] = ContextVar("root", default=None)


class _RootIds(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return root.span_id if (root := _root.get()) else super().generate_span_id()

    def generate_trace_id(self) -> int:
        return root.trace_id if (root := _root.get()) else super().generate_trace_id()


class Traces:
    """It has a provider of its own, so a host's global one is neither used nor replaced."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        endpoint = url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "fleet"}))
        self._provider = TracerProvider(resource=resource, id_generator=_RootIds(), shutdown_on_exit=False)
        exporter = OTLPSpanExporter(endpoint, timeout=_EXPORT_SECONDS)
        self._start_exporting = PerProcess(lambda: self._provider.add_span_processor(BatchSpanProcessor(exporter)))
        self.tracer = self._provider.get_tracer("fleet")

    def under_run(self, run_id: str, uid: str) -> Context:
        self._start_exporting()  # only now, so that a prefork worker's parent starts no thread before it forks
        return trace.set_span_in_context(trace.NonRecordingSpan(_root_of(run_id, uid)), Context())

    def start_root(self, run_id: str, uid: str, name: str, **options: Any) -> trace.Span:
        token = _root.set(_root_of(run_id, uid))
        try:
            return self.tracer.start_span(name, Context(), **options)
        finally:
            _root.reset(token)

    def close(self) -> None:
        self._provider.shutdown()


def _root_of(run_id: str, uid: str) -> trace.SpanContext:
    digest = hashlib.sha256(f"{run_id}/{uid}".encode()).digest()
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.SpanContext(int.from_bytes(digest[:16]), int.from_bytes(digest[16:24]), True, sampled)
