"""One publisher's notices, each held until what it tells of has been delivered."""

import asyncio
from collections.abc import Iterable

from nats.aio.msg import Msg

from hotplug.nats import outbox
from hotplug.nats.outbox import Notice
from hotplug.nats.pull import EXPIRY, Puller
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.support.tasks import Tasks, cancel_and_wait
from hotplug.types.errors import Unavailable
from hotplug.types.events import Event
from hotplug.types.ids import NO_RUN
from hotplug_publisher.forwarder import LogForwarder
from hotplug_publisher.peers import Peers

PULL_SIZE = 256
PULL_INTERVAL = 0.05
"""Seconds between pulls. Notices that come in one pull share their round trips to NATS and Redis."""
BUSY_EXPIRY = 0.005
"""While notices keep coming, a pull takes only those that are waiting. Each later one would wake the process."""
READ_DELAY = 0.2
"""Seconds before each reading of a run's log. One reading then serves a short run, or several notices of a long one."""

_ACK = b"+ACK"
_NAK = b"-NAK"
_IN_PROGRESS = b"+WPI"


class Feed:
    """Pulls one publisher's notices from the outbox, and acknowledges each once its events have been delivered.

    A notice says that a run's log has grown, or carries an event that belongs to no run.
    """

    def __init__(self, name: str, service: Service, watcher: RevisionWatcher, peers: Peers) -> None:
        self.forwarder = LogForwarder(name, service.nats, watcher.extensions)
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
        messages: list[Msg] = []
        while True:
            up_to_date = watcher.is_up_to_date
            messages = await self._puller.pull(PULL_SIZE if up_to_date else 0, BUSY_EXPIRY if messages else EXPIRY)
            if not messages:
                continue
            notices = [_notice(message) for message in messages]
            try:
                await watcher.catch_up()
            except (Unavailable, asyncio.CancelledError) as error:  # They go to a worker that can build the head.
                await self._reply(notices, _NAK)
                if isinstance(error, asyncio.CancelledError):
                    raise
            else:
                self.take(await self._peers.share(self._name, notices))
            await asyncio.sleep(PULL_INTERVAL)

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
                if run_id == NO_RUN:
                    answered = [held[min(held)]]
                else:
                    await asyncio.sleep(READ_DELAY)
                    answered = list(held.values())
                await self.forwarder.forward(answered[0])
                await self._acknowledge(answered)
        finally:
            del self._held[run_id]
            await self._reply(held.values(), _NAK)

    async def _hold_forever(self) -> None:
        """Of a run's notices only the last need be held, so a run that is stuck does not crowd out the rest."""
        while True:
            await asyncio.sleep(self._nats.settings.ack_wait / 4)
            for run_id, held in list(self._held.items()):
                if run_id != NO_RUN:
                    await self._acknowledge([held[seq] for seq in sorted(held)[:-1]])
                await self._reply(held.values(), _IN_PROGRESS)

    async def _acknowledge(self, notices: list[Notice]) -> None:
        for notice in notices:
            self._held[notice.run_id].pop(notice.seq, None)
        await self._reply(notices, _ACK)

    async def _reply(self, notices: Iterable[Notice], reply: bytes) -> None:
        for notice in list(notices):
            await self._nats.publish(notice.ack, reply)

    async def stop(self, grace: float) -> None:
        """Gives deliveries that long to end, and leaves the rest to other replicas."""
        await cancel_and_wait(*self._loops)
        await self._reply(map(_notice, await self._puller.aclose()), _NAK)
        await self._deliveries.join(grace)
        await self._deliveries.aclose()


def _notice(message: Msg) -> Notice:
    seq = message.metadata.sequence.stream
    if message.subject.endswith(outbox.OUTSIDE):
        return Notice(seq=seq, ack=message.reply, run_id=NO_RUN, event=Event.decode(message.data))
    return Notice(seq=seq, ack=message.reply, run_id=message.data.decode())
