"""One registry removes a publisher, and another adds it again before the first has tidied up."""

from contextlib import aclosing

from hotplug.extensions.factories import FactoryRegistry
from hotplug.nats import outbox
from hotplug.registry.validation import Validator
from hotplug.service.service import Service
from hotplug.types.revisions import Change
from hotplug_registry.coordinator import ChangeCoordinator
from hotplug_registry.head import Head
from tests.harness import Fleet

PUBLISHER = "event_publisher:audit"
ENTRY = {"type": "jetstream", "stream": "AUDIT", "subject": "audit"}


async def test_its_consumer_is_kept(servers, tmp_path, monkeypatch):
    async with Fleet(servers, tmp_path) as fleet:
        nats = fleet.client.nats
        await fleet.client.register(PUBLISHER, ENTRY)

        async def add_again(nats, events):
            await fleet.client.register(PUBLISHER, ENTRY)
            fleet.live("registry")[0].kill()  # Or it would open a new consumer, and hide the loss.

        monkeypatch.setattr(outbox, "announce", add_again)
        service = Service("registry", nats.settings)
        service.nats = nats
        validator = Validator(FactoryRegistry.installed(), nats.settings, fleet=True)
        async with aclosing(service.tasks):
            removed = await ChangeCoordinator(service, Head(nats), validator).change(Change(remove=[PUBLISHER]))

        assert (removed.revision, (await Head(nats).read()).number) == (2, 3)
        assert await outbox.consumers(nats) == ["audit"]
