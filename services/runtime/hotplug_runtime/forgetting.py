"""The runtime's answer to `forget`: it adds what NATS holds of an owner to what the stores hold."""

import asyncio
from contextlib import suppress

from hotplug.engine.records.deletion import Deleter
from hotplug.engine.records.queries import RunQueries
from hotplug.nats import api, dead_letters, jetstream, large_payloads, queue
from hotplug.nats.connection import NatsConnection
from hotplug.plugins.context.index import DocumentIndex
from hotplug.scheduler.deleting import abort_and_wait, delete_run
from hotplug.scheduler.forgetting import Eraser
from hotplug.scheduler.worker import Worker
from hotplug.types.errors import CANCELLED, InvalidRequest, LimitExceeded, NotFound
from hotplug.types.parsing import read_object
from hotplug.types.requests import Forget
from hotplug_runtime.message import InvokeMessage

SECONDS_PER_REQUEST = 100


async def forget(nats: NatsConnection, worker: Worker, queries: RunQueries, request: Forget) -> api.Forgotten:
    """An owner may have more than one request can erase. The reply then says so, unless nothing at all was done."""
    eraser = Eraser(worker, queries, request)
    try:
        async with asyncio.timeout(SECONDS_PER_REQUEST):
            queued_until = await queue.last_stored(nats)
            await _drop_invokes(nats, queries, request)
            await eraser.erase(queued_until)
            await _delete_dead_letters(nats, worker, queries, request)
            await DocumentIndex(worker.extensions).delete_of_owner(request)
            await large_payloads.clear_transfers(nats)
    except TimeoutError:
        if not (eraser.cancelled or eraser.deleted):
            raise
        return api.Forgotten(runs=eraser.deleted, more=True)
    return api.Forgotten(runs=eraser.deleted)


async def _drop_invokes(nats: NatsConnection, queries: RunQueries, request: Forget) -> None:
    """Removes the owner's invokes from the queue. A frozen runtime may have one in hand, so each gets a tombstone."""
    end = (await jetstream.stream_state(nats, "invoke"))["last_seq"] + 1
    async for found in jetstream.messages(nats, "invoke", nats.names.subject("invoke.>"), before=end):
        if await _is_covered(nats, request, found.data):
            message = InvokeMessage.stored(found)
            await Deleter(queries).bar_invoke(message.run_id, message.time)
            await jetstream.delete_message(nats, "invoke", message.seq)
            await large_payloads.discard(nats, "input", message.data)


async def _delete_dead_letters(nats: NatsConnection, worker: Worker, queries: RunQueries, request: Forget) -> None:
    """The run of an invoke that could not be read has no owner, and its error may quote the invoke. It goes too."""
    async for letter in dead_letters.each(nats):
        if not await _is_covered(nats, request, letter.body.encode()):
            continue
        record = await queries.stores.run.get(letter.run_id)
        if record and record.created == letter.time and not record.tombstone:
            with suppress(NotFound):  # Another request has just deleted it.
                await abort_and_wait(worker, queries, [record], CANCELLED)
                await delete_run(worker, record.run_id, letter.time)
        await dead_letters.delete(nats, letter.seq)


async def _is_covered(nats: NatsConnection, request: Forget, invoke: bytes) -> bool:
    """Whether an invoke's body names the owner. It need not be a valid invoke."""
    limit = nats.settings.max_value_bytes
    with suppress(InvalidRequest, LimitExceeded, NotFound):
        body = read_object(await large_payloads.unpack(nats, "input", invoke, 4 * limit), limit)
        return request.covers(body.get("tenant"), body.get("user"))
    return False
