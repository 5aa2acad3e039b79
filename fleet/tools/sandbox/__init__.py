"""Running a model's code. This file imports nothing, since each call's host process loads the package."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleet.settings import Settings


def describe_sandbox(settings: "Settings") -> str:
    """Which sandbox is in use, and why. SettingsError if the one that the settings ask for does not work."""
    from fleet.tools.sandbox.choice import choose

    return choose(settings).summary
