"""Artifacts in the JetStream object store."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from io import BytesIO
from typing import Annotated, TypeVar
from uuid import uuid4

from nats.errors import Error as NatsError
from nats.js import api, errors
from nats.js.object_store import ObjectStore
from pydantic import Field

from hotplug.extensions.factories import BuildContext, Factory
from hotplug.nats.connection import JetStreamError, NatsConnection, connection_for, retry
from hotplug.nats.jetstream import purge, store_once
from hotplug.nats.streams import ensure_own_stream, ensure_stream
from hotplug.types.errors import Unavailable, describe

T = TypeVar("T")


class JetStreamArtifactsSpec(Factory):
    """Artifacts in an object store bucket, on the fleet's NATS."""

    bucket: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = "artifacts"
    """Follows the namespace in the bucket's name."""

    async def build(self, build_context: BuildContext) -> object:
        return JetStreamArtifacts(await connection_for(build_context), self.bucket)


def _token(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


class JetStreamArtifacts:
    """A bucket cannot be listed by owner, so a second stream has a subject for each owner and name."""

    def __init__(self, nats: NatsConnection, bucket: str) -> None:
        self._nats = nats
        self._bucket = nats.names.stream(bucket)
        self._index = f"index_{bucket}"
        self._objects = ObjectStore(self._bucket, f"OBJ_{self._bucket}", nats.driver.jetstream())
        self._created = False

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
        async def put() -> None:
            await self._nats.store(self._subject(f"{_token(owner)}.{_token(name)}"), name.encode())
            options = api.ObjectMetaOptions(max_chunk_size=min(self._nats.room, 512 * 1024))
            await self._objects.put(f"{_token(owner)}/{_token(name)}", data, api.ObjectMeta(options=options))

        await self._try(put)

    async def names(self, owner: str) -> list[str]:
        async def names() -> list[str]:
            found, seq, subject = [], 1, self._subject(f"{_token(owner)}.*")
            while entry := await self._nats.stored(self._index, seq=seq, next_by_subj=subject):
                found.append(entry.data.decode())
                seq = entry.seq + 1
            return sorted(found)

        return await self._try(names)

    async def delete(self, owner: str) -> None:
        async def delete(name: str) -> None:
            with suppress(errors.ObjectNotFoundError):
                await self._objects.delete(f"{_token(owner)}/{_token(name)}")
            await purge(self._nats, self._index, self._subject(f"{_token(owner)}.{_token(name)}"))

        for name in await self.names(owner):
            await self._try(partial(delete, name))
