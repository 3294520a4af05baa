"""Chores that any replica may do at any time: match the queue to the records, and enforce retention."""

import asyncio
import logging
import random
from datetime import timedelta

from hotplug.engine.queries import RunQueries
from hotplug.engine.states import reticketed
from hotplug.nats.connection import NatsConnection
from hotplug.service.service import Service
from hotplug.types.errors import HotplugError
from hotplug.types.runs import ACTIVE, RunRecord
from hotplug_runtime.host import FleetHost
from hotplug_runtime.message import Queued
from hotplug_runtime.turns import Turns

log = logging.getLogger(__name__)


async def sweep_forever(service: Service, host: FleetHost, turns: Turns) -> None:
    while True:
        await asyncio.sleep(service.settings.sweep_interval * random.uniform(0.5, 1.5))
        try:
            if service.ready:
                with host.runner.queries() as queries:
                    await _rescue(service.nats, host, queries)
                await turns.remove_acknowledged()
            if host.runner.extensions.run_stores:  # Also when Redis is full, as this is what makes room.
                with host.runner.queries() as queries:
                    await queries.expire(host.runner.now() - timedelta(seconds=service.settings.retention))
        except Exception as error:
            log.warning("The sweep stopped short: %s", error, exc_info=not isinstance(error, HotplugError))


async def _rescue(nats: NatsConnection, host: FleetHost, queries: RunQueries) -> None:
    quiet_since = host.runner.now() - timedelta(seconds=nats.settings.sweep_interval / 2)
    for status in ACTIVE:
        async for record in queries.each(f"status:{status}", quiet_since):
            if record.updated >= quiet_since or record.status not in ACTIVE:
                continue
            if record.abort and record.status == "running":
                await host.stop(record)
            if record.run_id in host.keeper.owned or await _has_message(nats, record):
                continue
            if record.status == "running" and await host.owner_says(record):
                continue
            if again := await queries.states.swap(record, reticketed(record)):
                log.warning("The message of run %s is gone. It is queued again.", record.run_id)
                await host.enqueue(again)


async def _has_message(nats: NatsConnection, record: RunRecord) -> bool:
    found = await nats.stored("invoke", seq=record.queue_seq) if record.queue_seq else None
    return found is not None and Queued.stored(found).ticket == record.ticket
