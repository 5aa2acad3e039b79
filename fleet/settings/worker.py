"""`[worker]`: how one worker process behaves."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from fleet.settings.section import Section


class Worker(Section):
    concurrency: PositiveInt = 200
    # Runs being planned or merged at once, outside `concurrency`.
    serving_concurrency: PositiveInt = 64
    pool: Literal["gevent", "prefork"] = "gevent"
    lease_seconds: Annotated[float, Field(ge=1)] = 6
    tool_threads: PositiveInt = 32
