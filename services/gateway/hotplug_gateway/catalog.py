"""The agents and graphs that end users may know of: those that are `public`."""

import asyncio

from hotplug.nats.connection import NatsConnection
from hotplug.nats.revision_log import RevisionLog
from hotplug.registry.validation import resolve
from hotplug.types.errors import ComponentNotFound
from hotplug.types.ids import kind_of, name_of
from hotplug.types.revisions import Revision
from hotplug.types.specs import Descriptor


class PublicCatalog:
    """Reads the revision log itself, so that a change counts at once, and runs still need no registry."""

    def __init__(self, nats: NatsConnection) -> None:
        self._log = RevisionLog(nats)
        self._revision = self._log.new_fleet
        self._loading = asyncio.Lock()

    async def describe(self, component: str) -> Descriptor:
        """One that is not public looks exactly like one that does not exist."""
        revision = await self._latest()
        found = revision.descriptors.get(resolve(revision.entries, component) or "")
        if not (found and found.get("public")):
            raise ComponentNotFound(f"There is no public {kind_of(component)} {name_of(component)[:80]!r}.")
        return Descriptor.model_validate(found)

    async def components(self, kind: str) -> list[Descriptor]:
        descriptors = (await self._latest()).descriptors
        ids = sorted(id for id, found in descriptors.items() if found.get("public") and kind_of(id) == kind)
        return [Descriptor.model_validate(descriptors[id]) for id in ids]

    async def _latest(self) -> Revision:
        known = self._revision
        if not await self._log.is_head(known):
            async with self._loading:
                if self._revision is known or not await self._log.is_head(self._revision):
                    self._revision = await self._log.head()
        return self._revision
