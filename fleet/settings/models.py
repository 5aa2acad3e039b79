"""`[endpoints.NAME]` and `[prices.MODEL]`."""

from pydantic import NonNegativeFloat, NonNegativeInt

from fleet.settings.section import Section


class Endpoint(Section):
    base_url: str
    api_key_env: str | None = None
    model: str | None = None
    requests_per_second: NonNegativeFloat = 5
    tokens_per_minute: NonNegativeInt = 0


class Price(Section):
    """Dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
