"""Reads the events that a notice tells of, and gives them to one publisher."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.json import Decoder

from hotplug.engine.records.queries import RunQueries
from hotplug.engine.records.states import RunStateMachine
from hotplug.events.publishing import PublisherDelivery, cause_of
from hotplug.extensions.facade import Extensions
from hotplug.extensions.protocols import EventPublisher
from hotplug.nats import refusals
from hotplug.nats.connection import NatsConnection, retry
from hotplug.nats.outbox import Notice
from hotplug.nats.refusals import RefusedEvent
from hotplug.plugins.publishers.base import Publisher
from hotplug.stores.selection import Stores
from hotplug.types.base import utc_now
from hotplug.types.errors import EventRefused, Fenced, HotplugError, NotFound
from hotplug.types.events import Event, EventFilter
from hotplug.types.runs import Lease, RunRecord

log = logging.getLogger(__name__)

PAGE = 200
"""The cursor is stored after that many events, so a crash repeats no more."""


class _Kind(Struct):
    """What is read of a line first: most lines are deltas, which most filters leave out."""

    kind: str


_KINDS = Decoder(_Kind)


class LogForwarder:
    """Forwards each run's log to a publisher, in order, from the cursor that is stored beside that log."""

    def __init__(self, name: str, nats: NatsConnection, extensions: Extensions) -> None:
        self.delivery = PublisherDelivery(name, self._on_refusal)
        self._name = name
        self._nats = nats
        self._extensions = extensions
        self._stores = Stores()
        self._opened: object = None

    async def open(self) -> None:
        """Makes a new entry's target ready. Should that fail, the first delivery tries again."""
        with suppress(HotplugError), self._extensions.event_publishers.hold(self._name) as publisher:
            if isinstance(publisher, Publisher) and publisher is not self._opened:
                self.delivery.failures.pop(None, None)
                try:
                    await retry(publisher.open, 0.5)  # Another replica may be making the same stream.
                    self._opened = publisher
                except HotplugError as error:
                    self.delivery.note_failure(None, error)

    async def forward(self, notice: Notice) -> None:
        """Returns once the publisher has the events, however long that takes. Each try uses the latest entry."""
        await self.delivery.retry(notice.run_id, partial(self._try_once, notice))

    async def _try_once(self, notice: Notice) -> None:
        with self._extensions.pin() as pinned:
            publisher = pinned.event_publishers.get(self._name)
            if notice.event is None:
                stores = self._stores.overlaid(pinned)
                queries = RunQueries(stores, RunStateMachine(stores.run, self._nats.settings, utc_now))
                await self._send_log(publisher, queries, notice.run_id)
            elif publisher.filter.matches(notice.event):
                await self.delivery.send(publisher, [notice.event])

    async def _send_log(self, publisher: EventPublisher, queries: RunQueries, run_id: str) -> None:
        store = queries.stores.runtime_event
        batch_size = publisher.batch if isinstance(publisher, Publisher) else PAGE
        while True:
            try:
                record = await queries.states.get_run(run_id)
            except NotFound:
                if run_id in self.delivery.failures:
                    await self._keep_refusal(f"{run_id}.*", "*", "The run was deleted while its events waited.")
                return
            cursor = await store.cursor(run_id, self._name)
            page = await queries.events_of(record, cursor, PAGE)
            if page.lines and page.end.attempt == 0:  # A delayed run has no log yet, and a cursor is kept in one.
                with suppress(Fenced):
                    await store.open(Lease(run_id, 1))  # As its first attempt will.
            events = _matching(page.lines, publisher.filter, run_id)
            reached = [cursor]
            try:
                await self.delivery.send(publisher, events, batch_size, reached.append)
                reached.append(page.end)
            finally:
                if reached[-1] > cursor and await _still_has_its_id(queries, record):
                    await store.advance(run_id, self._name, reached[-1])
            if not page.more:
                return

    async def _on_refusal(self, event: Event, error: EventRefused) -> None:
        await self._keep_refusal(event.id, event.kind, cause_of(error))

    async def _keep_refusal(self, event_id: str, kind: str, reason: str) -> None:
        log.warning("The publisher %s passes over event %s. %s", self._name, event_id, reason)
        refused = RefusedEvent(publisher=self._name, event_id=event_id, kind=kind, time=utc_now(), reason=reason)
        await refusals.keep(self._nats, refused)


async def _still_has_its_id(queries: RunQueries, record: RunRecord) -> bool:
    """While a target takes its time, a run can be deleted and its id used again. The new log has its own cursor."""
    latest = await queries.stores.run.get(record.run_id)
    return latest is not None and latest.came_with(record)


def _matching(lines: Sequence[bytes], wanted: EventFilter, run_id: str) -> list[Event]:
    kinds = [each.kind for each in _KINDS.decode_lines(b"\n".join(lines))]
    admitted = set(filter(wanted.admits, set(kinds)))
    events = [Event.decode(line) for line, kind in zip(lines, kinds, strict=True) if kind in admitted]
    return [event for event in events if event.run.root_run_id == run_id and wanted.matches(event)]
