"""A change's only caller goes away during the registry's last read before the commit."""

import asyncio
from contextlib import aclosing

from hotplug.errors import Conflict
from hotplug.extensions.factories import FactoryRegistry
from hotplug.registry.validation import Validator
from hotplug.service.service import Service
from hotplug.types.revisions import Change
from hotplug_registry import callers, coordinator
from hotplug_registry.head import Head
from hotplug_registry.prepare import prepare_all
from tests.harness import Fleet

CHANGE = Change(id="late", put={"chat_provider:late": {"type": "scripted", "replies": ["Hi"]}})


async def test_the_change_is_not_committed(servers, tmp_path, monkeypatch):
    async with Fleet(servers, tmp_path) as fleet:
        nats = fleet.client.nats
        head = Head(nats)
        before = await head.read()
        read_next_revision = head.log.after

        async def drop_the_caller_and_read(number):
            caller.cancel()
            await asyncio.wait([caller])
            return await read_next_revision(number)

        async def prepare_and_patch_the_next_read(*arguments):
            """The log is read before the prepare too, and the caller must stay through those reads."""
            monkeypatch.setattr(head.log, "after", drop_the_caller_and_read)
            return await prepare_all(*arguments)

        monkeypatch.setattr(coordinator, "prepare_all", prepare_and_patch_the_next_read)
        monkeypatch.setattr(callers, "PATIENCE", 0)
        service = Service("registry", nats.settings)
        service.nats = nats
        validator = Validator(FactoryRegistry.installed(), nats.settings, fleet=True)
        changes = coordinator.ChangeCoordinator(service, head, validator)
        async with aclosing(service.tasks):
            caller = asyncio.create_task(changes.change(CHANGE))
            await asyncio.wait([caller])
            outcome = await changes._in_progress[CHANGE.id].outcome

        assert isinstance(outcome, Conflict)
        assert (await Head(nats).read()).number == before.number
