"""The callers who wait for one change."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from hotplug.nats.pulse import MAX_SILENCE
from hotplug.types.errors import Conflict

PATIENCE = 2 * MAX_SILENCE
"""Seconds in which a caller whose request was dropped would have asked again."""


class Callers:
    """Counts the requests that wait for one change, since a change that nobody waits for must not land.

    A registry drops its requests when it wakes from a freeze. By then the caller may have been refused by another
    registry, or have applied a newer manifest.
    """

    def __init__(self) -> None:
        self._count = 0
        self.someone_waits = asyncio.Event()
        self._last_left_at = monotonic()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._count += 1
        self.someone_waits.set()
        try:
            yield
        finally:
            self._count -= 1
            if not self._count:
                self.someone_waits.clear()
                self._last_left_at = monotonic()

    async def require_one(self) -> None:
        """Returns once a caller waits. Raises `Conflict` when nobody has for `PATIENCE` seconds."""
        try:
            async with asyncio.timeout(self._last_left_at + PATIENCE - monotonic()):
                await self.someone_waits.wait()
        except TimeoutError:
            raise Conflict("The registry was frozen during this change, and did not make it. Apply it again.") from None
