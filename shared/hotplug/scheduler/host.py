"""What a worker needs from the process around it."""

from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias

from hotplug.engine.commit import EventSink
from hotplug.extensions.facade import Extensions
from hotplug.types.errors import Unavailable
from hotplug.types.runs import RunRecord

CatchUp: TypeAlias = Awaitable[Unavailable | None]
"""A look at the revision log that has begun. It gives its error as its result, since nobody need await it."""


async def raise_if_behind(caught_up: CatchUp) -> None:
    """Returns once the live revision has every change that was made before the look began."""
    if error := await caught_up:
        raise error


class Host(EventSink, Protocol):
    """What differs between a worker in a fleet and one in a single process."""

    default_outage_wait: float

    @property
    def is_ready(self) -> bool:
        """Whether the worker may take on runs."""

    def catch_up(self) -> CatchUp:
        """Starts to bring the live revision up to date with every change made so far."""

    def pinned(self, record: RunRecord, *, live: bool = False) -> AbstractAsyncContextManager[Extensions]:
        """The run's own revision; or the live one, if it has none yet or `live` is set. May raise `WrongWorker`."""

    async def confirm_claim(self, claimed: RunRecord) -> bool:
        """Whether the run may take steps now. Raises `Fenced` if it was claimed in a store that is no longer in use."""

    def announce_ready(self) -> None:
        """Tells the other workers that runs are ready which this one has not taken."""

    async def announce_abort(self, record: RunRecord) -> None:
        """Tells the worker that is executing the run to read its record again."""

    async def announce_record(self, record: RunRecord) -> None:
        """Tells those who wait for a run that it has ended, paused or begun to wait."""

    async def attempt_failed(self, claimed: RunRecord, error: Exception) -> RunRecord:
        """Called when a store's error has stopped an attempt. Ends the run, or raises to have it tried again."""

    async def before_release(self, run_id: str, record: RunRecord | None) -> None:
        """The worker is about to let go of a run, whose record is None if the run was deleted or lost."""
