"""Keeps one user from filling the queue."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from math import inf
from time import monotonic

from hotplug.client.client import Client
from hotplug.types.requests import MAX_PAGE_SIZE
from hotplug_gateway.problems import Overloaded
from hotplug_gateway.settings import PREFIX

MAX_USERS = 100_000
"""How many users a gateway keeps a count for. It forgets the one that has been quiet for longest."""
RECOUNT_INTERVAL = 0.25
"""Seconds for which a user who is at the cap is refused without asking the fleet again."""


@dataclass(slots=True)
class _Count:
    """What a gateway knows of one user's queued runs."""

    waiting: int = 0
    """The runs that the fleet last said were queued, and every invoke that this gateway has let in since."""
    sending: int = 0
    """The invokes on their way to the queue, which the fleet cannot count yet."""
    found_full: float = -inf
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class WaitingCap:
    """Counts each user's invokes, and asks the fleet how many still wait only when that count reaches the cap."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._counts: OrderedDict[tuple[str | None, str], _Count] = OrderedDict()

    @asynccontextmanager
    async def admitting(self, client: Client, tenant: str | None, user: str | None) -> AsyncIterator[None]:
        """Goes around the sending of an invoke, or raises `Overloaded`. An invoke with no user has no cap."""
        if user is None:
            yield
            return
        count = self._count_of(tenant, user)
        async with count.lock:
            if count.waiting >= self._cap and monotonic() - count.found_full > RECOUNT_INTERVAL:
                count.waiting = count.sending + await self._queued(client, tenant, user)
                if count.waiting >= self._cap:
                    count.found_full = monotonic()
            if count.waiting >= self._cap:
                raise Overloaded(
                    f"This user has {self._cap:,} runs waiting ({PREFIX}MAX_WAITING). "
                    "Wait until some have started, or cancel them."
                )
            count.waiting += 1
        count.sending += 1
        try:
            yield
        finally:
            count.sending -= 1

    def _count_of(self, tenant: str | None, user: str) -> _Count:
        count = self._counts.setdefault((tenant, user), _Count())
        self._counts.move_to_end((tenant, user))
        if len(self._counts) > MAX_USERS:
            self._counts.popitem(last=False)
        return count

    async def _queued(self, client: Client, tenant: str | None, user: str) -> int:
        """It stops counting at the cap."""
        limit = min(self._cap, MAX_PAGE_SIZE)
        queued = 0
        after = None
        while True:
            page = await client.runs(status="queued", tenant=tenant, user=user, after=after, limit=limit)
            queued += sum(run.tenant == tenant for run in page.runs)  # A filter with no tenant matches every tenant.
            after = page.next
            if after is None or queued >= self._cap:
                return queued
