from celery import shared_task

from fleet.contrib.django import get_fleet
from shop.models import Report


@shared_task
def save_report(run_id):
    """Fleet calls it at least once, so it is safe to repeat."""
    result = get_fleet().get(run_id).status()
    fields = {"visitor": result.scope, "goal": result.goal, "status": result.status, "text": result.report or ""}
    Report(run_id=run_id, **fields).save()
