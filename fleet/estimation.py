"""`Fleet.estimate`."""

import tempfile
from pathlib import Path

from fleet.engine.changes import first_change
from fleet.engine.estimating.forecast import Forecast
from fleet.engine.estimating.preview import preview
from fleet.engine.estimating.totals import total
from fleet.engine.parts import ClientParts
from fleet.errors import FleetError, InputError
from fleet.results import Estimate, RunResult
from fleet.submission.request import Submission
from fleet.submission.starting import read_earlier


def of_supplied_plan(parts: ClientParts, submission: Submission) -> Estimate:
    """In this process. It needs Redis only for an earlier run."""
    request, plan, earlier = submission.request, submission.plan, None
    assert plan is not None
    if request.after:
        earlier, workspace = read_earlier(parts, request.after, request.scope)
        request = request.model_copy(update={"workspace": request.workspace or workspace})
    with tempfile.TemporaryDirectory() as scratch:
        workspace_for = preview(parts, request, submission.files, Path(scratch))
        forecast = Forecast(
            parts, request, workspace_for, earlier, lambda i: parts.reader(request.after or "").table(i)
        )
        return total(parts.settings, request, forecast.of_plan(first_change(plan, earlier, supplied=True)))


def of_held_run(result: RunResult) -> Estimate:
    """A goal is planned by a run that is held, and then deleted."""
    if result.question:
        raise InputError(f"The planner asks: {result.question} Put the answer in the goal, and estimate again.")
    if not result.approvals:
        raise FleetError(result.error or "Planning was cancelled.")
    if (estimate := result.approvals[0].estimate) is None:
        raise InputError(result.approvals[0].text)
    note = "Planning is not counted, and another run may plan differently. `fleet plan` gives a plan to keep."
    return estimate.model_copy(update={"notes": [*estimate.notes, note]})
