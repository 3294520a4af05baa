"""Keeps a replica that has slept through a migration from trusting what it then wrote to the old stores.

A migration waits for every runtime that has a heartbeat or a lease. One that is frozen has neither, and may thaw in
the middle of a write. So a write counts only once the replica knows that the fleet was neither held nor moved
before it.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from time import monotonic

from hotplug.code.versions import apart_from_code
from hotplug.nats.connection import retry
from hotplug.scheduler.interface import WrongWorker
from hotplug.scheduler.worker import Worker
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.types.errors import Fenced
from hotplug.types.ids import STORE_KINDS, kind_of
from hotplug.types.revisions import Entries
from hotplug.types.runs import RunRecord

DOUBT_SECONDS = 120
"""For how long after the run store has changed a write may still have gone to the old one."""


class WriteCheck:
    """Confirms writes to the run store. That takes no round trip, unless the replica has been out of touch."""

    def __init__(self, service: Service, watcher: RevisionWatcher, worker: Worker) -> None:
        self._service = service
        self._watcher = watcher
        self._worker = worker
        self._run_store: object = None
        self._moved_at = -inf
        watcher.on_commit.append(self._note_run_store)
        self._note_run_store()

    def _note_run_store(self) -> None:
        before, self._run_store = self._run_store, self._watcher.extensions.default("run_store")
        if before is not None and before is not self._run_store:
            self._moved_at = monotonic()

    async def catch_up(self) -> None:
        """Learns of a hold or of new stores. It waits for no other change, which may be one that does not build."""
        watcher = self._watcher
        head = watcher.head
        await head.update_if_older_than(self._service.settings.ack_wait / 4)
        if head.info is None or watcher.is_up_to_date:
            return
        built_entries = watcher.builder.component_set.live.entries
        if head.info.migration or _stores_in(head.entries) != _stores_in(built_entries):
            with suppress(WrongWorker):  # A worker of older code has caught up too when it says so.
                await watcher.catch_up()

    @property
    def _has_just_moved(self) -> bool:
        return monotonic() - self._moved_at < DOUBT_SECONDS

    async def _stored(self, run_id: str) -> RunRecord | None:
        with self._worker.queries() as queries:
            return await queries.stores.run.get(run_id)

    async def before_request(self) -> None:
        """For one that writes. It may have waited in the socket of a frozen replica."""
        await self.catch_up()
        self._service.write_gate.check_is_open()

    async def admitted(self, run_ids: Sequence[str]) -> list[bool]:
        """Whether each run is sure to have a record in the store that the fleet goes on with."""
        await self.catch_up()
        if not self._service.write_gate.is_open:  # The copy may have been made already.
            return [False] * len(run_ids)
        if self._has_just_moved:
            return [record is not None for record in await asyncio.gather(*map(self._stored, run_ids))]
        return [True] * len(run_ids)

    async def confirm_claim(self, claimed: RunRecord) -> bool:
        """See `Host`. A replica that freezes after this is fenced by the migration."""
        if claimed.abort:  # It only ends the run.
            return True
        await retry(self.catch_up)
        if self._has_just_moved:
            stored = await self._stored(claimed.run_id)
            if stored is None or (stored.attempt, stored.worker) != (claimed.attempt, claimed.worker):
                raise Fenced(f"Run {claimed.run_id} was claimed in a store that the fleet has left.")
        return self._service.write_gate.is_open


def _stores_in(entries: Entries) -> Entries:
    """Apart from the code of users' own stores, which changes with every other file's."""
    stores = {name: entry for name, entry in entries.items() if kind_of(name) in (*STORE_KINDS, "alias")}
    return {name: apart_from_code(entry) for name, entry in stores.items()}
