"""A publisher replica whose NATS user loses a permission."""

from contextlib import aclosing
from secrets import token_hex

from hotplug.nats import outbox
from hotplug.nats.connection import NatsConnection
from hotplug.nats.streams import provision
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.types.errors import PermissionDenied
from hotplug.types.events import EventFilter
from hotplug.types.settings import Settings
from hotplug_publisher.feed import Feed
from hotplug_publisher.peers import Peers
from tests.harness import eventually
from tests.harness.lone_worker import lone_worker
from tests.plugins.publishers.support import made_up


class Audit:
    filter = EventFilter()

    def __init__(self):
        self.events = []

    async def publish(self, events):
        self.events += events


async def test_a_denial_makes_it_unready_and_it_delivers_once_it_is_allowed_again(servers, monkeypatch):
    async def denied(number):
        raise PermissionDenied("NATS does not let this user read the revision log.")

    settings = Settings(nats_url=servers.nats_url, namespace=f"t{token_hex(4)}", ack_wait=1)
    nats = await NatsConnection.open(settings, "test")
    await provision(nats, update=False)
    await outbox.open_consumers(nats, ["audit"])
    async with aclosing(nats), lone_worker(nats, "publisher") as service, RevisionWatcher(service, []) as watcher:
        await service.check()
        watcher.extensions.event_publishers.register("audit", audit := Audit())
        feed = Feed("audit", service, watcher, Peers(service))

        with monkeypatch.context() as patch:
            patch.setattr(watcher.log, "after", denied)
            await outbox.announce(nats, [event := made_up()])
            await eventually(lambda: "does not let this user" in (service.state().problem or ""))

        await eventually(lambda: audit.events and service.ready)
        assert audit.events[0].id == event.id
        await feed.stop(0)
