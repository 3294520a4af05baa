"""The prices that ship with `genai-prices`. Importing this takes long, so it is done off the event loop."""

from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import genai_prices
from genai_prices.data_snapshot import get_snapshot

from hotplug.types.messages import Usage

get_snapshot()


def cost(model: str, url: object, usage: Usage, time: datetime, *, cached_for_an_hour: bool = False) -> float | None:
    """In US dollars, at the prices of that time; None for a model that is not listed."""
    if (vendor := _vendor(model, str(url) if url else None)) is None:
        return None
    used = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_tokens if cached_for_an_hour else 0,
    )
    with suppress(LookupError, ValueError):
        return float(genai_prices.calc_price(used, model, provider_id=vendor, genai_request_timestamp=time).total_price)
    return None


@lru_cache(maxsize=1024)
def _vendor(model: str, url: str | None) -> str | None:
    """Whose list has the model: the vendor at that address, or else the model's maker, as behind a proxy."""
    for address in (url, None):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(model.lower(), None, None, address)[0].id
    return None
