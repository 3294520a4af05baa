"""The listeners of a revision, and what becomes of their failures."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from hotplug.events.inbox import Delivery, Inbox, Mailbox
from hotplug.events.publishing import as_listener
from hotplug.extensions.facade import Extensions
from hotplug.extensions.secrets import MASKER
from hotplug.types.base import Json
from hotplug.types.errors import HotplugError
from hotplug.types.events import Event
from hotplug.types.ids import name_of

log = logging.getLogger(__name__)

FAILED = "listener.failed"

_INBOXES: WeakValueDictionary[tuple[str, int], Inbox] = WeakValueDictionary()
"""For what was registered bare, by component and instance: a listener has one queue, whatever the revision."""


def mailboxes(pinned: Extensions) -> list[Mailbox]:
    """One for each listener, and for each publisher that runs in this process."""

    def find() -> list[Mailbox]:
        found = [_mailbox(f"listener:{name}", each) for name, each in pinned.listeners.items()]
        publishers = pinned.event_publishers.items() if pinned.queue else []
        return found + [_mailbox(f"event_publisher:{name}", each) for name, each in publishers]

    return pinned.derived(mailboxes, find)


def _mailbox(component: str, reader: Any) -> Mailbox:
    if isinstance(reader, Mailbox):
        return reader
    key = (component, id(reader))
    inbox = _INBOXES.get(key)
    if inbox is None:
        if component.startswith("listener:"):
            inbox = Inbox(component, reader, Delivery.of(reader))
        else:
            listener = as_listener(name_of(component), reader)
            inbox = Inbox(component, listener, Delivery(filter=reader.filter, when_full="block"))
        _INBOXES[key] = inbox
    return inbox


async def flush(extensions: Extensions, seconds: float = 10) -> None:
    """Waits until the listeners have heard what is queued for them."""
    with extensions.pin() as pinned:
        if waits := [each.caught_up() for each in mailboxes(pinned) if isinstance(each, Inbox)]:
            await asyncio.wait(waits, timeout=seconds)


class ListenerDispatcher:
    """Gives one attempt's events to the listeners.

    It reports only a listener's first failure of each kind, so that failures can neither loop nor flood the log.
    """

    def __init__(self, pinned: Extensions, report: Callable[[str, dict[str, Json]], None]) -> None:
        self._mailboxes = mailboxes(pinned)
        self._report = report
        self._reported: set[tuple[str, str]] = set()
        self.fatal: asyncio.Future[HotplugError] = asyncio.get_running_loop().create_future()
        """The first failure of a required listener."""

    async def deliver(self, events: Sequence[Event]) -> None:
        for mailbox in self._mailboxes:
            for event in filter(mailbox.delivery.filter.matches, events):
                await mailbox.put(event, self._on_failure)

    def _on_failure(self, mailbox: Mailbox, event: Event, error: HotplugError) -> None:
        if mailbox.delivery.required and event.kind != FAILED and not self.fatal.done():
            self.fatal.set_result(type(error)(MASKER.mask(error.message)[:2000]))
        self.failed(mailbox.component, event, error)

    def failed(self, component: str, event: Event, error: HotplugError) -> None:
        if (component, error.code) in self._reported:
            return
        message = MASKER.mask(error.message)[:2000]
        log.error("%s", message, exc_info=error.__cause__, extra={"run_id": event.run.root_run_id})
        if event.kind != FAILED:
            self._reported.add((component, error.code))
            self._report(component, {"event": event.id, "error": {"code": error.code, "message": message}})

    async def wait_for_required(self) -> None:
        """Waits for the required listeners, unless one fails. The others get one turn."""
        await asyncio.sleep(0)
        required = [each for each in self._mailboxes if each.delivery.required and isinstance(each, Inbox)]
        for inbox in required:
            waits: list[asyncio.Future[Any]] = [inbox.caught_up(), self.fatal]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)

    async def aclose(self) -> None:
        """A publisher may be closed once the run lets go of it, so it must have had the run's events by then."""
        for each in self._mailboxes:
            if isinstance(each, Inbox) and each.component.startswith("event_publisher:"):
                await each.caught_up()
