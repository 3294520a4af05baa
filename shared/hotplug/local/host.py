"""What a worker needs around it in a single process: feeds for readers, runs' revisions, and retention."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import datetime, timedelta

from hotplug.engine.records.deletion import Deleter
from hotplug.engine.scope import as_failure
from hotplug.events.feed import Feed
from hotplug.events.listeners import flush
from hotplug.extensions.facade import Extensions
from hotplug.local.exits import contain_exits
from hotplug.scheduler.memory import MemoryScheduler
from hotplug.scheduler.worker import Worker
from hotplug.stores.memory import MemoryRunStore
from hotplug.types.errors import Unavailable
from hotplug.types.events import Event
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import RunRecord


class LocalHost:
    """See `Host`. Its worker is the only one, and has as many slots as it needs."""

    is_ready = True
    default_outage_wait = 0.0

    def __init__(self, extensions: Extensions, policy: RuntimePolicy, now: Callable[[], datetime]) -> None:
        self.scheduler = MemoryScheduler(lambda: now().timestamp())
        self.worker = Worker("local", sys.maxsize, extensions, policy, self.scheduler, self, now)
        self.candidate: Callable[[], Extensions] | None = None
        """During a rollout, gives the candidate's extensions."""
        self._feeds: dict[str, list[Feed]] = {}
        self._pins: dict[str, tuple[ExitStack, Extensions]] = {}
        """Nothing could build a revision again, so each run holds its own from its start to its end."""
        self._finished: deque[RunRecord] = deque()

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
        """Publishers in process listen as listeners do, and need no notice."""

    def catch_up(self) -> Awaitable[None]:
        """A change is live as soon as it is made."""
        done = asyncio.get_running_loop().create_future()
        done.set_result(None)
        return done

    @asynccontextmanager
    async def pinned(self, record: RunRecord, *, live: bool = False) -> AsyncIterator[Extensions]:
        contain_exits()
        if record.run_id not in self._pins:
            extensions = self.worker.extensions
            if self.candidate and record.revision == self.candidate().revision:
                extensions = self.candidate()
            stack = ExitStack()
            self._pins[record.run_id] = stack, stack.enter_context(extensions.pin())
        yield self._pins[record.run_id][1]

    def announce_ready(self) -> None:
        """There is no other worker to tell."""

    async def announce_abort(self, record: RunRecord) -> None:
        """The run was left by an earlier process. Taking it over ends it."""
        await self.worker.enqueue(record)

    async def announce_record(self, record: RunRecord) -> None:
        """Those who wait in this process read the record themselves, at no cost."""

    async def attempt_failed(self, claimed: RunRecord, error: Exception) -> RunRecord:
        """No other replica would do better, so only an outage is worth another try."""
        if isinstance(error, Unavailable):
            raise error
        states = self.worker.queries_of(self._pins[claimed.run_id][1]).states
        return await states.end_attempt(claimed, status="failed", error=as_failure(error).info)

    async def confirm_claim(self, claimed: RunRecord) -> bool:
        """Data is not moved in process."""
        return True

    async def before_release(self, run_id: str, record: RunRecord | None) -> None:
        if record is None:
            with self.worker.queries() as queries:
                record = await queries.stores.run.get(run_id)
        if record is None or record.status == "running":
            self.unpin(run_id)
        elif record.finished and self.unpin(run_id):
            self._finished.append(record)
            await self._delete_old_runs()

    def unpin(self, run_id: str) -> bool:
        """Lets go of a run's revision. False if the run held none."""
        if pin := self._pins.pop(run_id, None):
            pin[0].close()
        return pin is not None

    def note_deleted(self, tombstones: Sequence[RunRecord]) -> None:
        """Paused runs that were deleted let go of their revisions, and their tombstones expire as finished runs do."""
        for record in tombstones:
            if self.unpin(record.run_id):
                self._finished.append(record)

    async def _delete_old_runs(self) -> None:
        policy = self.worker.policy
        finished = self._finished
        expiry = finished[-1].updated - timedelta(seconds=policy.retention)
        with self.worker.queries() as queries:
            in_memory = isinstance(queries.stores.run, MemoryRunStore)
            limit = policy.max_runs_in_memory if in_memory else sys.maxsize
            while finished and (len(finished) > limit or finished[0].updated < expiry):
                old = finished.popleft()
                kept = await queries.stores.run.get(old.run_id)
                if kept and kept.created == old.created:
                    await Deleter(queries).remove(kept)

    async def aclose(self) -> None:
        await flush(self.worker.extensions)
        await self.worker.aclose()
        for feed in [feed for feeds in list(self._feeds.values()) for feed in feeds]:
            feed.put(None)
            feed.end("The runtime was closed before the run ended. Await the run inside `async with`.")
        for run_id in list(self._pins):
            self.unpin(run_id)
