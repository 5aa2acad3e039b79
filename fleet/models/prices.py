"""What tokens cost: the settings' own prices first, then those of `genai-prices`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fleet.settings import Settings
from fleet.settings.models import Price

# Dollars for input tokens, output tokens, and those of the input that came from the provider's cache.
Tariff = Callable[[int, int, int], float]


def find_tariff(settings: Settings, endpoint: str, url: str, model: str) -> Tariff | None:
    if price := settings.prices.get(f"{endpoint}:{model}") or settings.prices.get(model):
        return partial(_stated, price)
    # An address that is not a known provider's may be a gateway to one, so the model's name alone is tried too.
    for address in (url, None):
        tariff = partial(_listed, model, address)
        with suppress(LookupError):
            # Some models are listed with no price, which is not the same as being free.
            if tariff(1000, 1000, 0) or model.endswith(":free"):
                return tariff
    return None


def _stated(price: Price, input_tokens: int, output_tokens: int, _cached: int) -> float:
    return (price.input * input_tokens + price.output * output_tokens) / 1e6


def _listed(model: str, url: str | None, input_tokens: int, output_tokens: int, cached: int) -> float:
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached)
    return float(calc_price(usage, model, provider_api_url=url).total_price)
