"""What a request asks of the quota and the budget, and the leave that it is given."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from fleet.models.exchange import Caller
from fleet.models.replies.faults import Fault
from fleet.models.tokens import Size, Tokens


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a request asks for."""

    caller: Caller
    role: str
    purpose: str
    size: Size
    # 0 is no cap, and None is a request that has no output.
    cap: int | None
    seconds: float
    # It only checks that the model answers, and is not sent if the model has since this time, on Redis's clock.
    check_after: float | None = None


class AlreadyUp(Exception):
    """A check was not needed."""


@dataclass(kw_only=True)
class Ticket:
    """Leave to send one request. Its holder fills in what came of it."""

    cap: int = 0
    # Whether the budget lowered the cap.
    squeezed: bool = False
    quirks: dict[str, str] = field(default_factory=dict)
    sent: bool = False
    # None after sending means that the call was lost, and it is charged in full.
    used: Tokens | None = None
    rate_limited: bool = False
    wait: float | None = None
    learnt: dict[str, str] = field(default_factory=dict)
    # Billionths of a dollar, once settled.
    cost: int = 0
    replied: bool = False
    # It is the one request that may try a model which is paused or in doubt.
    is_probe: bool = False
    failure: Fault | None = None
    # Once a failure is settled: whether its endpoint has ever answered, and times on Redis's clock.
    endpoint_failed: bool = False
    down_since: float | None = None
    settled_at: float = 0
    # In place of sending: the request, to wait for a batch.
    line: dict[str, Any] | None = None
    # Its line was made before the step was resumed, so what stopped it then may have been mended.
    is_old: bool = False


class Leave(Protocol):
    def ticket(self) -> AbstractContextManager[Ticket]: ...

    def sent(self) -> None: ...
