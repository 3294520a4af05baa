"""One publisher's notices, each held until what it tells of has been delivered."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from nats.aio.msg import Msg

from hotplug.nats import outbox
from hotplug.nats.outbox import Notice
from hotplug.nats.pull import Puller
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.support.tasks import Tasks, cancel_and_wait
from hotplug.types.errors import Unavailable
from hotplug.types.events import Event
from hotplug.types.ids import NO_RUN
from hotplug_publisher.delivery import PublisherDelivery
from hotplug_publisher.peers import Peers

PULL = 256
GATHER = 0.05
"""Seconds between pulls. Notices that come in one pull share their round trips to NATS and Redis."""
REST = 0.2
"""Seconds before each reading of a run's log. One reading then serves a short run, or several notices of a long one."""


class Feed:
    def __init__(self, name: str, service: Service, watcher: RevisionWatcher, peers: Peers) -> None:
        self.delivery = PublisherDelivery(name, service.nats, watcher.extensions)
        self._name = name
        self._nats = service.nats
        self._watcher = watcher
        self._peers = peers
        self._puller = Puller(service.nats, "outbox", name)
        self._held: dict[str, dict[int, Notice]] = {}
        """By run and by seq. Each run here has one task in `_deliveries`."""
        self._deliveries = Tasks()
        self._loops = [
            service.supervise(f"pull notices for {name}", self._pull_forever),
            service.supervise(f"hold notices for {name}", self._hold_forever),
        ]

    async def _pull_forever(self) -> None:
        watcher = self._watcher
        while True:
            if messages := await self._puller.pull(PULL if watcher.built is watcher.head else 0):
                with suppress(Unavailable):  # They are delivered again, to a replica that can build the head.
                    await watcher.catch_up()
                    self.take(await self._peers.share(self._name, list(map(_notice, messages))))
                await asyncio.sleep(GATHER)

    def take(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            if notice.run_id not in self._held:
                self._held[notice.run_id] = {}
                self._deliveries.spawn(self._deliver(notice.run_id))
            self._held[notice.run_id][notice.seq] = notice

    async def _deliver(self, run_id: str) -> None:
        """A reading of the log answers each notice that came before it began. Other events go one by one."""
        held = self._held[run_id]
        try:
            while held:
                if run_id != NO_RUN:
                    await asyncio.sleep(REST)
                answered = [held[min(held)]] if run_id == NO_RUN else list(held.values())
                await self.delivery.deliver(answered[0])
                await self._release(answered, b"+ACK")
        finally:
            del self._held[run_id]
            await self._tell(held.values(), b"-NAK")

    async def _hold_forever(self) -> None:
        """Of a run's notices only the last need be held, so a run that is stuck does not crowd out the rest."""
        while True:
            await asyncio.sleep(self._nats.settings.ack_wait / 4)
            for run_id, held in list(self._held.items()):
                if run_id != NO_RUN:
                    await self._release([held[seq] for seq in sorted(held)[:-1]], b"+ACK")
                await self._tell(held.values(), b"+WPI")

    async def _release(self, notices: list[Notice], verdict: bytes) -> None:
        for notice in notices:
            self._held[notice.run_id].pop(notice.seq, None)
        await self._tell(notices, verdict)

    async def _tell(self, notices: Iterable[Notice], verdict: bytes) -> None:
        for notice in list(notices):
            await self._nats.publish(notice.ack, verdict)

    async def stop(self, patience: float) -> None:
        """Gives deliveries that long to end, and leaves the rest to other replicas."""
        await cancel_and_wait(*self._loops)
        await self._tell(map(_notice, await self._puller.aclose()), b"-NAK")
        await self._deliveries.join(patience)
        await self._deliveries.aclose()


def _notice(message: Msg) -> Notice:
    seq = message.metadata.sequence.stream
    if message.subject.endswith(outbox.OUTSIDE):
        return Notice(seq=seq, ack=message.reply, run_id=NO_RUN, event=Event.decode(message.data))
    return Notice(seq=seq, ack=message.reply, run_id=message.data.decode())
