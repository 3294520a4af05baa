"""Chores that any replica may do at any time: match the queue to the records, and enforce retention."""

import asyncio
import logging
import random
from datetime import timedelta

from hotplug.data.errors import HotplugError
from hotplug.data.runs import ACTIVE, RunRecord
from hotplug.engine.archive import Archive
from hotplug.engine.ledger import reticketed
from hotplug.hosting.service import Service
from hotplug.transport.wire import Wire
from hotplug_runtime.host import FleetHost
from hotplug_runtime.message import Queued
from hotplug_runtime.turns import Turns

log = logging.getLogger(__name__)


async def sweep_forever(service: Service, host: FleetHost, turns: Turns) -> None:
    while True:
        await asyncio.sleep(service.settings.sweep_interval * random.uniform(0.5, 1.5))
        try:
            if service.ready:
                with host.runner.archive() as archive:
                    await _rescue(service.wire, host, archive)
                await turns.remove_acknowledged()
            if host.runner.extensions.run_stores:  # Also when Redis is full, as this is what makes room.
                with host.runner.archive() as archive:
                    await archive.expire(host.runner.now() - timedelta(seconds=service.settings.retention))
        except Exception as error:
            log.warning("The sweep stopped short: %s", error, exc_info=not isinstance(error, HotplugError))


async def _rescue(wire: Wire, host: FleetHost, archive: Archive) -> None:
    quiet_since = host.runner.now() - timedelta(seconds=wire.settings.sweep_interval / 2)
    for status in ACTIVE:
        async for record in archive.each(f"status:{status}", quiet_since):
            if record.updated >= quiet_since or record.status not in ACTIVE:
                continue
            if record.abort and record.status == "running":
                await host.stop(record)
            if record.run_id in host.keeper.owned or await _has_message(wire, record):
                continue
            if record.status == "running" and await host.owner_says(record):
                continue
            if again := await archive.ledger.swap(record, reticketed(record)):
                log.warning("The message of run %s is gone. It is queued again.", record.run_id)
                await host.enqueue(again)


async def _has_message(wire: Wire, record: RunRecord) -> bool:
    found = await wire.stored("invoke", seq=record.queue_seq) if record.queue_seq else None
    return found is not None and Queued.stored(found).ticket == record.ticket
