"""The revision log, in which a revision's number is its sequence number, and the code that revisions name."""

import asyncio
from contextlib import suppress

from zstandard import compress, decompress

from hotplug.nats import large_payloads
from hotplug.nats.bundle_store import BundleStore
from hotplug.nats.connection import JetStreamError, NatsConnection, Stored
from hotplug.nats.jetstream import WRONG_SEQUENCE, if_last_is, stream_state
from hotplug.registry.changes import FLEET_STORES, POSTGRES_STORES
from hotplug.registry.discovery import descriptor_of
from hotplug.types.base import decode, encode
from hotplug.types.errors import NotFound, Unsupported
from hotplug.types.revisions import Entries, Revision, RevisionInfo, digest_after, digest_of
from hotplug.types.specs import Spec

FORMAT = 1


def _revision_zero(stores: Entries) -> Revision:
    descriptors = {store: descriptor_of(store, entry["type"], Spec()) for store, entry in stores.items()}
    return Revision(digest=digest_of(stores), entries=stores, descriptors=descriptors)


NEW_FLEET = _revision_zero(FLEET_STORES)
NEW_POSTGRES_FLEET = _revision_zero(POSTGRES_STORES)


class RevisionLog:
    """Reads and appends the fleet's revisions.

    Each message holds two lines: what changed, and the whole state. Most readers parse only the first.
    """

    def __init__(self, nats: NatsConnection) -> None:
        self.new_fleet = NEW_POSTGRES_FLEET if nats.settings.postgres_url else NEW_FLEET
        """The head while the log is empty."""
        self.bundles = BundleStore(nats)
        self._nats = nats
        self._subject = nats.names.subject("revision.log")
        self._last_message: tuple[int, str] | None = None
        """The sequence number and time of the stream's last message, when `_last_revision` was read."""
        self._last_revision: RevisionInfo = self.new_fleet
        self._numbers: dict[str | None, int] = {}
        """The revisions up to `_indexed`, by digest. Only a search for a revision that has moved fills it."""
        self._indexed: RevisionInfo = self.new_fleet
        self._indexing = asyncio.Lock()

    async def after(self, number: int) -> RevisionInfo | None:
        """The next revision, as the stream's leader knows. When there is none, that is one small round trip."""
        found = await self._nats.stored("revision", seq=number + 1, next_by_subj=self._subject)
        return await self._info(found) if found else None

    async def is_head(self, known: RevisionInfo) -> bool:
        """Whether `known` is the latest revision. Unlike `after`, this notices a log that was lost or restored."""
        state = await stream_state(self._nats, "revision")
        last_message = state["last_seq"], state["last_ts"]
        if last_message != self._last_message:
            found = await self._nats.stored("revision", last_by_subj=self._subject)
            self._last_revision = await self._info(found) if found else self.new_fleet
            self._last_message = last_message
        # During an election the stream's state may be stale. `after` is answered by a leader or not at all.
        return known.is_same_commit(self._last_revision) and await self.after(known.number) is None

    async def head(self) -> Revision:
        found = await self._nats.stored("revision", last_by_subj=self._subject)
        return await self._whole(found) if found else self.new_fleet

    async def get(self, number: int) -> Revision:
        if not number:
            return await self._origin()
        if found := await self._nats.stored("revision", seq=number):
            return await self._whole(found)
        raise NotFound(f"There is no revision {number}.")

    async def _origin(self) -> Revision:
        """Revision 0 as the fleet had it at its first change, whatever the environment says today."""
        first = await self.after(0)
        if first is None:
            return self.new_fleet
        on_postgres = first.digest == digest_after(digest_of(POSTGRES_STORES), first.differences)
        return NEW_POSTGRES_FLEET if on_postgres else NEW_FLEET

    async def find(self, number: int, digest: str | None) -> Revision:
        """The revision with that content, even if it now has another number. Without a `digest`, the number decides."""
        with suppress(NotFound):
            revision = (await self.get(number)).as_named()
            if digest in (None, revision.digest):
                return revision
        if digest is not None and (moved_to := await self._number_of(digest)) is not None:
            revision = (await self.get(moved_to)).as_named()
            if revision.digest == digest:
                return revision
        raise NotFound(
            f"Revision {number} is no longer in the revision log, and no other revision has the same entries. "
            "NATS has lost its data or was restored from a backup. Apply the manifest of that revision again."
        )

    async def _number_of(self, digest: str) -> int | None:
        """Each revision is read once, however many runs ask."""
        async with self._indexing:
            last = await self.after(self._indexed.number - 1) if self._indexed.number else None
            if last is None or not last.is_same_commit(self._indexed):
                self._numbers = {self.new_fleet.digest: 0}
                self._indexed = self.new_fleet
            while following := await self.after(self._indexed.number):
                has_digest = following.digest is not None and not following.candidate
                named = following if has_digest else (await self.get(following.number)).as_named()
                self._numbers[named.digest] = following.number
                self._indexed = following
            return self._numbers.get(digest)

    async def _info(self, stored: Stored) -> RevisionInfo:
        return RevisionInfo.model_validate_json((await self._lines(stored))[0])

    async def _lines(self, stored: Stored) -> list[bytes]:
        return decompress(await large_payloads.unpack(self._nats, "code", stored.data)).split(b"\n")

    async def _whole(self, stored: Stored) -> Revision:
        info_line, state_line = await self._lines(stored)
        state = decode(state_line)
        if state.pop("format") != FORMAT:
            raise Unsupported(f"Revision {stored.seq} was written by a newer Hotplug. Upgrade this replica.")
        info = RevisionInfo.model_validate_json(info_line)
        if info.digest is None:
            info = info.replace(digest=digest_of(state["entries"]))
        return Revision.model_construct(**dict(info), **state)

    async def append(self, revision: Revision) -> bool:
        """The commit: one compare-and-set. False if another change took that number."""
        own = Revision.model_fields.keys() - RevisionInfo.model_fields.keys()
        state = encode({"format": FORMAT} | {name: getattr(revision, name) for name in sorted(own)})
        data = await large_payloads.pack(self._nats, "code", compress(revision.info().encode() + b"\n" + state, 1))
        try:
            await self._nats.store(self._subject, data, if_last_is(revision.number - 1))
        except JetStreamError as error:
            if error.number in WRONG_SEQUENCE:
                return False
            raise
        return True
