"""Takes what an attempt adds to its journal to the stores, and then to the run's readers.

The steps decide what happened, so they are stored first. Executions, children's records, the thread's turn and the
events follow from them, and each can be written twice without harm. So recovery only applies the last commit again.
An event is published once it is stored. Token deltas alone go out at once, and are stored with the next commit.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from hotplug.engine.journal import Journal, Phase, Uncommitted
from hotplug.events.pipeline import Readers
from hotplug.stores.selection import Stores
from hotplug.types.charges import total_cost
from hotplug.types.errors import Conflict, DataLoss, Fenced
from hotplug.types.events import Batch, Event
from hotplug.types.ids import Position
from hotplug.types.runs import RunRecord
from hotplug.types.steps import Commit, Step, ThreadTurn

DELTA_DELAY = 0.2
"""Seconds that a published delta may wait to be stored."""
MAX_DELTAS = 512
"""That many deltas are stored without waiting."""

_SHARED_WITH_CHILDREN = {
    "root_run_id",
    "thread_id",
    "tenant",
    "user",
    "plan",
    "priority",
    "attempt",
    "revision",
    "replica",
}


class EventSink(Protocol):
    """Where a host takes a run's events."""

    async def publish(self, events: Sequence[Event], lines: Sequence[bytes]) -> None:
        """Sends events to live readers, who can do without them. `lines` are the same events, encoded."""

    def logged(self, run_id: str) -> None:
        """The run's log has grown."""


