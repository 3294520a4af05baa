"""Takes events to one publisher, in order within a run, for as long as that takes."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count

from msgspec import Struct
from msgspec.json import Decoder

from hotplug.engine.queries import RunQueries
from hotplug.engine.states import RunStateMachine
from hotplug.extensions.facade import Extensions
from hotplug.extensions.protocols import EventPublisher
from hotplug.extensions.secrets import MASKER
from hotplug.nats import refusals
from hotplug.nats.connection import NatsConnection, retry
from hotplug.nats.outbox import Notice
from hotplug.nats.refusals import RefusedEvent
from hotplug.plugins.publishers.base import Publisher, TargetBusy
from hotplug.stores.selection import Stores
from hotplug.types.base import utc_now
from hotplug.types.errors import EventRefused, HotplugError, NotFound, describe
from hotplug.types.events import Event
from hotplug.types.ids import Position

log = logging.getLogger(__name__)

AT_ONCE = 32
"""How many runs one replica delivers to one publisher at a time."""
PAGE = 200
"""The cursor is stored after that many events, so a crash repeats no more."""
FIRST_PAUSE, DOUBLINGS = 0.25, 5


class _Kind(Struct):
    """What is read of a line first: most lines are deltas, which most filters leave out."""

    kind: str


_KIND = Decoder(_Kind)


class PublisherDelivery:
    def __init__(self, name: str, nats: NatsConnection, extensions: Extensions) -> None:
        self._name = name
        self._nats = nats
        self._extensions = extensions
        self._stores = Stores()
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._opened: object = None
        self._streak = 0
        """Failures, of any run, since the target last took something."""
        self._failures: dict[str | None, str] = {}
        """What each run's last try met; under None, what opening the target did."""

    @property
    def problem(self) -> str | None:
        return next(reversed(self._failures.values()), None)

    async def open(self) -> None:
        """Makes a new entry's target ready. Should that fail, the first delivery tries again."""
        with suppress(HotplugError), self._extensions.event_publishers.hold(self._name) as publisher:
            if isinstance(publisher, Publisher) and publisher is not self._opened:
                self._failures.pop(None, None)
                try:
                    await retry(publisher.open, 0.5)  # Another replica may be making the same stream.
                    self._opened = publisher
                except HotplugError as error:
                    self._failed(None, error)

    async def deliver(self, notice: Notice) -> None:
        """Each try uses the latest entry. A pause keeps its slot, which bounds the calls on a target that is down."""
        for tries in count():
            async with self._slots:
                try:
                    with self._extensions.pin() as pinned:
                        await self._try(notice, pinned)
                    self._succeeded(notice.run_id)
                    return
                except (Exception, SystemExit, asyncio.CancelledError) as error:  # A user's code can raise any.
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise
                    self._failed(notice.run_id, error)
                    asked = error.seconds if isinstance(error, TargetBusy) else 0
                doublings = min(max(tries, self._streak // AT_ONCE), DOUBLINGS)
                await asyncio.sleep(max(asked, FIRST_PAUSE * 2**doublings * random.uniform(0.5, 1)))

    def _failed(self, run_id: str | None, error: BaseException) -> None:
        cause = _cause(error)
        if cause not in self._failures.values():
            log.warning("The publisher %s keeps its events, and will try again. %s", self._name, cause)
        self._failures[run_id] = cause
        self._streak += 1

    def _succeeded(self, run_id: str) -> None:
        if self._failures.pop(run_id, None) and not self._failures:
            log.info("The publisher %s works again", self._name)

    async def _try(self, notice: Notice, pinned: Extensions) -> None:
        publisher = pinned.event_publishers.get(self._name)
        if notice.event:
            await self._send(publisher, [notice.event] if publisher.filter.matches(notice.event) else [])
        else:
            stores = self._stores.overlaid(pinned)
            queries = RunQueries(stores, RunStateMachine(stores.run, self._nats.settings, utc_now))
            await self._send_log(publisher, queries, notice.run_id)

    async def _send_log(self, publisher: EventPublisher, queries: RunQueries, run_id: str) -> None:
        store = queries.stores.runtime_event
        cursor, more = await store.cursor(run_id, self._name), True
        while more:
            try:
                page = await queries.events(run_id, cursor, PAGE)
            except NotFound:
                if run_id in self._failures:
                    await self._keep_refusal(f"{run_id}.*", "*", "The run was deleted while its events waited.")
                return
            events = (Event.decode(line) for line in page.lines if publisher.filter.admits(_KIND.decode(line).kind))
            wanted = [each for each in events if each.run.root_run_id == run_id and publisher.filter.matches(each)]
            reached = [cursor]
            try:
                await self._send(publisher, wanted, reached.append)
                reached.append(page.end)
            finally:
                if reached[-1] > cursor:
                    await store.advance(run_id, self._name, reached[-1])
            cursor, more = page.end, page.more

    async def _send(
        self, publisher: EventPublisher, events: Sequence[Event], passed: Callable[[Position], None] = lambda _: None
    ) -> None:
        """`passed` is told how far it has come. A batch that is refused goes again singly, to find the culprits."""
        size = publisher.batch if isinstance(publisher, Publisher) else PAGE
        for batch in (events[start : start + size] for start in range(0, len(events), size)):
            try:
                await publisher.publish(batch)
                self._streak = 0
                self._failures.pop(None, None)
            except EventRefused as error:
                if len(batch) == 1:
                    await self._keep_refusal(batch[0].id, batch[0].kind, _cause(error))
                else:
                    for event in batch:
                        await self._send(publisher, [event], passed)
            passed(batch[-1].position)

    async def _keep_refusal(self, event_id: str, kind: str, reason: str) -> None:
        log.warning("The publisher %s passes over event %s. %s", self._name, event_id, reason)
        refused = RefusedEvent(publisher=self._name, event_id=event_id, kind=kind, time=utc_now(), reason=reason)
        await refusals.keep(self._nats, refused)


def _cause(error: BaseException) -> str:
    return MASKER.mask(describe(error))[:500]
