"""A caller's handle on a run: the same in process and against a fleet."""

import weakref
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, closing
from typing import Protocol

from hotplug.events.feed import Feed
from hotplug.types.base import Json
from hotplug.types.errors import ErrorInfo, Interrupted, NotFound, Unavailable
from hotplug.types.events import ENDINGS, Event, EventFilter
from hotplug.types.ids import Position
from hotplug.types.runs import ACTIVE, EventPage, RunInfo, Status

SILENCE = 2.0
"""Seconds without a live event after which a reader asks what it may have missed."""


class RunSource(Protocol):
    """What a `Run` asks about its run: a `Client`, or the runtime in process."""

    async def watch(self, run_id: str, *, endings_only: bool = False) -> Feed: ...
    async def get_run(self, run_id: str) -> RunInfo: ...
    async def read_events(self, run_id: str, after: str | None = None) -> EventPage: ...
    async def cancel(self, run_id: str) -> RunInfo: ...
    async def retry(self, run_id: str, *, latest: bool = False) -> RunInfo: ...
    async def resume(self, run_id: str, answers: Mapping[str, Json]) -> RunInfo: ...
    async def signal(self, run_id: str, name: str, value: Json = None, *, key: str | None = None) -> RunInfo: ...


class _Reader:
    """How far one reader of a run's events has come.

    Events reach it in two ways. The log has them all, but must be asked. The live feed is quick, but may skip or
    repeat some.
    """

    def __init__(self, after: str | None, *, is_behind: bool) -> None:
        self.last_id = after
        self.is_behind = is_behind
        """Whether it must read the log before it takes any more live events."""
        self._position: tuple[int, int] = Position.of(after)
        """The attempt and the sequence number of its last event."""

    def move_to(self, event: Event) -> None:
        self.last_id = event.id
        self._position = event.position

    def take_live(self, feed: Feed) -> Iterator[Event]:
        """Takes events from the feed until that is empty, or until the reader finds that it is behind."""
        self.is_behind = False
        while feed.events and not self.is_behind:
            event = feed.events.popleft()
            if event is None:  # The feed knows that it has missed something.
                self.is_behind = True
                return
            position = (event.attempt, event.seq)
            if position <= self._position:  # The reader has had it already.
                continue
            attempt, seq = self._position
            if position != (attempt or 1, seq + 1):  # A gap, or a new attempt. Attempt 0 stands for none yet.
                self.is_behind = True
                return
            self.last_id = event.id
            self._position = position
            self.is_behind = event.kind == "run.interrupted"  # The log tells whether it has been answered already.
            yield event


