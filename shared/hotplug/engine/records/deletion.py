"""Removes what runs have stored: on request, which leaves a tombstone, or at the end of their retention.

A delete has three steps. The record is replaced by a tombstone, in one compare-and-set, and from then on the run can
be neither read, resumed, claimed nor admitted again. Then its data is erased. Last, the tombstone says so.

Only a run that was taken over can have a writer left, frozen in an earlier attempt. Its data is erased with the
fences kept, so that the stores still refuse that writer when it thaws.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from hotplug.engine.records.queries import RunQueries
from hotplug.engine.retry.keys import retry_id
from hotplug.extensions.stores import FencedDataStore, FencedDeleteStore, offers
from hotplug.stores.large_values import values_owner
from hotplug.types.runs import (
    DELETED,
    DELETING,
    FINISHED,
    Lease,
    RunRecord,
    Tombstone,
    run_data_key,
    thread_data_key,
    thread_digest,
)

BATCH = 50
"""How many runs are erased at once."""
ABANDONED_AFTER = timedelta(minutes=2)
"""By then a delete's request has timed out, so a tombstone whose data is still there has nobody working on it."""
_FOR_EVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Deleter:
    """Deletes runs and threads from one set of stores. A `thread` here is a thread's key."""

    queries: RunQueries

    async def mark(self, record: RunRecord, queued_until: datetime | None) -> RunRecord | None:
        """Replaces a root run's record by its tombstone. None if the record has changed since it was read."""
        thread = record.thread_key
        marked = RunRecord(
            run_id=record.run_id,
            root_run_id=record.run_id,
            status="cancelled",
            attempt=record.attempt if record.crashes else 0,
            ticket=record.ticket,
            origin=record.origin,
            retried_as=record.retried_as or await self._find_or_bar_retry(record),
            created=record.created,
            updated=record.updated,
            tombstone=Tombstone(thread=thread_digest(thread) if thread else None, queued_until=queued_until),
        )
        return await self.queries.states.swap(record, marked)

    async def _find_or_bar_retry(self, record: RunRecord) -> str | None:
        """For a run whose retry may be in the making, or was left so by a crash. Returns its id if it has a record.

        Otherwise that id gets a tombstone, so the retry is never made, and the steps that were copied for it go.
        """
        if record.retry_is_latest is None or record.retried_as:
            return None
        run_id = retry_id(record)
        ended = record.updated
        tombstone = Tombstone(queued_until=_FOR_EVER)
        barred = RunRecord(run_id=run_id, root_run_id=run_id, status="cancelled", created=ended, updated=ended)
        stored = await self.queries.stores.run.get(run_id)
        if stored is None or stored.is_marker:  # Attempt 1 fences the copying, which is done as attempt 0.
            stored, _ = await self.queries.states.create(barred.replace(attempt=1, tombstone=tombstone))
        if stored.tombstone is None:
            return run_id
        await self.erase(stored)
        return None

    async def erase(self, marked: RunRecord) -> None:
        """Erases the data of a run that has its tombstone. Doing so twice is harmless."""
        assert marked.tombstone
        if not marked.tombstone.erased:
            await self._erase_data(marked, keep_fences=marked.attempt > 0)
            await self.queries.states.swap(marked, marked.replace(tombstone=marked.tombstone.replace(erased=True)))

    async def bar_invoke(self, run_id: str, stored: datetime) -> None:
        """Keeps an invoke that the queue stored at that time from starting a run, unless it has started one."""
        marked = None
        while marked is None:
            record = await self.queries.states.get_or_mark(run_id)
            if record.tombstone:
                queued_until = max(stored, record.tombstone.queued_until or stored)
                tombstone = record.tombstone.replace(queued_until=queued_until)
                marked = await self.queries.states.swap(record, record.replace(tombstone=tombstone))
            elif record.is_marker and not record.schedule:
                marked = await self.mark(record, stored)
            else:
                return
        await self.erase(marked)

    async def erase_late_writes(self, late: RunRecord) -> None:
        """For a writer that finds its run deleted. It may have stored large values or children since the delete."""
        stores = self.queries.stores
        stored = await stores.run.get(late.run_id)
        if stored is None or stored.tombstone is None:
            return
        # While the tombstone says that data is left, no new run gets the id, and a crash here is made up for.
        unerased = stored.replace(tombstone=stored.tombstone.replace(erased=False))
        if marked := await self.queries.states.swap(stored, unerased):
            await self.erase(marked)
        if (thread := late.thread_key) is None:
            return
        if not await stores.session.turns(thread, 0, 1) and not await stores.run.page(f"thread:{thread}", None, 1):
            await self._erase_values(late.data_key, _fences_of(await self._tombstones_in(thread)))

    async def _tombstones_in(self, thread: str) -> list[RunRecord]:
        return [record async for record in self.queries.each(f"{DELETED}:{thread_digest(thread)}")]

    async def erase_thread(self, thread: str) -> None:
        """Erases a thread's history, session data and artifacts, and the data of its runs that have tombstones."""
        stores = self.queries.stores
        owner = thread_data_key(thread)
        marked = await self._tombstones_in(thread)
        leases = _fences_of(marked)
        await self._erase_owned(owner, leases)
        await self._erase_values(owner, leases)
        # The history goes last. Until then the thread is listed, so a `forget` that was cut short finds it again.
        await _delete(stores.session, thread, leases, partial(stores.session.open, thread))
        await _in_batches(self.erase, marked)

    async def finish_abandoned(self, now: datetime) -> None:
        """Erases the runs whose delete was cut short."""
        async for marked in self.queries.each(DELETING):
            if now - marked.updated > ABANDONED_AFTER:
                await self.erase(marked)

    async def expire(self, before: datetime) -> None:
        """Removes the runs that finished before that time, and the markers and tombstones that were left before it."""
        for label in ("marker", DELETED, *(f"status:{status}" for status in FINISHED)):
            due: list[RunRecord] = []
            async for record in self.queries.each(label, before):
                if record.updated < before and not await self._has_retry(record):
                    due.append(record)
                if len(due) == BATCH:
                    await _in_batches(self.remove, due)
                    due = []
            await _in_batches(self.remove, due)

    async def _has_retry(self, record: RunRecord) -> bool:
        """A retry's data goes by the first run's id, so no other run may get that id while the retry is kept."""
        retry = await self.queries.stores.run.get(record.retried_as) if record.retried_as else None
        return retry is not None and retry.tombstone is None

    async def remove(self, record: RunRecord) -> None:
        """Leaves nothing of a run. The record goes last, so that a removal which is cut short is found and finished."""
        await self._find_or_bar_retry(record)
        await self._erase_data(record, keep_fences=False)
        await self.queries.stores.run.delete(record)

    async def _erase_data(self, record: RunRecord, *, keep_fences: bool) -> None:
        stores = self.queries.stores
        run_id = record.run_id
        leases = [Lease(run_id, record.attempt)] if keep_fences else []
        await _delete(stores.execution, run_id, leases, lambda lease: stores.execution.put(lease, ()))
        await _delete(stores.snapshot, run_id, leases, stores.snapshot.open)
        await _delete(stores.runtime_event, run_id, leases, stores.runtime_event.open)
        thread_leases = [record.thread_lease] if keep_fences else []
        await self._erase_values(run_data_key(run_id), thread_leases)
        thread = record.tombstone.thread if record.tombstone else record.thread_id
        if thread is None and record.retried_as is None:  # Otherwise the thread or the retry has this data now.
            await self._erase_owned(record.data_key, thread_leases)
        async for child in self.queries.each(f"root:{run_id}"):
            await stores.run.delete(child)

    async def _erase_owned(self, owner: str, leases: Sequence[Lease]) -> None:
        for store in (self.queries.stores.session_data, self.queries.stores.artifact):
            await _delete_files(store, owner, leases)

    async def _erase_values(self, owner: str, leases: Sequence[Lease]) -> None:
        if (artifacts := self.queries.stores.large_values.artifacts) is not None:
            await _delete_files(artifacts, values_owner(owner), leases)


def _fences_of(marked: Sequence[RunRecord]) -> list[Lease]:
    """The leases that a thread keeps for its deleted runs. A retry shares its run's, and the later one counts."""
    leases = sorted(record.thread_lease for record in marked if record.attempt)
    return list({lease.run_id: lease for lease in leases}.values())


async def _delete_files(store: Any, owner: str, leases: Sequence[Lease]) -> None:
    if offers(store, FencedDataStore):
        await _delete(store, owner, leases, partial(store.fence, owner))
    else:
        await store.delete(owner)


async def _delete(store: Any, key: str, leases: Sequence[Lease], fence: Callable[[Lease], Awaitable[object]]) -> None:
    """Deletes what a store has under a key, and leaves the attempts before `leases` fenced."""
    if leases and offers(store, FencedDeleteStore):
        await store.delete_fenced(key, leases)
        return
    await store.delete(key)
    for lease in leases:
        await fence(lease)


async def _in_batches(work: Callable[[RunRecord], Awaitable[None]], records: Sequence[RunRecord]) -> None:
    for start in range(0, len(records), BATCH):
        await asyncio.gather(*map(work, records[start : start + BATCH]))
