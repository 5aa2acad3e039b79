"""Seeing a run through: the checks before it, the wait, and Ctrl-C."""

from fleet.cli.asking import Asker
from fleet.cli.connection import is_private
from fleet.cli.follow import follow, signals_interrupt
from fleet.cli.outcome import show_outcome
from fleet.cli.text import tell
from fleet.client import Fleet
from fleet.models.endpoints import check_models
from fleet.run import Run
from fleet.submission.request import Submission


def check_can_run(fleet: Fleet, submission: Submission) -> None:
    """Workers that are already there have keys of their own, so then this process needs none."""
    if is_private(fleet) or not fleet.workers():
        in_dollars = submission.request.limits.run_usd or fleet.settings.limits.scope_usd_per_day
        check_models(fleet.settings, submission.model_roles, need_prices=bool(in_dollars))


def attend(fleet: Fleet, run: Run, *, as_json: bool, after: str | None = None) -> int:
    """Follow the run, print its outcome, and give the exit code."""
    try:
        with signals_interrupt():
            tell(f"Run {run.id}")
            result = follow(fleet, run, after=after, asker=Asker(run, approvals=True))
    except KeyboardInterrupt:
        if not fleet.settings.lane:
            tell(f"\nThe run goes on. Use `fleet result {run.id} --wait`, or `fleet cancel {run.id}`.")
            raise
        run.cancel()
        result = run.status()
    return show_outcome(result, as_json=as_json)
