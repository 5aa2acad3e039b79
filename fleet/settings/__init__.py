"""The settings: one module for each group of tables."""

from fleet.settings.limits import RunLimits
from fleet.settings.load import load_settings
from fleet.settings.roles import Role
from fleet.settings.schema import Settings

__all__ = ["Role", "RunLimits", "Settings", "load_settings"]
