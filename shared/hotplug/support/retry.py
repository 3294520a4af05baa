"""Trying again, with pauses that grow.

This is not tenacity because it wraps writes that every run makes, and tenacity costs about 20 µs a call.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

_MAX_DOUBLINGS = 32


@dataclass(frozen=True)
class Backoff:
    """Pauses that double from `first` to `longest` seconds."""

    first: float
    longest: float

    def pause(self, retries: int) -> float:
        """The next pause after that many retries. Up to half is taken off at random, so that callers spread out."""
        full = min(self.first * 2.0 ** min(retries, _MAX_DOUBLINGS), self.longest)
        return full * random.uniform(0.5, 1)


async def retry_on(
    errors: type[Exception], work: Callable[[], Awaitable[T]], backoff: Backoff, patience: float | None = None
) -> T:
    """Calls `work` until it raises none of `errors`. After `patience` seconds, if given, the last error is raised."""
    began = monotonic()
    retries = 0
    while True:
        try:
            return await work()
        except errors:
            if patience is not None and monotonic() - began >= patience:
                raise
        await asyncio.sleep(backoff.pause(retries))
        retries += 1
