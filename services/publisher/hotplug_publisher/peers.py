"""Which replica delivers which run.

Two replicas on one run would lose nothing and keep its order, but would send its events twice. So each run has one
replica, by rendezvous hashing, and the others hand its notices on. Nothing else rests on their agreeing.
"""

import asyncio
from collections import defaultdict
from hashlib import blake2b

from hotplug.nats import outbox
from hotplug.nats.outbox import Notice, Notices
from hotplug.nats.requester import ask
from hotplug.service import presence
from hotplug.service.service import Service
from hotplug.types.base import Record
from hotplug.types.errors import HotplugError


class Peers:
    """The other publisher replicas that are ready, and the way to hand them their runs' notices."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._others: set[str] = set()

    async def refresh(self) -> None:
        service = self._service
        replicas = await presence.replicas(service.nats)
        self._others = {each.id for each in replicas if each.service == service.name and each.ready} - {service.id}

    async def share(self, publisher: str, notices: list[Notice]) -> list[Notice]:
        """Hands on the notices of other replicas' runs, and returns those that this replica must deliver."""
        if not self._others:
            return notices
        shares: dict[str, list[Notice]] = defaultdict(list)
        for notice in notices:
            shares[self._replica_for(notice.run_id)].append(notice)
        own = shares.pop(self._service.id, [])
        handing = (self._hand_on(peer, Notices(publisher=publisher, notices=share)) for peer, share in shares.items())
        for not_taken in await asyncio.gather(*handing):
            own += not_taken
        return own

    def _replica_for(self, run_id: str) -> str:
        def score(replica: str) -> bytes:
            return blake2b(f"{replica} {run_id}".encode()).digest()

        return max((self._service.id, *self._others), key=score)

    async def _hand_on(self, peer: str, share: Notices) -> list[Notice]:
        """Returns the notices if the peer does not take them."""
        nats = self._service.nats
        try:
            await ask(nats, nats.names.of_replica(peer, outbox.HAND_ON), share, Record, nats.settings.ack_wait / 4)
        except HotplugError:
            self._others.discard(peer)
            return share.notices
        return []