class Committer:
    """Stores one attempt's journal, one commit at a time. What the run adds meanwhile goes into the next commit.

    The run goes on while a commit is on its way, and waits for one only in `Journal.flush`.
    """

    def __init__(self, record: RunRecord, journal: Journal, stores: Stores, readers: Readers, sink: EventSink) -> None:
        self.steps_stored = 0
        self._record = record
        self._journal = journal
        self._stores = stores.for_run(record)
        self._readers = readers
        self._sink = sink
        self._write_at_once = self._stores.joint_writer()
        self._delta_timer: asyncio.TimerHandle | None = None

    async def recover(self) -> Position:
        """Fences earlier attempts, loads their steps, and applies their last commit again. Returns the log's end."""
        stores = self._stores
        lease = self._journal.lease
        (lines, last_events), log_end, _ = await asyncio.gather(
            stores.snapshot.open(lease),
            stores.runtime_event.open(lease),
            stores.fence_thread_data(self._record),
        )
        steps = self._journal.restore(lines)
        self.steps_stored = len(steps)

        # The stores do not say where the last commit began, so this repeats what follows from all the steps.
        await stores.execution.put(lease, [step.execution for step in steps if step.execution])
        missing = last_events.after(log_end) if last_events else None
        if missing is not None and missing.lines:
            await self._store_children(_latest_of_children(steps))
            with suppress(Conflict):  # The store has lost the events before these, and the gap cannot be closed.
                await stores.runtime_event.append(lease, missing)
                return missing.end
        return log_end

    async def commit_until_closed(self) -> None:
        """Commits and publishes for as long as the run works. The last commit is left to `commit`."""
        journal = self._journal
        try:
            while journal.phase is not Phase.CLOSED:
                journal.changed.clear()
                if journal.uncommitted.due or len(journal.uncommitted.events) >= MAX_DELTAS:
                    await self.publish(await self.commit())
                elif journal.uncommitted.events:
                    self._start_delta_timer()
                    await self.publish(journal.uncommitted)
                await journal.changed.wait()
        finally:
            self._stop_delta_timer()

    def _start_delta_timer(self) -> None:
        if self._delta_timer is None:
            self._delta_timer = asyncio.get_running_loop().call_later(DELTA_DELAY, self._journal.commit_soon)

    def _stop_delta_timer(self) -> None:
        if self._delta_timer:
            self._delta_timer.cancel()
            self._delta_timer = None

    async def commit(self, turn: ThreadTurn | None = None) -> Uncommitted:
        """Stores all that is new in the journal, and returns it for `publish`."""
        journal = self._journal
        if journal.failure:
            raise journal.failure
        self._stop_delta_timer()
        new, journal.uncommitted = journal.uncommitted, Uncommitted()
        first_seq = journal.last_seq - len(new.events) + 1
        commit = Commit(
            lease=journal.lease,
            position=self.steps_stored,
            steps=new.step_lines,
            events=Batch(journal.lease.attempt, first_seq, new.event_lines),
            executions=[step.execution for step in new.steps if step.execution],
            children=_latest_of_children(new.steps),
            turn=turn,
        )
        await self._apply(commit, is_last=journal.phase is Phase.CLOSED)
        self.steps_stored += len(new.steps)
        if new.events:
            self._sink.logged(journal.lease.run_id)
        return new

    async def publish(self, new: Uncommitted) -> None:
        """Sends out the events that have not gone yet, and wakes those who waited for the commit."""
        events = new.events[new.published :]
        lines = new.event_lines[new.published :]
        new.published = len(new.events)
        waiters = new.waiters.copy()  # Those who come during the awaits below must wait for a commit.
        if events:
            await self._readers.deliver(events)
            await self._sink.publish(events, lines)
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def _apply(self, commit: Commit, *, is_last: bool) -> None:
        """Writes a commit in one go where the stores share a server, and otherwise to one store after the other."""
        if self._write_at_once and not commit.children:
            with suppress(Conflict):  # Something is missing. Writing to each store in turn shows what.
                return await self._write_at_once(commit)

        # The events go along with their steps, so that a successor can log them if this attempt dies in between.
        no_events = Batch(commit.events.attempt, commit.events.end.seq + 1, ())
        await self._store_steps(commit.position, commit.steps, commit.events if commit.steps else no_events)
        if commit.executions:
            await self._stores.execution.put(commit.lease, commit.executions)
        if commit.children:
            await self._store_children(commit.children)
        if commit.turn:
            await self._stores.session.put(*commit.turn)
        if commit.events.lines:  # Last, so that whoever reads an event finds all that it tells of.
            await self._stores.runtime_event.append(commit.lease, commit.events)
        if is_last and commit.steps:  # No later commit will replace the copy of the events.
            await self._store_steps(commit.position + len(commit.steps), (), no_events)
        return None

    async def _store_steps(self, position: int, steps: Sequence[bytes], events: Batch) -> None:
        try:
            await self._stores.snapshot.append(self._journal.lease, position, steps, events)
        except Conflict:
            raise steps_lost(self._record) from None

    async def _store_children(self, steps: Sequence[Step]) -> None:
        await asyncio.gather(*map(self._store_child, steps))

    async def _store_child(self, step: Step) -> None:
        """A compare-and-set on the child's record, whose `attempt` is its fence."""
        new = self._child_record(step)
        stored = None
        while not await self._stores.run.swap(stored, new):
            stored = await self._stores.run.get(new.run_id)
            if stored is None:
                continue
            if stored.attempt > new.attempt:
                raise Fenced(f"Attempt {stored.attempt} owns run {new.root_run_id}.")
            if stored.finished:
                return
            new = new.replace(created=stored.created, version=stored.version + 1)

    def _child_record(self, step: Step) -> RunRecord:
        child = step.child
        assert child
        record = RunRecord(
            **self._record.model_dump(include=_SHARED_WITH_CHILDREN),
            run_id=child.run_id,
            parent_run_id=child.parent_run_id,
            component=child.component,
            tags=child.tags,
            status="running",
            created=child.started,
            updated=self._journal.now(),
        )
        if step.kind != "result":
            return record
        status = "failed" if step.error else "completed"
        return record.replace(
            status=status,
            output=step.value,
            error=step.error,
            usage=self._journal.usage(step.key),
            cost_usd=total_cost(self._journal.charges(step.key)),
        )


def _latest_of_children(steps: Sequence[Step]) -> list[Step]:
    return list({step.key: step for step in steps if step.child}.values())


def steps_lost(record: RunRecord) -> DataLoss:
    return DataLoss(
        f"The stores have lost steps of run {record.run_id}, as after a flush of Redis or a failover. "
        "The run was ended so that its tools do not run twice. Check what they did before you invoke it again."
    )
