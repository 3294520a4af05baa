"""What every type of publisher has in common."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated

from pydantic import PositiveFloat

from hotplug.events.redaction import Rules
from hotplug.types.errors import TimedOut
from hotplug.types.events import Event, EventFilter
from hotplug.types.specs import VERBATIM, Spec


class PublisherOptions(Spec):
    """What every type of publisher accepts."""

    filter: Annotated[EventFilter, VERBATIM] = EventFilter()
    """Which events it gets. With no `kinds`, that includes every token delta."""
    redact: Annotated[Rules, VERBATIM] = Rules()
    """What this target may not see, beyond secrets."""
    timeout: PositiveFloat = 15
    """Seconds that one delivery may take before it is tried again."""


class Publisher(ABC):
    """The base of the built-in publishers. It applies the entry's `redact` and `timeout` around `send`.

    Building one touches nothing, so a dry run leaves no trace, and a replica starts while a target is down.
    """

    batch = 1
    """How many events one call of `send` takes. A call that fails is repeated whole."""

    def __init__(self, options: PublisherOptions) -> None:
        self.filter = options.filter
        self._options = options

    async def open(self) -> None:  # noqa: B027 - most targets need nothing.
        """Makes the target ready, once the entry is committed."""

    @abstractmethod
    async def send(self, events: Sequence[Event]) -> None:
        """Returns once the target has them."""

    async def publish(self, events: Sequence[Event]) -> None:
        seconds = self._options.timeout
        events = [self._options.redact.apply(event) for event in events]
        for start in range(0, len(events), self.batch):
            try:
                async with asyncio.timeout(seconds) as limit:
                    await self.send(events[start : start + self.batch])
            except TimeoutError:
                if limit.expired():
                    raise TimedOut(f"The target did not answer within the entry's timeout ({seconds:g} s).") from None
                raise
