"""The latest revision in the log, as one worker knows it."""

from collections.abc import Callable
from math import inf
from time import monotonic

from hotplug.nats import outbox
from hotplug.nats.monitor import ConnectionMonitor
from hotplug.nats.revision_log import RevisionLog
from hotplug.types.revisions import Entries, RevisionInfo, changed, digest_after


class LogHead:
    """Reads the revision log, and builds nothing. Any number of tasks may update it at once."""

    def __init__(self, log: RevisionLog, monitor: ConnectionMonitor) -> None:
        self.info: RevisionInfo | None = None
        """None until the log has been read. It is a new object whenever the head has moved."""
        self.entries: Entries = {}
        self.publishers: list[str] = []
        self.read_at = -inf
        """A time by `monotonic` at which the log had no later revision."""
        self.on_move: list[Callable[[], object]] = []
        self._log = log
        self._monitor = monitor
        self._verified_connection = -inf
        """The monitor's `reconnected_at` at the last `verify`. If that has changed, NATS may have lost its disk."""

    async def update(self) -> None:
        """Reads what has been appended. Runs wait for this before they start, so it is usually one small round trip."""
        began = monotonic()
        await self._follow()
        self.read_at = max(self.read_at, began)

    async def update_if_older_than(self, seconds: float) -> None:
        if monotonic() - self.read_at > seconds:
            await self.update()

    async def verify(self) -> None:
        """Like `update`, and it also notices a log that was lost or restored, even if the number is the same again."""
        connection = self._monitor.reconnected_at
        if self.info is None or not await self._log.is_head(self.info):
            await self._read_whole()
        self._verified_connection = connection

    async def _follow(self) -> None:
        known = self.info
        if known is None or self._verified_connection != self._monitor.reconnected_at:
            await self.verify()
            return
        following = await self._log.after(known.number)
        if following is None:
            return
        if not _follows(known, following) or await self._log.after(following.number):
            await self._read_whole()
        elif self.info is known:
            self._move_to(following, changed(self.entries, following.differences))
        else:
            await self._follow()

    async def _read_whole(self) -> None:
        known = self.info
        latest = await self._log.head()
        if self.info is not known:  # Another task moved it meanwhile, perhaps further.
            await self.verify()
        elif known is None or not known.is_same_commit(latest):
            self._move_to(latest.info(), latest.entries)

    def _move_to(self, info: RevisionInfo, entries: Entries) -> None:
        self.info = info
        self.entries = entries
        self.publishers = outbox.publishers(entries)
        for callback in self.on_move:
            callback()


def _follows(known: RevisionInfo, following: RevisionInfo) -> bool:
    """Whether `following` was made from `known`, and not from another revision that had its number."""
    return known.digest is not None and following.digest == digest_after(known.digest, following.differences)
