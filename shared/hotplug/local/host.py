"""Hosts runs in one process: a task for each run, a line for each thread, and feeds for readers."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta

from hotplug.engine.runner import Runner, busy_error
from hotplug.engine.scope import as_failure
from hotplug.events.feed import Feed
from hotplug.events.listeners import flush
from hotplug.extensions.facade import Extensions
from hotplug.stores.memory import MemoryRunStore
from hotplug.support.tasks import Tasks
from hotplug.types.errors import Fenced, NotFound
from hotplug.types.events import Event
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import ACTIVE, RunRecord


class LocalHost:
    def __init__(self, extensions: Extensions, policy: RuntimePolicy, now: Callable[[], datetime]) -> None:
        self.runner = Runner(extensions, policy, self, "local", now)
        self._feeds: dict[str, list[Feed]] = {}
        self._threads: dict[str, list[tuple[str, asyncio.Task[None]]]] = {}
        self._pins: dict[str, tuple[ExitStack, Extensions]] = {}
        """A run keeps its revision from its start to its end, pauses included."""
        self._finished: deque[RunRecord] = deque()
        self._tasks = Tasks()

    def watch(self, run_id: str) -> Feed:
        def close(feed: Feed) -> None:
            with suppress(KeyError, ValueError):
                self._feeds[run_id].remove(feed)
                if not self._feeds[run_id]:
                    del self._feeds[run_id]

        feed = Feed(close)
        self._feeds.setdefault(run_id, []).append(feed)
        return feed

    async def publish(self, events: Sequence[Event], lines: Sequence[bytes]) -> None:
        for feed in self._feeds.get(events[0].run.root_run_id, ()):
            for event in events:
                feed.put(event)

    def logged(self, run_id: str) -> None:
        pass

    async def submit(self, new: RunRecord) -> bool:
        """False if a run with that id is kept already."""
        with self.runner.queries() as queries:
            record, created = await queries.states.create(new)
            if not created and (record.created != new.created or record.attempt):
                return False
            earlier = [run_id for run_id, task in self._threads.get(record.thread_id or "", ()) if not task.done()]
            busy = [run_id for run_id in earlier if (await queries.get(run_id)).status in ACTIVE]
            if busy and record.if_busy == "reject":
                record = await queries.states.abort(record, busy_error(busy[0]))
        self._start(record)
        for run_id in reversed(busy) if record.if_busy == "cancel" else ():
            await self.runner.cancel(run_id)
        return True

    async def enqueue(self, record: RunRecord, *, takeover: bool = False) -> None:
        self._start(record, takeover=takeover)

    async def stop(self, record: RunRecord) -> None:
        if record.status == "running" and (attempt := self.runner.attempts.get(record.run_id)) and record.abort:
            attempt.abort(record.abort)
        else:
            await self._carry(record.run_id, takeover=False)

    def _start(self, record: RunRecord, *, takeover: bool = False) -> None:
        if record.thread_id is None or record.abort:
            self._tasks.spawn(self._carry(record.run_id, takeover))
            return
        line = self._threads.setdefault(record.thread_id, [])
        task = self._tasks.spawn(
            self._in_turn(record.thread_id, record.run_id, line[-1][1] if line else None, takeover)
        )
        line.append((record.run_id, task))

    async def _in_turn(self, thread_id: str, run_id: str, earlier: asyncio.Task[None] | None, takeover: bool) -> None:
        try:
            if earlier:
                await asyncio.wait([earlier])
            await self._carry(run_id, takeover)
        finally:
            line = self._threads[thread_id]
            line.remove(next(entry for entry in line if entry[1] is asyncio.current_task()))
            if not line:
                del self._threads[thread_id]

    async def _carry(self, run_id: str, takeover: bool) -> None:
        """Makes attempts for as long as the run is queued."""
        with self.runner.queries() as queries, suppress(Fenced, NotFound):
            record = await queries.states.get(run_id)
            while record.status == "queued" or (takeover and record.status == "running"):
                pinned = self._pin(run_id)
                claimed = await queries.states.swap(record, queries.states.claimed(record, "local", pinned.revision))
                takeover = False
                record = await self._attempt(claimed, pinned) if claimed else await queries.states.get(run_id)
            if record.finished and self._unpin(run_id):
                self._finished.append(record)
        await self._forget_old_runs()

    async def _attempt(self, claimed: RunRecord, pinned: Extensions) -> RunRecord:
        try:
            return await self.runner.attempt(claimed, pinned)
        except Fenced:
            self._unpin(claimed.run_id)
            raise
        except Exception as error:  # A store has failed, and no other replica will try again.
            states = self.runner.queries_of(pinned).states
            return await states.settle(claimed, status="failed", error=as_failure(error).info)

    def _pin(self, run_id: str) -> Extensions:
        if run_id not in self._pins:
            stack = ExitStack()
            self._pins[run_id] = stack, stack.enter_context(self.runner.extensions.pin())
        return self._pins[run_id][1]

    def _unpin(self, run_id: str) -> bool:
        if pin := self._pins.pop(run_id, None):
            pin[0].close()
        return pin is not None

    async def _forget_old_runs(self) -> None:
        policy, finished = self.runner.policy, self._finished
        with self.runner.queries() as queries:
            most = policy.max_runs_in_memory if isinstance(queries.stores.run, MemoryRunStore) else len(finished)
            age = timedelta(seconds=policy.retention)
            while finished and (len(finished) > most or finished[0].updated < finished[-1].updated - age):
                old = finished.popleft()
                if (kept := await queries.stores.run.get(old.run_id)) and kept.created == old.created:
                    await queries.delete(kept)

    async def delete_thread(self, thread_id: str) -> int:
        with self.runner.queries() as queries:
            runs = [record.run_id async for record in queries.each(f"thread:{thread_id}")]
            count = await queries.delete_thread(thread_id)
        for run_id in runs:
            self._unpin(run_id)
        return count

    async def aclose(self) -> None:
        await flush(self.runner.extensions)
        await self._tasks.aclose()
        for feed in [feed for feeds in list(self._feeds.values()) for feed in feeds]:
            feed.put(None)
            feed.end("The runtime was closed before the run ended. Await the run inside `async with`.")
        for run_id in list(self._pins):
            self._unpin(run_id)
