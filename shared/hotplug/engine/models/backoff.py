"""Whether to try a provider again, and when."""

from random import uniform

from hotplug.support.retry import Backoff
from hotplug.types.errors import HotplugError, ProviderUnavailable

FIRST_PAUSE = 0.5
MAX_PAUSE = 8
MAX_RETRY_AFTER = 120
"""A provider that asks for more patience than this is given up on."""


def pause_before_retry(error: HotplugError, retried: int, retries: int) -> float | None:
    """Seconds to wait, never fewer than the provider asked for; or None to give up."""
    if not isinstance(error, ProviderUnavailable) or retried >= retries:
        return None
    if (asked := error.retry_after) is not None:
        return asked * uniform(1, 1.25) if asked <= MAX_RETRY_AFTER else None
    return Backoff(FIRST_PAUSE, MAX_PAUSE).pause(retried)
