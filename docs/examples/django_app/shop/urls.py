import secrets
from pathlib import Path

from django.http import JsonResponse
from django.shortcuts import render
from django.urls import path
from django.views.static import serve

from fleet.contrib.django import get_fleet, routes
from shop.models import Report
from shop.tasks import save_report


def index(request):
    # The example has no accounts, so each browser is a tenant. A real app checks `request.user`.
    request.session.setdefault("visitor", secrets.token_hex(8))
    return render(request, "index.html", {"scripted": get_fleet().settings.model == "scripted"})


def saved(request):
    reports = Report.objects.filter(visitor=request.session.get("visitor")).order_by("-saved_at")
    return JsonResponse({"reports": list(reports.values("run_id", "goal", "status"))})


fleet_routes = routes(
    permit=lambda request, action: "visitor" in request.session,
    scope=lambda request: request.session["visitor"],
    options=lambda request: {"on_end": save_report, "limits": {"run_tokens": 200_000}},
)

urlpatterns = [
    path("", index),
    path("saved", saved),
    path("fleet/", fleet_routes),
    path("static/<path:path>", serve, {"document_root": Path(__file__).parents[2] / "static"}),
]
