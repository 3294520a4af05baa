"""Artifacts in the JetStream object store."""

import asyncio
from base64 import urlsafe_b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from io import BytesIO
from typing import Annotated, Any, TypeVar, cast
from uuid import uuid4

from nats.errors import Error as NatsError
from nats.js import JetStreamContext, api, errors
from nats.js.object_store import ObjectStore
from pydantic import Field

from hotplug.extensions.factories import BuildContext, Factory
from hotplug.nats.connection import JetStreamError, NatsConnection, Stored, connection_for, retry
from hotplug.nats.jetstream import if_last_is, messages, purge, purge_in, store_once
from hotplug.nats.storage import ARTIFACT_SHARE, RESERVE_SHARE, Storage
from hotplug.nats.streams import ensure_own_stream, ensure_stream
from hotplug.stores.reserve import may_use_reserve
from hotplug.types.errors import Fenced, StoreFull, Unavailable, describe
from hotplug.types.runs import Lease

T = TypeVar("T")

_NO_ROOM = (10002, 10023, 10077)
"""JetStream's errors for an account, a server and a stream that is full."""


class JetStreamArtifactsSpec(Factory):
    """Artifacts in an object store bucket, on the fleet's NATS."""

    bucket: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = "artifacts"
    """Follows the namespace in the bucket's name."""

    async def build(self, build_context: BuildContext) -> object:
        return JetStreamArtifacts(await connection_for(build_context), self.bucket)


