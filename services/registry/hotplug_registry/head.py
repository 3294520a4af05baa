"""The latest revision, read again only when the log has moved."""

from hotplug.nats.connection import NatsConnection
from hotplug.nats.revision_log import RevisionLog
from hotplug.types.revisions import Revision


class Head:
    """A cache of the log's latest revision, with its descriptors."""

    def __init__(self, nats: NatsConnection) -> None:
        self.log = RevisionLog(nats)
        self.known = self.log.new_fleet

    async def read(self) -> Revision:
        known = self.known
        if await self.log.is_head(known):
            return known
        self.known = await self.log.head()
        return self.known
