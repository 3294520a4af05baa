"""The requests that go back to an earlier point of a thread: a rewind does so in place, and a fork in a new thread.

Both hold a place in the thread that they change, so that no turn starts meanwhile. Both can be sent again, and then
finish what was cut short. A `thread` here is a thread's key.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from secrets import token_hex
from typing import NamedTuple

from hotplug.engine.agent.withholding import turn_key
from hotplug.engine.records.queries import RunQueries
from hotplug.engine.threads.history import closed
from hotplug.engine.threads.state import copy_code_marks, reset_after_rewind
from hotplug.extensions.stores import BulkSessionStore, RewindableSessionStore, SessionStore, offers
from hotplug.scheduler.deleting import POLL_SECONDS, abort_and_wait, idle_thread
from hotplug.scheduler.interface import ALL_TURNS, Job
from hotplug.scheduler.jobs import thread_holder
from hotplug.scheduler.worker import Worker
from hotplug.types.errors import Cancelled, Conflict, InvalidRequest, NotFound, ThreadBusy, Unsupported
from hotplug.types.messages import ThreadEntry, Turn
from hotplug.types.requests import Fork
from hotplug.types.runs import Lease, RunRecord

REWOUND = Cancelled("The run was cancelled, because its thread was rewound.").info
COPY_BYTES = 256 * 1024
"""A fork writes the turns that it has read once they are this large together."""


class TurnId(NamedTuple):
    """Tells a turn from every other."""

    run_id: str
    began: datetime | None


@dataclass(frozen=True)
class Cut:
    """A thread's turns, split at the one that a request names."""

    kept: list[TurnId]
    dropped: list[TurnId]
    began: datetime | None
    """When the named turn was sent."""

    @property
    def kept_keys(self) -> set[str]:
        return {turn_key(*turn) for turn in self.kept}

    def later_runs(self, records: list[RunRecord], in_line: list[str]) -> list[RunRecord]:
        """The runs of the dropped turns, and those that have no turn yet and would put theirs after the cut."""
        kept = set(self.kept)
        dropped = set(self.dropped)

        def is_later(record: RunRecord) -> bool:
            if turns := _turns_of(record) & (kept | dropped):
                return turns <= dropped
            if dropped and record.run_id in in_line:
                return True
            return self.began is not None and record.created >= self.began

        return list(filter(is_later, records))


async def rewind(worker: Worker, thread: str, before: str) -> int:
    """Drops the turn of the run `before` and the later ones, and cancels their runs. Returns how many turns."""
    with worker.queries() as queries:
        session = queries.stores.session
        if not offers(session, RewindableSessionStore):
            raise Unsupported(
                f"{type(session).__name__} cannot drop turns, so nothing was changed. "
                "Give it the method of `RewindableSessionStore`, or fork the thread."
            )
        holder = thread_holder(f"rewind-{token_hex(8)}", thread)
        async with worker.leased(holder):
            named = await queries.stores.run.get(before)
            if named and named.rewound_at and named.thread_key == thread:
                return 0
            cut, later = await _end_later_runs(worker, queries, holder, thread, before)
            if cut.dropped:
                await reset_after_rewind(queries.stores, thread, cut.kept_keys)
                await session.truncate(thread, len(cut.kept))
            # The named run is marked last, since its mark says that the rewind is complete.
            for record in sorted(later, key=lambda record: record.run_id == before):
                with suppress(NotFound):
                    await queries.states.note_once(await queries.states.get(record.run_id), "rewound_at", worker.now())
    return len(cut.dropped)


