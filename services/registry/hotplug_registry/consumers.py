"""Makes the outbox's consumers match the publishers, after a registry died in the middle of a change."""

from time import monotonic

from hotplug.nats import outbox
from hotplug.nats.connection import NatsConnection
from hotplug_registry.head import Head

STRAY_SECONDS = 30
"""How long a consumer may have no publisher. Another registry may be about to commit its entry."""


class ConsumerRepair:
    """Opens the consumers that the latest revision's publishers lack, and closes those that have no publisher."""

    def __init__(self, nats: NatsConnection, head: Head) -> None:
        self._nats = nats
        self._head = head
        self._strays: dict[str, float] = {}
        """The consumers that no entry names, and since when."""

    async def run(self) -> None:
        head = await self._head.read()
        wanted = set(outbox.publishers(head.entries))
        found = set(await outbox.consumers(self._nats))
        await outbox.open_consumers(self._nats, wanted - found)
        self._strays = {name: self._strays.get(name, monotonic()) for name in found - wanted}
        for name, since in self._strays.items():
            if monotonic() - since > STRAY_SECONDS:
                await outbox.close_consumer(self._nats, name)
