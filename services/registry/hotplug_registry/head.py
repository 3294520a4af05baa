"""The latest revision, read again only when the log has moved."""

from hotplug.data.revisions import Revision
from hotplug.transport.revisions import NEW_FLEET, RevisionLog
from hotplug.transport.wire import Wire


class Head:
    def __init__(self, wire: Wire) -> None:
        self.log = RevisionLog(wire)
        self.known = NEW_FLEET
        wire.connection.on_reconnect.append(self._forget)

    def _forget(self) -> None:
        """The log may have been restored from a backup."""
        self.known = NEW_FLEET

    async def read(self) -> Revision:
        known = self.known
        if await self.log.after(known.number) is None:
            return known
        self.known = await self.log.head()
        return self.known