async def _end_later_runs(
    worker: Worker, queries: RunQueries, holder: Job, thread: str, before: str
) -> tuple[Cut, list[RunRecord]]:
    """Cancels the runs after the cut, and returns once none of them can write its turn any more."""
    while True:
        line = await worker.scheduler.turns(holder.thread or "", ALL_TURNS)
        ahead = list(takewhile(lambda run_id: run_id != holder.run_id, line))
        # The records are read first, since a run stores its turn before its record says that it has ended.
        records = [record async for record in queries.each(f"thread:{thread}")]
        cut = await _cut(queries, thread, before)
        later = cut.later_runs(records, ahead)
        await worker.require_lease(holder)
        if unfinished := [record for record in later if not record.finished]:
            await abort_and_wait(worker, queries, unfinished, REWOUND)
        elif set(ahead) <= {record.run_id for record in records}:
            return cut, later
        else:  # Another request holds the thread, or a run ahead is about to get its record.
            await asyncio.sleep(POLL_SECONDS)


async def _cut(queries: RunQueries, thread: str, before: str) -> Cut:
    turns = [TurnId(turn.run_id, turn.began) async for turn in queries.each_turn(thread)]
    record = await queries.stores.run.get(before)
    if record is None or record.thread_key != thread or record.parent_run_id:
        # The turn has outlived its run, or is a fork's copy.
        places = [place for place, turn in enumerate(turns) if turn.run_id == before]
        if not places:
            raise NotFound(f"The thread has no turn of run {before}. Its messages say which run made each turn.")
        return Cut(turns[: places[-1]], turns[places[-1] :], turns[places[-1]].began)

    own = _turns_of(record)
    places = [place for place, turn in enumerate(turns) if turn in own]
    if not places:  # The run has left no turn, or a retry has replaced it.
        joined = record.delayed_until or record.created
        places = [place for place, turn in enumerate(turns) if turn.began and turn.began >= joined]
    place = min(places, default=len(turns))
    return Cut(turns[:place], turns[place:], record.created)


def _turns_of(record: RunRecord) -> set[TurnId]:
    """A run's own turn, and for a retry the one whose place it takes."""
    turns = {TurnId(record.run_id, record.created)}
    if replaced := record.replaced_turn:
        turns.add(TurnId(replaced.run_id, replaced.began))
    return turns


async def fork(worker: Worker, request: Fork) -> int:
    """Copies the turns before that of the run `before` to a new thread. Returns how many."""
    thread = request.thread_key
    new_thread = request.new_thread_key
    if new_thread == thread:
        raise InvalidRequest("`new_thread_id` is the thread's own id. To go back in place, rewind the thread.")
    in_use = Conflict("`new_thread_id` names a thread that is in use, so nothing was copied. Choose another id.")
    with worker.queries() as queries:
        cut = await _cut(queries, thread, request.before)
        try:
            async with idle_thread(worker, queries, new_thread) as (holder, records):
                copied = [TurnId(turn.run_id, turn.began) async for turn in queries.each_turn(new_thread)]
                if records or copied != cut.kept[: len(copied)]:
                    raise in_use
                await copy_code_marks(queries.stores, thread, new_thread, cut.kept_keys)
                entry = ThreadEntry(
                    thread_id=request.new_thread_id, tenant=request.tenant, user=request.user, updated=worker.now()
                )
                async for copies in _copies(queries, thread, entry, len(copied), len(cut.kept)):
                    await worker.require_lease(holder)
                    await _put_turns(queries.stores.session, new_thread, copies)
        except ThreadBusy:
            raise in_use from None
    return len(cut.kept)


async def _copies(
    queries: RunQueries, source: str, target: ThreadEntry, start: int, end: int
) -> AsyncIterator[dict[Lease, Turn]]:
    """Those turns of a thread, as the target is to have them, in batches."""
    copies: dict[Lease, Turn] = {}
    place = start
    size = 0
    async for turn in queries.each_turn(source, start):
        if place >= end:
            break
        copies[Lease(f"fork:{place}", 1)] = closed(turn).replace(thread=target)
        place += 1
        size += len(turn.encode())
        if size >= COPY_BYTES:
            yield copies
            copies = {}
            size = 0
    if copies:
        yield copies


async def _put_turns(session: SessionStore, thread: str, turns: dict[Lease, Turn]) -> None:
    if offers(session, BulkSessionStore):
        await session.put_many(thread, turns)
        return
    for lease, turn in turns.items():
        await session.put(thread, lease, turn)
