"""Private mode: a Redis and a worker that last as long as one command or script."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleet.client import Fleet


def private_fleet(fleet: "Fleet") -> AbstractContextManager["Fleet"]:
    """This fleet's roles and settings, on the private Redis and with a worker of its own."""
    from fleet.local.session import private_session  # only where it is used, since it needs a POSIX system

    return private_session(fleet)