def _token(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


class _CheckedJetStream:
    """Stands in for JetStream under an `ObjectStore`, to make a `put` depend on a check.

    An object takes effect with its last message, which describes it. That becomes a compare-and-set around the check.
    So a writer that freezes after the check cannot replace an object that was stored meanwhile.
    """

    def __init__(self, nats: NatsConnection, bucket: str, check: Callable[[], Awaitable[object]] | None) -> None:
        self._nats = nats
        self._jetstream = nats.driver.jetstream()
        self._bucket = bucket
        self._check = check

    def __getattr__(self, name: str) -> Any:
        return getattr(self._jetstream, name)

    async def purge_stream(self, name: str, subject: str) -> None:
        """This is how a `put` drops the object that it replaces."""
        await purge_in(self._nats, name, subject)

    async def publish(self, subject: str, payload: bytes, headers: dict[str, str] | None = None) -> api.PubAck:
        if self._check and subject.startswith(f"$O.{self._bucket}.M."):
            last_seq = 0
            with suppress(errors.NotFoundError):
                last_seq = (await self._jetstream.get_last_msg(f"OBJ_{self._bucket}", subject)).seq or 0
            await self._check()
            headers = (headers or {}) | if_last_is(last_seq)
        return await self._jetstream.publish(subject, payload, headers=headers)


class JetStreamArtifacts:
    """A bucket cannot be listed by owner, so a second stream has a subject for each owner and name.

    That stream also has the fences: `<owner>.fence.<run>` holds the run's latest attempt.
    """

    def __init__(self, nats: NatsConnection, bucket: str) -> None:
        self._nats = nats
        self._bucket = nats.names.stream(bucket)
        self._index = f"index_{bucket}"
        self._objects = self._object_store(None)
        self._created = False
        self._storage = Storage(nats)
        self._bytes_on_their_way = 0

    def _object_store(self, check: Callable[[], Awaitable[object]] | None) -> ObjectStore:
        jetstream = _CheckedJetStream(self._nats, self._bucket, check)
        return ObjectStore(self._bucket, f"OBJ_{self._bucket}", cast(JetStreamContext, jetstream))

    async def _create(self) -> None:
        if not self._created:
            objects = {"subjects": [f"$O.{self._bucket}.C.>", f"$O.{self._bucket}.M.>"], "allow_rollup_hdrs": True}
            await ensure_stream(self._nats, {"name": f"OBJ_{self._bucket}", "discard": "new", **objects}, update=False)
            await ensure_own_stream(self._nats, self._index, {"max_msgs_per_subject": 1})
            self._created = True

    def _subject(self, rest: str) -> str:
        return self._nats.names.subject(f"{self._index}.{rest}")

    async def _try(self, work: Callable[[], Awaitable[T]]) -> T:
        """Waits out an outage, as the other stores do."""

        async def attempt() -> T:
            try:
                await self._create()
                return await work()
            except (TimeoutError, NatsError, JetStreamError) as error:
                self._created = False
                raise Unavailable(describe(error)) from None

        return await retry(attempt)

    async def identity(self) -> str:
        async def read_or_create() -> bytes:
            subject = self._subject("identity")
            found = await self._nats.stored(self._index, last_by_subj=subject)
            return found.data if found else await store_once(self._nats, self._index, subject, str(uuid4()).encode())

        return (await self._try(read_or_create)).decode()

    async def get(self, owner: str, name: str) -> bytes | None:
        async def get() -> bytes | None:
            data = BytesIO()
            with suppress(errors.ObjectNotFoundError):
                await asyncio.wait_for(self._objects.get(f"{_token(owner)}/{_token(name)}", data), 60)
                return data.getvalue()
            return None

        return await self._try(get)

    async def put(self, owner: str, name: str, data: bytes) -> None:
        await self._try(partial(self._put, self._objects, owner, name, data))

    async def _put(self, objects: ObjectStore, owner: str, name: str, data: bytes) -> None:
        """Raises `StoreFull` while JetStream still has room for the queue, the heartbeats and deletes."""
        self._bytes_on_their_way += len(data)
        try:
            share = RESERVE_SHARE if may_use_reserve() else ARTIFACT_SHARE
            await self._storage.check_room(self._bytes_on_their_way, share)
            await self._write(objects, owner, name, data)
        except errors.APIError as error:
            if error.err_code in _NO_ROOM:
                raise StoreFull(f"JetStream has no room for the artifact: {error.description}.") from None
            raise
        finally:
            self._bytes_on_their_way -= len(data)

    async def _write(self, objects: ObjectStore, owner: str, name: str, data: bytes) -> None:
        await self._nats.store(self._subject(f"{_token(owner)}.{_token(name)}"), name.encode())
        options = api.ObjectMetaOptions(max_chunk_size=min(self._nats.room, 512 * 1024))
        await objects.put(f"{_token(owner)}/{_token(name)}", data, api.ObjectMeta(options=options))

    async def put_fenced(self, owner: str, lease: Lease, name: str, data: bytes) -> None:
        check = partial(self._check_fence, owner, lease)
        objects = self._object_store(check)
        await self._try(check)
        await self._try(partial(self._put, objects, owner, name, data))

    async def fence(self, owner: str, lease: Lease) -> None:
        async def raise_fence() -> None:
            last_seq = await self._check_fence(owner, lease)
            await self._nats.store(self._fence_subject(owner, lease), b"%d" % lease.attempt, if_last_is(last_seq))

        await self._try(raise_fence)

    def _fence_subject(self, owner: str, lease: Lease) -> str:
        return self._subject(f"{_token(owner)}.fence.{_token(lease.run_id)}")

    async def _check_fence(self, owner: str, lease: Lease) -> int:
        """Raises `Fenced`, or returns the sequence number of the fence, which is 0 if there is none."""
        fence = await self._nats.stored(self._index, last_by_subj=self._fence_subject(owner, lease))
        if fence and int(fence.data) > lease.attempt:
            raise Fenced(f"Attempt {int(fence.data)} owns the run.")
        return fence.seq if fence else 0

    async def _entries(self, pattern: str) -> list[Stored]:
        return [entry async for entry in messages(self._nats, self._index, self._subject(pattern))]

    async def names(self, owner: str) -> list[str]:
        entries = await self._try(partial(self._entries, f"{_token(owner)}.*"))
        return sorted(entry.data.decode() for entry in entries)

    async def owners_among(self, candidates: AsyncIterator[str]) -> tuple[list[str], int]:
        """The candidates that have artifacts, and how many other owners do. The bucket keeps only owners' digests."""
        entries = await self._try(partial(self._entries, "*.*"))
        unnamed = {entry.subject.split(".")[-2] for entry in entries}
        named = []
        if unnamed:
            async for owner in candidates:
                if (token := _token(owner)) in unnamed:
                    unnamed.remove(token)
                    named.append(owner)
        return named, len(unnamed)

    async def delete(self, owner: str) -> None:
        await self._delete(f"{_token(owner)}.>")

    async def delete_fenced(self, owner: str, leases: Sequence[Lease]) -> None:
        for lease in leases:
            with suppress(Fenced):  # A higher fence refuses those attempts too.
                await self.fence(owner, lease)
        await self._delete(f"{_token(owner)}.*")

    async def _delete(self, pattern: str) -> None:
        for entry in await self._try(partial(self._entries, pattern)):
            await self._try(partial(self._delete_entry, entry))

    async def _delete_entry(self, entry: Stored) -> None:
        """It only purges. The object store's own delete first writes a message, which a full JetStream refuses."""
        *_, owner, name = entry.subject.split(".")
        if owner != "fence":
            object_name = f"{owner}/{name}"
            purge_objects = partial(purge_in, self._nats, f"OBJ_{self._bucket}")
            with suppress(errors.ObjectNotFoundError):
                info = await self._objects.get_info(object_name)
                await purge_objects(f"$O.{self._bucket}.C.{info.nuid}")
            await purge_objects(f"$O.{self._bucket}.M.{urlsafe_b64encode(object_name.encode()).decode()}")
        await purge(self._nats, self._index, entry.subject)
