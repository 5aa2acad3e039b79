"""How many workers a role should have. No I/O: the time is an argument."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# When each count was called for.
Needs = Sequence[tuple[float, int]]


@dataclass(frozen=True, kw_only=True)
class Policy:
    most: int
    least: int
    # The tasks that one worker runs at once.
    concurrency: int
    scale_down_seconds: float

    def decide(self, demand: int, earlier: Needs, now: float) -> tuple[int, Needs]:
        """The count for a demand of waiting + running, and the `earlier` for the next call.

        It rises at once, and falls only to the most that was needed in the last `scale_down_seconds`.
        """
        needed = min(max(math.ceil(demand / self.concurrency), self.least), self.most)
        higher = [(at, count) for at, count in earlier if count > needed and now - at < self.scale_down_seconds]
        needs = [*higher, (now, needed)]
        return needs[0][1], needs
