"""Erases all that a tenant or a user has in the stores.

It is made of cancels and deletes, so each run leaves a tombstone, and what keeps a deleted run from coming back holds
here too. Whatever names data is removed after that data. So asking again finishes what was cut short.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime

from hotplug.engine.ctx.user_memory import erase_memory, listable
from hotplug.engine.records.deletion import BATCH, Deleter
from hotplug.engine.records.queries import RunQueries
from hotplug.engine.reports.runs import search_pages
from hotplug.extensions.stores import Ledger, ListableSessionStore, offers
from hotplug.scheduler.deleting import abort_and_wait, delete_run, delete_thread
from hotplug.scheduler.worker import Worker
from hotplug.types.errors import CANCELLED, Conflict, NotFound, ThreadBusy, Unsupported
from hotplug.types.requests import Forget
from hotplug.types.run_filter import RunFilter
from hotplug.types.runs import DELETING, RunRecord, Status
from hotplug.types.threads import ListThreads, cursor_of, key_of

UNFINISHED: tuple[Status, ...] = ("queued", "running", "interrupted")
"""In the order of cancelling, so that a thread's next turn does not start when the one before it ends."""


class Eraser:
    """Carries out one `forget`. Making one raises `Unsupported` if the stores cannot do that."""

    def __init__(self, worker: Worker, queries: RunQueries, request: Forget) -> None:
        self.cancelled = 0
        self.deleted = 0
        """How many runs so far."""
        self._worker = worker
        self._queries = queries
        self._request = request
        self._session_data = listable(queries.stores.session_data)
        sessions = queries.stores.session
        if not offers(sessions, ListableSessionStore):
            raise Unsupported(
                f"{type(sessions).__name__} cannot list an owner's threads, so nothing was erased. "
                "Give it the method of `ListableSessionStore`."
            )
        self._sessions = sessions

    async def erase(self, queued_until: datetime | None = None) -> None:
        """See `Tombstone` for `queued_until`."""
        deleter = Deleter(self._queries)
        async for marked in self._queries.each(DELETING):  # A tombstone names no owner, so these may be anyone's.
            await deleter.erase(marked)
        while True:
            with suppress(Conflict, ThreadBusy, NotFound):  # A run has begun since, or another request has deleted one.
                while await self._cancel_runs():  # One may have started another before it ended.
                    pass
                await self._delete_runs(queued_until)
                await self._delete_threads(queued_until)
                break
        await erase_memory(self._session_data, self._request.tenant, self._request.user)
        ledger = self._queries.stores.run
        if offers(ledger, Ledger):
            await ledger.anonymize_usage(self._request.tenant, self._request.user)

    async def _cancel_runs(self) -> bool:
        """Whether there were any."""
        before = self.cancelled
        for status in UNFINISHED:
            async for records in self._runs(status):
                await abort_and_wait(self._worker, self._queries, records, CANCELLED)
                self.cancelled += len(records)
        return self.cancelled > before

    async def _delete_runs(self, queued_until: datetime | None) -> None:
        """A run on a thread goes with its thread."""
        async for records in self._runs():
            threads = {record.thread_key for record in records if record.thread_key}
            deletes = [delete_thread(self._worker, thread, queued_until) for thread in threads]
            deletes += [self._delete_run(record, queued_until) for record in records if not record.thread_key]
            for tombstones in await asyncio.gather(*deletes):
                self.deleted += len(tombstones)

    async def _delete_run(self, record: RunRecord, queued_until: datetime | None) -> list[RunRecord]:
        with suppress(NotFound):  # Its retention has just ended.
            return await delete_run(self._worker, record.run_id, queued_until)
        return []

    async def _delete_threads(self, queued_until: datetime | None) -> None:
        """Those that have no runs: forks, and threads that have outlived theirs."""
        request = self._request
        listing = ListThreads(tenant=request.tenant, user=request.user, limit=BATCH)
        while found := await self._sessions.threads(listing):
            threads = [key_of(entry) for entry, _ in found if request.covers(entry.tenant, entry.user)]
            await asyncio.gather(*(delete_thread(self._worker, thread, queued_until) for thread in threads))
            listing = listing.replace(after=cursor_of(found[-1].entry))

    async def _runs(self, status: Status | None = None) -> AsyncIterator[list[RunRecord]]:
        request = self._request
        filter = RunFilter(tenant=request.tenant, user=request.user, status=status)
        async for records in search_pages(self._queries.stores.run, filter, BATCH):
            if own := [record for record in records if request.covers(record.tenant, record.user)]:
                yield own
