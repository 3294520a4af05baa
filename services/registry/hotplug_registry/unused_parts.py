"""Removes the parts of large invokes that never reached the queue, as when their caller died in between.

Nothing says whose they are, so no delete would find them.
"""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta

from hotplug.nats import dead_letters, jetstream, queue
from hotplug.nats.connection import NatsConnection
from hotplug.types.base import utc_now
from hotplug.types.errors import Unavailable

INTERVAL = timedelta(minutes=10)
TIME_TO_INVOKE = timedelta(hours=1)
"""How long a caller may take from the first part to the invoke."""


async def remove_unused_parts(nats: NatsConnection, after: int = 0, time_to_invoke: timedelta = TIME_TO_INVOKE) -> int:
    """Looks at the parts beyond that sequence number, and returns how far it has come."""
    too_old_for_queue = (await queue.first_stored(nats) or utc_now()) - time_to_invoke
    in_letters = None
    async for part in jetstream.messages(nats, "input", nats.names.subject("input.>"), after):
        if datetime.fromisoformat(part.time) >= too_old_for_queue:
            break
        if in_letters is None:
            in_letters = await dead_letters.names_of_parts(nats)
        if part.subject.split(".")[-2] not in in_letters:
            await jetstream.delete_message(nats, "input", part.seq)
        after = part.seq
    return after


async def keep_removing_unused_parts(nats: NatsConnection) -> None:
    after = 0
    while True:
        await asyncio.sleep(INTERVAL.total_seconds())
        with suppress(Unavailable):
            after = await remove_unused_parts(nats, after)
