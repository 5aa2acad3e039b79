"""The installed app: its system checks and its management command. It has no models."""

from django.apps import AppConfig
from django.core import checks

from fleet.contrib.django.checks import check_models, check_settings


class FleetConfig(AppConfig):
    name = "fleet.contrib.django"
    label = "fleet"
    verbose_name = "Fleet"

    def ready(self) -> None:
        checks.register(check_settings, "fleet")
        checks.register(check_models, "fleet", deploy=True)
