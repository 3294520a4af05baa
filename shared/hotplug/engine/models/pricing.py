"""What tokens cost: by a provider's own `prices`, or else by the price list."""

import asyncio
from datetime import datetime
from importlib import import_module

from hotplug.types.messages import Usage
from hotplug.types.specs import Prices


async def load_price_list() -> None:
    """Does the slow import ahead of the first call, and off the event loop."""
    await asyncio.to_thread(import_module, "hotplug.engine.models.price_list")


def cost_of(
    provider: object, model: str | None, usage: Usage, time: datetime, *, configured: str | None = None
) -> float | None:
    """In US dollars, or None if no price is known.

    `model` is the one that the server said had answered. If that is not listed, the price is that of the model which
    was asked for: the provider's, or `configured` where there is no provider.
    """
    if prices := getattr(provider, "prices", None):
        return _at(Prices.model_validate(prices), usage)
    if not getattr(provider, "counts_tokens", True):  # Its usage is made up.
        return None
    for name in filter(None, (model, getattr(provider, "model", configured))):
        from hotplug.engine.models import price_list

        url = getattr(provider, "base_url", None)
        cached_for_an_hour = getattr(provider, "cache", None) == "1h"
        cost = price_list.cost(str(name), url, usage, time, cached_for_an_hour=cached_for_an_hour)
        if cost is not None:
            return cost
    return None


def _at(prices: Prices, usage: Usage) -> float:
    cached_price = prices.input if prices.cached is None else prices.cached
    write_price = prices.input if prices.cache_write is None else prices.cache_write
    uncached_tokens = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
    microdollars = (
        uncached_tokens * prices.input
        + usage.cached_tokens * cached_price
        + usage.cache_write_tokens * write_price
        + usage.output_tokens * prices.output
    )
    return round(microdollars / 1e6, 12)