class Run:
    """A handle on one run, as `invoke` returns it: follow its events, wait for its result, answer it or cancel it.

    The run goes on whether or not anyone keeps the handle, and `client.run(run_id)` gives another.
    """

    def __init__(
        self,
        source: RunSource,
        run_id: str,
        feed: Feed | None = None,
        *,
        queued: bool = False,
        check: Callable[[RunInfo], None] | None = None,
    ) -> None:
        """`feed` was opened before a new run was started. A `queued` run may have no record yet.

        `check` raises if the run under that id is not the caller's. Nothing of the run is shown until it has passed.
        """
        self.run_id = run_id
        self.status: Status = "queued"
        """As last seen."""
        self.had_unused_id = check is None
        """Whether no earlier run had the id, so that a run which was deleted under it must be this one."""
        self._source = source
        self._feed = feed
        self._queued = queued
        self._check = check
        self._ending: Event | None = None
        if feed:
            weakref.finalize(self, feed.close).atexit = False

    async def events(self, after: str | None = None, filter: EventFilter | None = None) -> AsyncGenerator[Event, None]:
        """The run's events from the start, or after an event id: in order, with no gap and no repeat.

        It ends when the run has ended or paused; `status` then says which.
        """
        if self._feed and self._feed.endings_only:
            self._drop_feed()
        # The feed is open before the log is read, so no event can fall between the two.
        reader = _Reader(after, is_behind=self._feed is None)
        with closing(await self._open_feed()) as feed:
            while True:
                # Catch up from the log.
                if reader.is_behind:
                    async with aclosing(self._stored(reader)) as stored:
                        async for event in stored:
                            if filter is None or filter.matches(event):
                                yield event
                    if self.status not in ACTIVE:
                        return

                # Wait for live events. After a silence, or if they may be another's, only the log can be trusted.
                if not feed.events:
                    await feed.wait(SILENCE)
                if not feed.events or not await self._is_checked():
                    feed.events.clear()
                    reader.is_behind = True
                    continue

                # Pass them on, for as long as each follows the last.
                for event in reader.take_live(feed):
                    is_last = event.kind in ENDINGS and self._note_ending(event)
                    if filter is None or filter.matches(event):
                        yield event
                    if is_last:
                        return

    async def _open_feed(self, *, endings_only: bool = False) -> Feed:
        feed, self._feed = self._feed, None
        return feed or await self._source.watch(self.run_id, endings_only=endings_only)

    def _drop_feed(self) -> None:
        feed, self._feed = self._feed, None
        if feed:
            feed.close()

    async def _stored(self, reader: _Reader) -> AsyncGenerator[Event, None]:
        """What the log has that the reader has not had. The status stays active if it could not be read to its end."""
        self.status = "queued" if self._queued else "running"
        while await self._is_checked():
            try:
                page = await self._source.read_events(self.run_id, reader.last_id)
            except (NotFound, Unavailable) as error:
                self._raise_unless_temporary(error)
                if self.status not in ACTIVE:  # The check saw that it has ended, but its events are still to be read.
                    self.status = "running"
                return
            self._queued = False
            for event in page.events:
                reader.move_to(event)
                yield event
            if not page.more:
                self.status = page.status
                return

    async def _is_checked(self) -> bool:
        """False while the record that `check` needs cannot be read."""
        if self._check:
            try:
                await self.info()
            except (NotFound, Unavailable) as error:
                self._raise_unless_temporary(error)
        return self._check is None

    def _raise_unless_temporary(self, error: NotFound | Unavailable) -> None:
        """An outage passes, and a queued run gets its record. A run that is gone does not come back."""
        if not isinstance(error, NotFound):
            return
        if not self._queued or (error.was_deleted and self.had_unused_id):
            raise error

    def _note_ending(self, event: Event) -> bool:
        """Returns whether the event is the run's last. If so, the handle takes its status from it."""
        match event.kind:
            case "run.completed":
                self.status = "completed"
            case "run.failed":
                self.status = "failed"
            case "run.cancelled":
                self.status = "cancelled"
            case _:
                return False
        self._ending = event
        self._queued = False
        return True

    async def wait(self, or_until: Callable[[RunInfo], bool] | None = None) -> RunInfo:
        """The run's record, once it has ended or paused; or once it waits, and `or_until` holds for it."""
        return await self._until_stopped(record=True, or_until=or_until) or await self.info()

    async def result(self) -> Json:
        """The run's output. Raises the error that it failed with, `Cancelled`, or `Interrupted` if it is paused."""
        info = None if self._ending else await self._until_stopped(record=False)
        if self._ending and "redacted" not in self._ending.payload:
            payload = self._ending.payload
            if self.status == "completed":
                return payload["output"]
            raise ErrorInfo.model_validate(payload["error"]).exception()
        info = info or await self.wait()
        if info.status == "interrupted":
            waiting = ", ".join(interrupt.id for interrupt in info.interrupts)
            raise Interrupted(f"Run {self.run_id} waits for answers to {waiting}. Give them with resume().")
        if info.error:
            raise info.error.exception()
        return info.output

    async def _until_stopped(
        self, *, record: bool, or_until: Callable[[RunInfo], bool] | None = None
    ) -> RunInfo | None:
        """Waits for the run to end or pause. Unless the `record` is wanted, its last event is enough."""
        ask = self._feed is None
        with closing(await self._open_feed(endings_only=True)) as feed:
            feed.endings_only = True
            while True:
                if feed.final_record:
                    self.note(feed.final_record)
                    return feed.final_record
                try:
                    info = await self.info() if ask else None
                    if info and (info.status not in ACTIVE or (info.waiting and or_until and or_until(info))):
                        return info
                except (NotFound, Unavailable) as error:
                    self._raise_unless_temporary(error)
                if not feed.events:
                    await feed.wait(SILENCE)
                ask = not feed.events or self._check is not None
                while feed.events:
                    live = feed.events.popleft()
                    ask = ask or live is None or live.kind in ENDINGS
                    if live and not self._check and self._note_ending(live) and not record:
                        return None

    async def info(self) -> RunInfo:
        """The run's record, as it is now."""
        info = await self._source.get_run(self.run_id)
        self.note(info)
        return info

    def note(self, info: RunInfo) -> None:
        """Takes in the run's record, as someone has just read it."""
        if self._check:
            self._check(info)
        self.status = info.status
        self._queued = False
        self._check = None

    async def cancel(self) -> RunInfo:
        await self._is_checked()
        return await self._source.cancel(self.run_id)

    async def retry(self, *, latest: bool = False) -> "Run":
        """Carries on a failed or cancelled run as a new one. With `latest`, that goes on with the live revision."""
        await self._is_checked()
        return Run(self._source, (await self._source.retry(self.run_id, latest=latest)).run_id)

    async def signal(self, name: str, value: Json = None, *, key: str | None = None) -> RunInfo:
        """Delivers a signal, once for each `key`. It is kept until the run asks for it."""
        await self._is_checked()
        return await self._source.signal(self.run_id, name, value, key=key)

    async def resume(self, answers: Mapping[str, Json]) -> RunInfo:
        """Answers interrupts by id. An approval's answer is a bool, or `{"approved", "by", "reason"}`."""
        await self._is_checked()
        self._drop_feed()
        return await self._source.resume(self.run_id, answers)
