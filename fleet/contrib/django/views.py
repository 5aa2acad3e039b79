"""The ready routes, as Django views."""

from collections.abc import Callable
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseNotAllowed, StreamingHttpResponse
from django.urls import include, path
from django.views.decorators.csrf import csrf_protect

from fleet.contrib.django.project import get_fleet
from fleet.contrib.routes import ACTIONS, Incoming, Options, Permit, Routes, Scope


def routes(
    *, permit: Permit | None = None, scope: Scope | None = None, options: Options | None = None, name: str = "fleet"
) -> Any:
    """For `path("fleet/", routes(...))`. They refuse everything unless `permit` and `scope` are given."""
    shared = Routes(get_fleet, permit, scope, options)
    patterns = []
    for action, (_, route) in ACTIONS.items():
        by_method = {method: other for other, (method, same) in ACTIONS.items() if same == route}
        patterns.append(path(route, _view(shared, by_method), name=action))
    return include((patterns, "fleet"), namespace=name)


def _view(shared: Routes, by_method: dict[str, str]) -> Callable[..., HttpResponseBase]:
    @csrf_protect  # with or without the middleware
    def view(request: HttpRequest, run_id: str = "", name: str = "") -> HttpResponseBase:
        if request.method not in by_method:
            return HttpResponseNotAllowed(by_method)
        incoming = Incoming(
            native=request,
            query=request.GET.dict(),
            last_event_id=request.headers.get("Last-Event-ID"),
            media_type=request.content_type or "",
            read=request.read,
            run_id=run_id,
            name=name,
            is_async=isinstance(request, ASGIRequest),
        )
        reply = shared.handle(by_method[request.method], incoming)
        if isinstance(reply.body, bytes):
            return HttpResponse(reply.body, status=reply.status, headers=dict(reply.headers))
        # The permission check is done, and a stream should not hold a database connection.
        for connection in connections.all(initialized_only=True):
            if not connection.in_atomic_block:
                connection.close()
        # GZipMiddleware would hold the events back.
        return StreamingHttpResponse(reply.body, headers={**reply.headers, "Content-Encoding": "identity"})

    # A run starts at once, so what `options` wrote for its tools must be committed by then.
    for alias in connections:
        transaction.non_atomic_requests(using=alias)(view)
    return view
