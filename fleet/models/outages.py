"""Telling a provider's outage, which is waited out, from a request that fails by itself, which uses a retry.

After a request has failed, a tiny one checks the model, unless another has been answered since. If that fails too, the
model is paused for all workers (`lua/health.lua`). Single requests then probe for its return.
"""

import time
from collections.abc import Callable
from typing import NoReturn

from fleet.models.errors import GaveUp, Paused
from fleet.models.route import Outcome

# An overloaded provider refuses some requests and passes others, so such a refusal is repeated for free this often.
# It also bounds a request that pauses the model each time that it is sent.
FREE_REPEATS = 3
_OVERLOADED = (502, 503, 529)

# Sends the tiny request. It gives None if the model has answered since that time.
Check = Callable[[float], Outcome | None]


class OutageWatch:
    """One call's dealings with one model that may be down."""

    def __init__(self, give_up_after: float) -> None:
        self._give_up_after = give_up_after
        self._failed: Outcome | None = None
        self._was_down = False
        self._refusals = 0
        self._since: float | None = None
        self._paused_at = self._waited = 0.0

    def send(self, send: Callable[[], Outcome], check: Check) -> Outcome:
        """Raises `Paused` if the caller is to try its fallbacks, and then ask again. In the end, `GaveUp`."""
        try:
            if self._failed and (own := self._look_into(self._failed, check)):
                return own
            outcome = send()
            if not outcome.ticket.endpoint_failed:
                return outcome
            self._failed, self._was_down = outcome, False
            self._refusals += not outcome.ticket.is_probe
            return self._look_into(outcome, check) or self._pause(outcome)
        except Paused as paused:
            self._was_down |= paused.since is not None
            self._count_wait(paused)
            raise

    def _count_wait(self, paused: Paused) -> None:
        """For the model to come back. A wait for quota or for a reply does not count."""
        now = time.monotonic()
        if paused.since and paused.since == self._since:
            self._waited += now - self._paused_at
        self._since, self._paused_at = paused.since, now
        if paused.since and 0 < self._give_up_after <= self._waited:
            raise gave_up(self._give_up_after, str(paused))

    def _look_into(self, failed: Outcome, check: Check) -> Outcome | None:
        """The outcome, if the request failed by itself. None if it is to be sent again."""
        assert failed.fault
        checked = check(failed.ticket.settled_at)
        # Checks and the request itself take turns as the probe, so that neither can keep the pause up alone.
        self._failed = None
        if checked and checked.ticket.endpoint_failed:
            self._pause(checked)
        is_overloaded = failed.fault.status in _OVERLOADED or "overloaded" in failed.fault.detail.lower()
        is_excused = self._was_down or failed.ticket.down_since or is_overloaded
        return None if is_excused and self._refusals <= FREE_REPEATS else failed

    def _pause(self, outcome: Outcome) -> NoReturn:
        assert outcome.fault
        seconds = 0.25 * 2 ** min(self._refusals - 1, FREE_REPEATS)
        raise Paused(outcome.fault.cause, since=outcome.ticket.down_since, seconds=seconds)


def gave_up(seconds: float, cause: str) -> GaveUp:
    return GaveUp(f"it has not answered for {seconds:g} s ({cause}; give_up_after). Resume when it is back")
