"""Keeps the invokes that wait in NATS from filling JetStream, which would stop heartbeats and deletes too.

A stream's own limit in bytes would reserve that much of the server for good. So instead the queue is shut while storage
is short, by a limit on a message's size that no invoke meets.
"""

import asyncio
from contextlib import suppress

from hotplug.nats import jetstream
from hotplug.nats.connection import NatsConnection
from hotplug.nats.storage import Storage
from hotplug.nats.streams import ensure_own_stream
from hotplug.types.errors import Unavailable

INTERVAL = 0.5
STREAMS = ("input", "invoke")
SHUT_MESSAGE_SIZE = 8
"""A runtime's note that it gave an invoke back still fits."""
NO_LIMIT = -1
HARMLESS_BYTES = 2**20
"""A queue this small stays open, whatever else has filled JetStream."""


async def keep_guarding_queue(nats: NatsConnection) -> None:
    """Any number of replicas may do this at once."""
    storage = Storage(nats)
    while True:
        with suppress(Unavailable):
            await _shut_or_open(nats, storage)
        await asyncio.sleep(INTERVAL)


async def _shut_or_open(nats: NatsConnection, storage: Storage) -> None:
    infos = {name: await jetstream.stream_info(nats, nats.names.stream(name)) for name in STREAMS}
    if not all(infos.values()):
        return
    waiting_bytes = sum(info["state"]["bytes"] for info in infos.values())
    has_backlog = infos["invoke"]["state"]["messages"] > 0 and waiting_bytes > HARMLESS_BYTES
    must_shut = has_backlog and not await storage.has_room_for_invokes()
    for name, info in infos.items():
        is_shut = info["config"].get("max_msg_size") == SHUT_MESSAGE_SIZE
        if is_shut != must_shut:
            limit = SHUT_MESSAGE_SIZE if must_shut else NO_LIMIT
            await ensure_own_stream(nats, name, {"max_msg_size": limit}, update=True)
