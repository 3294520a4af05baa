"""The reference counter behind everything that must stay open while it is in use."""

import asyncio


class RefCount:
    """How many users something has. It belongs to one event loop, and takes no lock."""

    def __init__(self) -> None:
        self.count = 0
        self._unused: asyncio.Event | None = None
        """Made only for someone who waits, since most counters rise and fall with every run."""

    def acquire(self) -> None:
        self.count += 1

    def release(self) -> None:
        self.count -= 1
        if self.count == 0 and self._unused:
            self._unused.set()

    async def wait_until_unused(self) -> None:
        while self.count:
            self._unused = self._unused or asyncio.Event()
            self._unused.clear()
            await self._unused.wait()
