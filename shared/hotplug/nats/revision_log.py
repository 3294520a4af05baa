"""The revision log, in which a revision's number is its sequence number, and the code that revisions name."""

from zstandard import compress, decompress

from hotplug.nats import large_payloads
from hotplug.nats.connection import JetStreamError, NatsConnection, Stored, retry
from hotplug.nats.jetstream import WRONG_SEQUENCE, if_last_is
from hotplug.registry.bundles import Bundle
from hotplug.registry.changes import FLEET_STORES
from hotplug.registry.discovery import descriptor_of
from hotplug.types.base import decode, encode
from hotplug.types.errors import NotFound, Unsupported
from hotplug.types.revisions import Revision, RevisionInfo
from hotplug.types.specs import Spec

FORMAT = 1
NEW_FLEET = Revision(
    entries=FLEET_STORES,
    descriptors={store: descriptor_of(store, entry["type"], Spec()) for store, entry in FLEET_STORES.items()},
)


class RevisionLog:
    """Each message holds two lines: what changed, and the whole state. Most readers parse only the first."""

    def __init__(self, nats: NatsConnection) -> None:
        self._nats = nats
        self._subject = nats.names.subject("revision.log")

    async def after(self, number: int) -> RevisionInfo | None:
        """The next revision, as the stream's leader knows. When there is none, that is one small round trip."""
        found = await self._nats.stored("revision", seq=number + 1, next_by_subj=self._subject)
        return RevisionInfo.model_validate_json((await self._lines(found))[0]) if found else None

    async def head(self) -> Revision:
        found = await self._nats.stored("revision", last_by_subj=self._subject)
        return await self._whole(found) if found else NEW_FLEET

    async def get(self, number: int) -> Revision:
        if not number:
            return NEW_FLEET
        if found := await self._nats.stored("revision", seq=number):
            return await self._whole(found)
        raise NotFound(f"There is no revision {number}.")

    async def _lines(self, stored: Stored) -> list[bytes]:
        return decompress(await large_payloads.unpack(self._nats, "code", stored.data)).split(b"\n")

    async def _whole(self, stored: Stored) -> Revision:
        info, line = await self._lines(stored)
        if (state := decode(line)).pop("format") != FORMAT:
            raise Unsupported(f"Revision {stored.seq} was written by a newer Hotplug. Upgrade this replica.")
        return Revision.model_construct(**dict(RevisionInfo.model_validate_json(info)), **state)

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

    async def put_bundle(self, digest: str, bundle: Bundle, patience: float = 5) -> None:
        async def put() -> None:
            subject = self._nats.names.subject(f"code.{digest}")
            if not await self._nats.stored("code", last_by_subj=subject):
                await self._nats.store(
                    subject, await large_payloads.pack(self._nats, "code", compress(bundle.encode()))
                )

        await retry(put, patience)

    async def bundle(self, digest: str) -> Bundle:
        found = await self._nats.stored("code", last_by_subj=self._nats.names.subject(f"code.{digest}"))
        if found is None:
            raise NotFound(f"The code bundle {digest} is not stored. Apply the manifest again.")
        return Bundle.model_validate_json(decompress(await large_payloads.unpack(self._nats, "code", found.data)))
