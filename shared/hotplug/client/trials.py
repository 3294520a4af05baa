"""A `Client`'s side of a backtest: it has the trial stored, and follows each case to its end."""

import asyncio
from collections.abc import Mapping

from hotplug.code.bundles import Bundle
from hotplug.code.requirements import requirements_of
from hotplug.manifest.manifest import Manifest
from hotplug.nats import api, requester
from hotplug.nats.bundle_store import BundleStore
from hotplug.nats.connection import NatsConnection
from hotplug.types.backtests import Comparison, RunCase, Trial
from hotplug.types.base import Json
from hotplug.types.errors import Unavailable
from hotplug.types.revisions import Change

CASE_TIMEOUT = 15
"""Seconds for one request. A runtime answers sooner, if only to say that the case is in progress."""
MAX_RESTARTS = 5
"""How often a case may be lost with its worker. Its own code may be what kills them."""


async def store_trial(nats: NatsConnection, manifest: Manifest, patience: float, **fields: Json) -> Trial:
    async def send(change: Change, bundles: Mapping[str, Bundle]) -> Trial:
        await asyncio.gather(*(BundleStore(nats).put(bundle, patience) for bundle in bundles.values()))
        timeout = 4 * nats.settings.prepare_timeout if requirements_of(change.put) else CASE_TIMEOUT
        return await requester.call(nats, api.TRIAL, change, timeout, patience)

    return await manifest.send(send, **fields)


async def run_case_in_fleet(nats: NatsConnection, patience: float, request: RunCase) -> Comparison | None:
    restarts = 0
    while True:
        try:
            progress = await requester.call(nats, api.RUN_CASE, request, CASE_TIMEOUT, patience)
        except Unavailable:
            restarts += 1
            if restarts >= MAX_RESTARTS:
                raise
            continue
        if progress.is_done:
            return progress.comparison
        request = request.replace(worker=progress.worker)
