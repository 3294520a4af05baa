"""Reads and deletes what runs have stored."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from hotplug.data.base import decode
from hotplug.data.errors import NotFound, ThreadBusy
from hotplug.data.events import ENDINGS, Batch
from hotplug.data.ids import Position
from hotplug.data.requests import LARGEST_PAGE
from hotplug.data.runs import ACTIVE, FINISHED, Execution, MessagePage, RunPage, RunRecord, Status, thread_owner
from hotplug.engine.ledger import Ledger
from hotplug.engine.stores import Stores

PAGE_BYTES = 512 * 1024
"""A page of events ends here, so that it fits a NATS message unless one event alone does not."""


@dataclass(frozen=True)
class Lines:
    """A page of events as they are stored."""

    lines: list[bytes]
    more: bool
    status: Status
    end: Position
    """How far the log was read."""


@dataclass(frozen=True)
class Archive:
    stores: Stores
    ledger: Ledger

    async def get(self, run_id: str) -> RunRecord:
        """A child that had not ended when its root stopped has its root's status."""
        record = await self.ledger.get(run_id)
        if record.parent_run_id and not record.finished:
            root = await self.ledger.get(record.root_run_id)
            status = "cancelled" if root.status == "completed" else root.status
            return record.but(status=status, error=root.error, interrupts=root.interrupts)
        return record

    async def page(self, label: str, after: str | None, limit: int) -> RunPage:
        """Newest first."""
        limit = min(limit, LARGEST_PAGE)
        records = await self.stores.run.page(label, after, limit + 1)
        following = records[limit - 1].cursor if len(records) > limit else None
        return RunPage(runs=[record.info() for record in records[:limit]], next=following)

    async def each(self, label: str, before: datetime | None = None) -> AsyncIterator[RunRecord]:
        """Oldest first, up to those created at `before`."""
        after = None
        while records := await self.stores.run.page(label, after, 200, oldest_first=True):
            for record in records:
                if before and record.created >= before:
                    return
                yield record
            after = records[-1].cursor

    async def events(self, run_id: str, after: Position, limit: int = LARGEST_PAGE) -> Lines:
        """A child's events are those of its root's log that carry its id."""
        record = await self.get(run_id)
        while True:
            page = await self._root_events(record, after, min(limit, LARGEST_PAGE))
            if not record.parent_run_id:
                return page
            own = [line for line in page.lines if run_id.encode() in line and decode(line)["run"]["run_id"] == run_id]
            if own or not page.more:
                return Lines(own, page.more, page.status, page.end)
            after = page.end

    async def _root_events(self, record: RunRecord, after: Position, limit: int) -> Lines:
        batches: list[Batch] = []
        count = size = 0
        read = self.stores.runtime_event.read
        while (
            count <= limit
            and size <= PAGE_BYTES
            and (found := await read(record.root_run_id, after, limit + 1 - count))
        ):
            batches += found
            count += sum(len(batch.lines) for batch in found)
            size += sum(len(line) for batch in found for line in batch.lines)
            after = found[-1].end
        rows = [
            (Position(batch.attempt, seq), line)
            for batch in batches
            for seq, line in enumerate(batch.lines, batch.first_seq)
        ]
        kept = min(limit, _fitting([line for _, line in rows]))
        more, status = kept < len(rows) or size > PAGE_BYTES, record.status
        rows = rows[:kept]
        if rows and rows[-1][0].attempt > record.attempt and not record.parent_run_id:
            status = "running"
        # An ending is logged just before the record says so. Whoever reads it must find the record ready.
        last = rows and not (kept < count)
        if last and status == "running" and decode(rows[-1][1])["kind"] in ENDINGS:
            rows, more = rows[:-1], False
        return Lines([line for _, line in rows], more, status, rows[-1][0] if rows else after)

    async def messages(self, thread_id: str, after: int, limit: int) -> MessagePage:
        limit = min(limit, LARGEST_PAGE)
        turns = await self.stores.session.turns(thread_id, after, limit + 1)
        messages = [message.model_copy(update={"opaque": None}) for turn in turns[:limit] for message in turn.messages]
        return MessagePage(messages=messages, next=after + limit if len(turns) > limit else None)

    async def executions(self, run_id: str) -> list[Execution]:
        record = await self.ledger.get(run_id)
        found = await self.stores.execution.executions(record.root_run_id)
        return [each for each in found if run_id in (record.root_run_id, each.run_id)]

    async def artifacts(self, run_id: str) -> list[str]:
        return await self.stores.artifact.names((await self.ledger.get(run_id)).owner)

    async def artifact(self, run_id: str, name: str) -> bytes:
        if (data := await self.stores.artifact.get((await self.ledger.get(run_id)).owner, name)) is None:
            raise NotFound(f"Run {run_id} has no artifact {name[:256]!r}.")
        return data

    async def delete_thread(self, thread_id: str) -> int:
        """Deletes its history, runs, events, session data and artifacts. Returns how many runs there were."""
        records = [record async for record in self.each(f"thread:{thread_id}")]
        if busy := next((record for record in records if record.status in ACTIVE), None):
            raise ThreadBusy(f"Run {busy.run_id} is {busy.status} on this thread. Cancel it, or wait for it to end.")
        await self.stores.session.delete(thread_id)
        await self._delete_owned(thread_owner(thread_id))
        await self._delete_all(records)
        return len(records)

    async def expire(self, before: datetime) -> None:
        """Deletes the runs that finished before that time."""
        for label in ("marker", *(f"status:{status}" for status in FINISHED)):
            due: list[RunRecord] = []
            async for record in self.each(label, before):
                if record.updated < before:
                    due.append(record)
                if len(due) == 200:
                    await self._delete_all(due)
                    due = []
            await self._delete_all(due)

    async def _delete_all(self, records: list[RunRecord]) -> None:
        for start in range(0, len(records), 50):
            await asyncio.gather(*map(self.delete, records[start : start + 50]))

    async def delete(self, record: RunRecord) -> None:
        """The record goes last, so that a delete which is cut short is found and finished."""
        stores = self.stores
        for store in (stores.snapshot, stores.execution, stores.runtime_event):
            await store.delete(record.run_id)
        if record.thread_id is None:
            await self._delete_owned(record.owner)
        async for child in self.each(f"root:{record.run_id}"):
            await stores.run.delete(child)
        await stores.run.delete(record)

    async def _delete_owned(self, owner: str) -> None:
        await self.stores.session_data.delete(owner)
        await self.stores.artifact.delete(owner)


def _fitting(lines: list[bytes]) -> int:
    """How many lines fit a page; always at least one."""
    size = 0
    for index, line in enumerate(lines):
        if (size := size + len(line)) > PAGE_BYTES:
            return max(index, 1)
    return len(lines)
