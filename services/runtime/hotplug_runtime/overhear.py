"""Gives this replica's listeners the registry's events, wherever in the fleet those were made."""

from contextlib import suppress

from nats.aio.msg import Msg

from hotplug.data.events import Event
from hotplug.data.ids import NO_RUN
from hotplug.events.outside import announce
from hotplug.extensions.facade import Extensions
from hotplug.transport.wire import Wire


async def overhear(wire: Wire, extensions: Extensions) -> None:
    async def receive(message: Msg) -> None:
        with suppress(ValueError), extensions.pin() as pinned:
            await announce(pinned, [Event.decode(message.data)])

    await wire.nats.subscribe(wire.names.events(NO_RUN, "registry.>"), cb=receive)
