"""A runtime's part in `hotplug migrate`: it comes to rest, and copies the data if the migration names it."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from hotplug.nats.connection import retry
from hotplug.scheduler.redis import RedisScheduler
from hotplug.scheduler.worker import Worker
from hotplug.service import presence
from hotplug.service.requests import as_hotplug_error
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.stores.migration.copying import Copier
from hotplug.stores.migration.movers import Mover
from hotplug.stores.migration.moves import open_movers
from hotplug.support.tasks import cancel_and_wait
from hotplug.types.base import Json
from hotplug.types.errors import Fenced, HotplugError, Unavailable, describe
from hotplug.types.ids import STORE_KINDS, kind_of
from hotplug.types.migrations import MigrationProgress, Stage
from hotplug.types.revisions import Migration, changed

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05


class MigrationParticipant:
    """Keeps the replica still for as long as its revision has a `migration`, and reports in its heartbeat."""

    def __init__(self, service: Service, watcher: RevisionWatcher, worker: Worker, scheduler: RedisScheduler) -> None:
        self._service = service
        self._watcher = watcher
        self._worker = worker
        self._scheduler = scheduler
        self._progress: MigrationProgress | None = None
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._watcher.on_commit.append(self._follow)
        self._service.reports.append(self._report)

    def _report(self) -> dict[str, Json]:
        return {"migration": self._progress}

    def _follow(self) -> None:
        migration = self._watcher.built.migration if self._watcher.built else None
        wanted_id = migration.id if migration else None
        present_id = self._progress.id if self._progress else None
        if wanted_id == present_id:
            return
        self._service.write_gate.is_open = migration is None
        self._progress = MigrationProgress(id=migration.id) if migration else None
        if self._task:
            self._task.cancel()
        if migration:
            self._task = self._service.tasks.spawn(self._take_part(migration, self._task))
        else:
            for wake in self._service.on_ready:
                wake()

    async def _take_part(self, migration: Migration, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await cancel_and_wait(earlier)
        await self._come_to_rest()
        await self._announce(stage="still")
        if migration.copier != self._service.id or not self._service.is_live:
            return
        try:
            # A runtime that appears meanwhile may have been frozen, and have written before it saw the hold.
            known: set[str] = set()
            while newcomers := await self._still_runtimes(migration) - known:
                known |= newcomers
                await self._copy(migration)
        except Exception as error:
            log.warning("The migration failed. %s", describe(error), exc_info=not isinstance(error, HotplugError))
            await self._announce(stage="failed", error=as_hotplug_error(error).info)
        else:
            await self._announce(stage="done", store=None)

    async def _come_to_rest(self) -> None:
        """Each run stops at the end of its present steps. No tool is cut short."""
        while not self._worker.is_idle or self._service.write_gate.inside:
            for attempt in self._worker.attempts.values():
                attempt.hand_over()
            await asyncio.sleep(POLL_SECONDS)

    async def _still_runtimes(self, migration: Migration) -> set[str]:
        """Returns their ids once every live runtime is still."""
        nats = self._service.nats
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(Unavailable):
                runtimes = [each for each in await presence.all_live_replicas(nats) if each.service == "runtime"]
                if not all(each.is_still_for(migration) for each in runtimes):
                    continue
                still = {self._service.id, *(each.id for each in runtimes)}
                if (await self._scheduler.backlog()).has_no_runtime_but(still):
                    return still

    async def _copy(self, migration: Migration) -> None:
        head = self._watcher.head
        builder = self._watcher.builder.component_builder
        after = changed(head.entries, migration.differences)
        options = {"readers": head.publishers, "abandon_data": migration.abandon_data}
        async with open_movers(builder, head.entries, after, **options) as movers:
            copier = Copier(movers, self._note, partial(self._require_in_force, migration))
            await copier.run(partial(self._may_overwrite, migration, movers))
        await self._scheduler.require_full_repair()  # The scheduler may move, and this one be stale when it returns.

    async def _require_in_force(self, migration: Migration) -> None:
        """While this replica was frozen, another may have finished the copy. The targets then hold live data."""
        head = self._watcher.head
        await retry(partial(head.update_if_older_than, self._service.settings.ack_wait / 4))
        if head.info is None or head.info.migration is None or head.info.migration.id != migration.id:
            raise Fenced(f"Migration {migration.id} has ended, or has gone to another runtime.")

    async def _may_overwrite(self, migration: Migration, movers: Mapping[str, Mover[Any, Any]], store: str) -> bool:
        """A store that this fleet has used before holds nothing but its own outdated data."""
        if migration.overwrite:
            return True
        identity = await movers[store].target.identity()
        return identity in await retry(self._former_identities)

    async def _former_identities(self) -> set[str]:
        revisions = self._watcher.log
        number = 0
        identities: set[str] = set()
        while info := await revisions.after(number):
            if any(kind_of(each.component) in (*STORE_KINDS, "alias") for each in info.differences):
                descriptors = (await revisions.get(number)).descriptors.values()
                identities.update(each["identity"] for each in descriptors if "identity" in each)
            number = info.number
        return identities

    def _note(self, stage: Stage, store: str, count: int) -> None:
        if self._progress:
            items = self._progress.items | {store: count}
            self._progress = self._progress.replace(stage=stage, store=store, items=items)

    async def _announce(self, **fields: Json) -> None:
        if self._progress:
            self._progress = self._progress.replace(**fields)
        await self._service.beat()
