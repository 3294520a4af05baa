"""The stream that keeps code bundles, each under its digest."""

from collections.abc import Collection
from datetime import datetime, timedelta

from zstandard import compress, decompress

from hotplug.code.bundles import Bundle
from hotplug.nats import large_payloads
from hotplug.nats.connection import NatsConnection, Stored, retry
from hotplug.nats.jetstream import stream_state
from hotplug.types.base import utc_now
from hotplug.types.errors import NotFound

KEEP_UNUSED = timedelta(days=1)
"""A bundle is uploaded before any revision names it. One that none has named after this long is removed."""


class BundleStore:
    """Stores and reads the fleet's bundles, and removes those that dry runs and refused changes left behind."""

    def __init__(self, nats: NatsConnection) -> None:
        self._nats = nats

    async def put(self, bundle: Bundle, patience: float = 5) -> None:
        async def put_once() -> None:
            subject = self._subject(bundle.digest)
            found = await self._nats.stored("code", last_by_subj=subject)
            if found is None:
                data = await large_payloads.pack(self._nats, "code", compress(bundle.encode()))
                await self._nats.store(subject, data)
            elif _age(found) > KEEP_UNUSED / 2:  # Renewed, so that it is not removed before its change is committed.
                await self._nats.store(subject, found.data)

        await retry(put_once, patience)

    async def get(self, digest: str) -> Bundle:
        found = await self._nats.stored("code", last_by_subj=self._subject(digest))
        if found is None:
            raise NotFound(f"The code bundle {digest} is not stored. Apply the manifest again.")
        return Bundle.decode(decompress(await large_payloads.unpack(self._nats, "code", found.data)))

    async def remove_all_but(self, used: Collection[str], older_than: timedelta = KEEP_UNUSED) -> None:
        state = await stream_state(self._nats, "code", {"subjects_filter": self._subject("*")})
        for subject in state.get("subjects") or ():
            if subject.rpartition(".")[2] in used:
                continue
            found = await self._nats.stored("code", last_by_subj=subject)
            if found and _age(found) > older_than:
                purge = f"STREAM.PURGE.{self._nats.names.stream('code')}"
                answer = await self._nats.jetstream(purge, {"filter": subject, "seq": found.seq + 1})
                if answer["purged"]:  # Otherwise it was renewed just now.
                    await large_payloads.discard(self._nats, "code", found.data)

    def _subject(self, digest: str) -> str:
        return self._nats.names.subject(f"code.{digest}")


def _age(stored: Stored) -> timedelta:
    return utc_now() - datetime.fromisoformat(stored.time)
