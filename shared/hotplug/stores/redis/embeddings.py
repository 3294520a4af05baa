"""Vectors kept in Redis, and searched in a copy that each replica refreshes when they change."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from hotplug.extensions.stores import Passage
from hotplug.stores.redis.base import RedisStore
from hotplug.stores.redis.keys import Keys
from hotplug.stores.redis.link import Link
from hotplug.stores.vectors import Document, Index
from hotplug.types.base import Json, decode, encode


@dataclass
class _Copy:
    version: bytes | None = None
    documents: dict[str, Document] = field(default_factory=dict)
    index: Index = field(default_factory=lambda: Index(()))
    refreshing: asyncio.Lock = field(default_factory=asyncio.Lock)


class RedisEmbeddingStore(RedisStore):
    """Keeps passages and their vectors in Redis, and searches a copy of them in this process."""

    def __init__(self, link: Link, keys: Keys, kind: str, *, allow_unsafe: bool = False) -> None:
        super().__init__(link, keys, kind, allow_unsafe=allow_unsafe)
        self._copies: dict[str, _Copy] = {}

    async def put(
        self, model: str, source: str, digest: str, passages: Sequence[Passage], vectors: Sequence[Sequence[float]]
    ) -> None:
        data = await asyncio.to_thread(lambda: _packed(Document.of(digest, passages, vectors)))
        keys = (self._keys.embedding_models(), *self._keys.embeddings(model))
        await self._link.run("put_vectors", keys, model, source, digest, data, uuid4().hex)

    async def digests(self, model: str) -> dict[str, str]:
        flat = [each.decode() for each in await self._link.run("read_hash", self._keys.embeddings(model)[:1])]
        return dict(zip(flat[::2], flat[1::2], strict=True))

    async def search(
        self, model: str, vector: Sequence[float], limit: int, where: Mapping[str, Json] | None = None
    ) -> list[Passage]:
        copy = self._copies.setdefault(model, _Copy())
        version = await self._link.call("HGET", self._keys.embedding_models(), model)
        async with copy.refreshing:
            if version != copy.version:
                await self._refresh(model, copy)
                copy.version = version
        return await copy.index.search(vector, limit, where)

    async def _refresh(self, model: str, copy: _Copy) -> None:
        """Reads only the sources that changed, a few at a time, so that other commands get their turn."""
        digests = await self.digests(model)
        documents = {source: kept for source, kept in copy.documents.items() if digests.get(source) == kept.digest}
        stale = [source for source in digests if source not in documents]
        for start in range(0, len(stale), 32):
            sources = stale[start : start + 32]
            found = await self._link.call("HMGET", self._keys.embeddings(model)[1], *sources)
            documents |= await asyncio.to_thread(_documents, sources, found)
        copy.index = Index(documents.values())
        copy.documents = documents

    async def models(self) -> list[str]:
        return sorted(model.decode() for model in await self._link.call("HKEYS", self._keys.embedding_models()))

    async def passages(self, model: str, source: str) -> tuple[Sequence[Passage], Sequence[Sequence[float]]]:
        data = await self._link.call("HGET", self._keys.embeddings(model)[1], source)
        if data is None:
            return [], []
        document = await asyncio.to_thread(_unpacked, data)
        return document.passages, document.rows()


def _packed(document: Document) -> bytes:
    """A line for the digest and their number, a line for each passage, then the vectors. With no passages, nothing."""
    lines = [passage.encode() for passage in document.passages]
    return b"\n".join([encode([document.digest, len(lines)]), *lines, document.vectors]) if lines else b""


def _documents(sources: Sequence[str], found: Sequence[bytes | None]) -> dict[str, Document]:
    return {source: _unpacked(data) for source, data in zip(sources, found, strict=True) if data}


def _unpacked(data: bytes) -> Document:
    """One passage at a time, as a single call for all of them would keep the event loop from the interpreter."""
    digest, count = decode(data[: data.index(b"\n")])
    _, *lines, vectors = data.split(b"\n", count + 1)
    return Document(digest, [Passage.model_validate_json(line) for line in lines], vectors)
