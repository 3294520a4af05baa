"""The documents behind `rag` adapters: in this process, or in a fleet."""

import asyncio
import json
import math
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from hotplug.extensions.facade import Extensions
from hotplug.extensions.protocols import EmbeddingProvider
from hotplug.extensions.stores import EmbeddingStore, Passage
from hotplug.nats import requester
from hotplug.nats.api import Data
from hotplug.nats.connection import NatsConnection
from hotplug.plugins.context import requests as documents
from hotplug.plugins.context.rag import RagSpec
from hotplug.plugins.context.requests import AdapterRequest, Collection, Document, Texts
from hotplug.types.base import Record
from hotplug.types.errors import ComponentNotFound, Conflict, InvalidRequest, ProviderError, suggest
from hotplug.types.ids import name_of


@dataclass(frozen=True)
class _Adapter:
    name: str
    spec: RagSpec
    provider: EmbeddingProvider
    store: EmbeddingStore

    @property
    def prefix(self) -> str:
        """Of its sources in the store, so that adapters with different `where` can hold the same file."""
        return json.dumps(self.spec.where, sort_keys=True)


@dataclass(frozen=True)
class DocumentIndex:
    extensions: Extensions

    async def collection(self, request: AdapterRequest) -> Collection:
        with self._adapter(request) as adapter:
            stored, prefix = await adapter.store.digests(adapter.provider.model), adapter.prefix
            return Collection(
                adapter=adapter.name,
                model=adapter.provider.model,
                chunk_size=adapter.spec.chunk_size,
                chunk_overlap=adapter.spec.overlap,
                digests={key.removeprefix(prefix): digest for key, digest in stored.items() if key.startswith(prefix)},
            )

    async def embed(self, request: Texts) -> Data:
        with self._adapter(request) as adapter:
            rows = [array("f", vector) for vector in await adapter.provider.embed(request.texts)]
        sound = all(row and len(row) == len(rows[0]) and math.isfinite(sum(row)) for row in rows)
        if len(rows) != len(request.texts) or not sound:
            raise ProviderError(f"{adapter.spec.provider_id} must give each text a finite vector of the same length.")
        return Data(data=b"".join(rows))

    async def put(self, request: Document) -> Record:
        with self._adapter(request) as adapter:
            passages, vectors = await asyncio.to_thread(_unpacked, request, adapter.spec)
            await adapter.store.put(request.model, adapter.prefix + request.source, request.digest, passages, vectors)
        return Record()

    @contextmanager
    def _adapter(self, request: AdapterRequest) -> Iterator[_Adapter]:
        with self.extensions.pin() as pinned:
            name, spec = _find(pinned, request.adapter)
            adapter = _Adapter(name, spec, pinned.get(spec.provider_id), pinned.get(spec.store_id))
            if isinstance(request, Texts) and request.model != adapter.provider.model:
                raise Conflict(f"The embedding model is now {adapter.provider.model}. Ingest again.")
            yield adapter


def _find(extensions: Extensions, name: str | None) -> tuple[str, RagSpec]:
    specs = {each: spec for each, spec in extensions.context_adapters.items() if isinstance(spec, RagSpec)}
    if not specs:
        raise ComponentNotFound("No context adapter has `type: rag`. Add one to the manifest, and apply it.")
    if name is None and len(specs) > 1:
        raise InvalidRequest(f"There are several rag adapters: {', '.join(sorted(specs))}. Name one with --adapter.")
    name = next(iter(specs)) if name is None else name_of(extensions.resolve(f"context_adapter:{name}"))
    if name not in specs:
        raise ComponentNotFound(f"There is no rag adapter {name[:80]!r}. {suggest(name, specs)}")
    return name, specs[name]


def _unpacked(document: Document, spec: RagSpec) -> tuple[list[Passage], list[Sequence[float]]]:
    if not document.texts:
        return [], []
    width, rest = divmod(len(document.vectors), len(document.texts))
    if rest or not width or width % 4:
        raise InvalidRequest("`vectors` must hold one row for each text, as documents.embed gave them.")
    metadata = document.metadata | spec.where
    if missing := [key for key in spec.match_context if key not in metadata]:
        raise InvalidRequest(f"No caller could find these passages. Give their {missing[0]!r} with --metadata.")
    passages = [Passage(text=text, source=document.source, metadata=metadata) for text in document.texts]
    return passages, [array("f", document.vectors[at : at + width]) for at in range(0, len(document.vectors), width)]


@dataclass(frozen=True)
class RemoteDocumentIndex:
    """Asks a runtime's `DocumentIndex`. Once work has begun, it waits long enough to outlast a runtime's death."""

    nats: NatsConnection

    async def collection(self, request: AdapterRequest) -> Collection:
        return await requester.call(self.nats, documents.LIST, request, timeout=15, patience=5)

    async def embed(self, request: Texts) -> Data:
        return await requester.call(self.nats, documents.EMBED, request, timeout=90, patience=100)

    async def put(self, request: Document) -> Record:
        return await requester.call(self.nats, documents.PUT, request, timeout=30, patience=40)
