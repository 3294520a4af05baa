"""The publisher service: it gives each `event_publishers` entry the events that its filter matches."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hotplug.nats import outbox
from hotplug.service.prepare_handler import PrepareHandler
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.worker_service import WorkerService
from hotplug.types.base import Json, Record
from hotplug.types.errors import NotFound
from hotplug_publisher.feed import Feed
from hotplug_publisher.peers import Peers

KINDS = ("event_publisher", "run_store", "runtime_event_store", "artifact_store", "alias")


@asynccontextmanager
async def lifespan(service: WorkerService) -> AsyncIterator[None]:
    watcher = RevisionWatcher(service, KINDS)
    feeds = Feeds(service, watcher)
    watcher.on_commit.append(feeds.match_revision)
    watcher.on_catch_up.append(feeds.wait_until_open)
    async with watcher, PrepareHandler(service, watcher):
        service.checks.append(feeds.peers.refresh)
        service.reports.append(feeds.report)
        service.on_step_down.append(feeds.stop)
        hand_on = service.nats.names.of_replica(service.id, outbox.HAND_ON)
        await service.listen(hand_on, outbox.Notices, feeds.take, queue=service.id)
        try:
            yield
        finally:
            await service.stop_answering()
            await feeds.stop()


class Feeds:
    """Keeps one feed running for each publisher of the revision that is built."""

    def __init__(self, service: WorkerService, watcher: RevisionWatcher) -> None:
        self.peers = Peers(service)
        self._service = service
        self._watcher = watcher
        self._feeds: dict[str, Feed] = {}
        self._opening: asyncio.Task[None] | None = None

    def match_revision(self) -> None:
        if self._service.stopping.is_set() or not self._service.is_live:
            return
        names = self._watcher.extensions.event_publishers.names()
        for name in self._feeds.keys() - names:
            self._service.tasks.spawn(self._feeds.pop(name).stop(0))
        for name in names - self._feeds.keys():
            self._feeds[name] = Feed(name, self._service, self._watcher, self.peers)
        self._opening = self._service.tasks.spawn(self._open_targets())

    async def _open_targets(self) -> None:
        """One after another, since several publishers may share a stream."""
        for feed in list(self._feeds.values()):
            await feed.forwarder.open()

    async def wait_until_open(self) -> None:
        """`apply` waits for this, so a new publisher's stream exists when it returns."""
        if self._opening and not self._opening.done():
            await asyncio.wait([self._opening])

    async def take(self, request: outbox.Notices) -> Record:
        await self._watcher.catch_up()
        if request.publisher not in self._feeds:
            raise NotFound(f"The publisher {request.publisher} has been removed.")
        self._feeds[request.publisher].take(request.notices)
        return Record()

    def report(self) -> dict[str, Json]:
        problems = {}
        for name, feed in self._feeds.items():
            if problem := feed.forwarder.delivery.problem:
                problems[name] = problem
        return {"details": {"failing": problems} if problems else {}}

    async def stop(self) -> None:
        feeds, self._feeds = self._feeds, {}
        await asyncio.gather(*(feed.stop(min(self._service.settings.grace, 2)) for feed in feeds.values()))
