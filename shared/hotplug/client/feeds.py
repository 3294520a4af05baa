"""Subscriptions to live events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import closing, suppress

from nats import errors
from nats.aio.subscription import Subscription

from hotplug.events.feed import Feed
from hotplug.nats.connection import NatsConnection
from hotplug.nats.outbox import BY_REFERENCE
from hotplug.support.tasks import Tasks
from hotplug.types.events import ENDINGS, Event, EventFilter
from hotplug.types.runs import RunInfo

_ENDINGS = tuple(kind.encode() for kind in ENDINGS)


class Feeds:
    """A client's subscriptions, each of which fills a `Feed`."""

    def __init__(self, nats: NatsConnection, *, is_service: bool) -> None:
        self.nats = nats
        self._is_service = is_service
        self._open: dict[Feed, Subscription] = {}
        self._loop = asyncio.get_running_loop()
        self._tasks = Tasks()
        nats.monitor.on_reconnect.append(self._suspect_gaps)

    def _suspect_gaps(self) -> None:
        for feed in list(self._open):
            feed.put(None)

    async def endings(self, root_run_id: str) -> Feed:
        """For a reader who only waits. NATS then sends this process none of the run's tokens."""
        if self._is_service:
            feed = await self._records(root_run_id)
        else:
            feed = await self.open(root_run_id, "run.>")
        feed.endings_only = True
        return feed

    async def _records(self, run_id: str) -> Feed:
        """Gets the finished run's record with no request. Only services may hear that, as it is not redacted."""

        def receive(subject: bytes, body: bytes) -> None:
            with suppress(ValueError):
                feed.final_record = RunInfo.decode(body)
            feed.put(None)

        feed = Feed(self._close)
        self._open[feed] = await self.nats.driver.tap(self.nats.names.record(run_id), receive)
        return feed

    async def open(self, root_run_id: str, kind: str = ">") -> Feed:
        def receive(subject: bytes, body: bytes) -> None:
            if feed.endings_only and not subject.endswith(_ENDINGS):
                return
            try:
                event = Event.decode(body)
            except (ValueError, RecursionError):
                return
            feed.put(None if event.payload == BY_REFERENCE and root_run_id != "*" else event)

        feed = Feed(self._close)
        self._open[feed] = await self.nats.driver.tap(self.nats.names.events(root_run_id, kind), receive)
        return feed

    def _close(self, feed: Feed) -> None:
        """The garbage collector calls this too, in whatever thread it runs."""
        if (subscription := self._open.pop(feed, None)) and not self._loop.is_closed():
            feed.events.clear()
            self._loop.call_soon_threadsafe(lambda: self._tasks.spawn(_unsubscribe(subscription)))

    async def everything(self, wanted: EventFilter) -> AsyncGenerator[Event, None]:
        """For one kind, or one family such as `run.*`, NATS filters, and token deltas never reach this process."""
        kinds = [kind.removesuffix(".*") + ".>" if kind.endswith(".*") else kind for kind in wanted.kinds]
        exact = False
        if len(kinds) == 1:
            letters = kinds[0].removesuffix(".>").replace(".", "").replace("_", "")
            exact = letters.isalnum()  # Any other pattern cannot be written as a subject.
        with closing(await self.open("*", kinds[0] if exact else ">")) as feed:
            while True:
                while feed.events:
                    if (event := feed.events.popleft()) and wanted.matches(event):
                        yield event
                await feed.wait(60)

    async def aclose(self) -> None:
        for feed in list(self._open):
            del self._open[feed]
            feed.end("The client was closed while this was being read. Runs go on: read them from an open client.")
        await self._tasks.aclose()


async def _unsubscribe(subscription: Subscription) -> None:
    with suppress(errors.Error):
        await subscription.unsubscribe()
