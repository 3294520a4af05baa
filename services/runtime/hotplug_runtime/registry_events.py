"""Gives this replica's listeners the registry's events, wherever in the fleet those were made."""

from contextlib import suppress

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from hotplug.events.system import announce
from hotplug.extensions.facade import Extensions
from hotplug.nats.connection import NatsConnection
from hotplug.types.events import Event
from hotplug.types.ids import NO_RUN


async def subscribe_registry_events(nats: NatsConnection, extensions: Extensions) -> Subscription:
    async def receive(message: Msg) -> None:
        with suppress(ValueError), extensions.pin() as pinned:
            await announce(pinned, [Event.decode(message.data)])

    return await nats.driver.subscribe(nats.names.events(NO_RUN, "registry.>"), cb=receive)
