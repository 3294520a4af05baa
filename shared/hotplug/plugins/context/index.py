"""The documents behind `rag` adapters: in this process, or in a fleet."""

import asyncio
import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

from hotplug.extensions.facade import Extensions
from hotplug.extensions.protocols import EmbeddingProvider
from hotplug.extensions.stores import EmbeddingStore, Passage
from hotplug.nats import documents, requester
from hotplug.nats.connection import NatsConnection
from hotplug.nats.documents import (
    AdapterRequest,
    Collection,
    DeletedDocuments,
    DeleteDocuments,
    Document,
    Embedded,
    ListDocuments,
    StoredDocument,
    Texts,
    Upload,
    Uploaded,
)
from hotplug.plugins.context.catalog import Catalog, digest_of, label_of, owner_of, text_digest_of
from hotplug.plugins.context.chunks import chunks
from hotplug.plugins.context.formats import BINARY, WITH_HEADINGS, extract_text, format_of
from hotplug.plugins.context.rag import RagSpec
from hotplug.types.base import Json, Record
from hotplug.types.errors import ComponentNotFound, Conflict, InvalidRequest, ProviderError, Unsupported, suggest
from hotplug.types.ids import name_of
from hotplug.types.messages import Vectors
from hotplug.types.requests import Forget

BATCH = 32
"""How many passages are embedded in one call."""

MetadataTest: TypeAlias = Callable[[dict[str, Json]], bool]


def unknown_metadata(document: StoredDocument) -> Unsupported:
    return Unsupported(
        f"The store's search does not show the metadata of {document.source!r}, which version 0.1 stored. "
        f"Remove {document.key!r} from the store, and try again."
    )


@dataclass(frozen=True)
class _Adapter:
    """A `rag` adapter with the provider and the store that it uses, held for one request."""

    name: str
    spec: RagSpec
    provider: EmbeddingProvider
    store: EmbeddingStore

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.spec, self.provider, self.store)

    async def embed(self, texts: list[str]) -> Embedded:
        vectors = await self.provider.embed(texts)
        rows = [array("f", vector) for vector in vectors]
        same_length = all(len(row) == len(rows[0]) for row in rows)
        finite = all(row and math.isfinite(sum(row)) for row in rows)
        if len(rows) != len(texts) or not same_length or not finite:
            raise ProviderError(f"{self.spec.provider_id} must give each text a finite vector of the same length.")
        tokens = vectors.usage.input_tokens if isinstance(vectors, Vectors) else 0
        return Embedded(data=b"".join(rows), tokens=tokens)

    async def versions(self, source: str, metadata: dict[str, Json]) -> list[StoredDocument]:
        """What a new document with this source and metadata replaces."""
        metadata = metadata | self.spec.where
        owner_of(metadata, self.spec.match_context)
        found = await self.catalog.documents(self.provider.model, source)
        if self.spec.match_context:
            found = await self.catalog.with_metadata(found)
        for document in found:
            if document.owner is None:
                raise unknown_metadata(document)
        return [document for document in found if document.belongs_to(metadata)]

    async def put(self, document: Document, replaces: Sequence[str], *, uploaded: bool = False) -> None:
        metadata = document.metadata | self.spec.where
        owner = owner_of(metadata, self.spec.match_context)
        if not all(self.catalog.has_key(key) and key.endswith(document.source) for key in replaces):
            raise InvalidRequest("`replaces` must hold keys that documents.list gave for this source.")
        stored = StoredDocument(
            key=self.catalog.key(owner, document.source),
            source=document.source,
            digest=document.digest,
            metadata=metadata,
            owner=owner,
            text_digest=await asyncio.to_thread(text_digest_of, document.texts),
            root=document.root,
            uploaded=uploaded,
        )
        passages, vectors = await asyncio.to_thread(_unpacked, document, metadata)
        await self.store.put(document.model, stored.key, label_of(stored), passages, vectors)
        for key in replaces:
            if key != stored.key:  # It was stored before its owner was part of its key.
                await self.remove(document.model, key)

    async def delete(self, source: str | None, test: MetadataTest | None) -> int:
        """Removes the documents of that source whose metadata passes the test. Either may be None, for any."""
        doomed = [
            (model, document.key)
            for model in await self.store.models()
            for document in await _matching(self, model, source, test)
        ]
        for model, key in doomed:
            await self.remove(model, key)
        return len({key for _, key in doomed})

    async def remove(self, model: str, key: str) -> None:
        await self.store.put(model, key, "", [], [])


@dataclass(frozen=True)
class DocumentIndex:
    """Answers the `documents.*` requests with the adapters, providers and stores of this process."""

    extensions: Extensions

    async def collection(self, request: ListDocuments) -> Collection:
        with self._adapter(request) as adapter:
            stored = await adapter.catalog.documents(adapter.provider.model)
            if request.find_owners:
                stored = await adapter.catalog.with_metadata(stored)
            return Collection(
                adapter=adapter.name,
                model=adapter.provider.model,
                chunk_size=adapter.spec.chunk_size,
                chunk_overlap=adapter.spec.overlap,
                where=adapter.spec.where,
                match_context=adapter.spec.match_context,
                digests={document.source: document.digest for document in stored},
                documents=stored,
            )

    async def embed(self, request: Texts) -> Embedded:
        with self._adapter(request) as adapter:
            return await adapter.embed(request.texts)

    async def put(self, request: Document) -> Record:
        with self._adapter(request) as adapter:
            replaces = request.replaces
            if replaces is None:
                replaces = [old.key for old in await adapter.versions(request.source, request.metadata)]
            await adapter.put(request, replaces)
        return Record()

    async def upload(self, request: Upload) -> Uploaded:
        with self._adapter(request) as adapter:
            earlier = await adapter.versions(request.id, request.metadata)
            texts = await asyncio.to_thread(_cut, request, adapter.spec)
            digest = await asyncio.to_thread(digest_of, texts, request.metadata)
            if [old.digest for old in earlier] == [digest]:
                return Uploaded(outcome="unchanged", passages=0)
            batches = [await adapter.embed(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)]
            document = Document(
                model=adapter.provider.model,
                source=request.id,
                digest=digest,
                texts=texts,
                vectors=b"".join(batch.data for batch in batches),
                metadata=request.metadata,
            )
            await adapter.put(document, [old.key for old in earlier], uploaded=True)
        tokens = sum(batch.tokens for batch in batches)
        return Uploaded(outcome="replaced" if earlier else "added", passages=len(texts), tokens=tokens)

    async def delete(self, request: DeleteDocuments) -> DeletedDocuments:
        """Copies that an earlier embedding model left behind are deleted too."""
        if not request.where and request.id is None:
            raise InvalidRequest('Say which documents to delete: give an id, or metadata such as {"tenant": "acme"}.')
        with self._adapter(request) as adapter:
            if request.id is not None:  # Otherwise every owner would lose its document of that id.
                owner_of(request.where | adapter.spec.where, adapter.spec.match_context)
            test = partial(_has_values, request.where) if request.where else None
            return DeletedDocuments(documents=await adapter.delete(request.id, test))

    async def delete_of_owner(self, owner: Forget) -> None:
        """Deletes the documents of every adapter whose metadata names that owner."""
        with self.extensions.pin() as pinned:
            names = list(_rag_specs(pinned))
        for name in names:
            with self._adapter(AdapterRequest(adapter=name)) as adapter:
                await adapter.delete(None, partial(_is_owned_by, owner, adapter.spec))

    @contextmanager
    def _adapter(self, request: AdapterRequest) -> Iterator[_Adapter]:
        with self.extensions.pin() as pinned:
            name, spec = _find(pinned, request.adapter)
            adapter = _Adapter(name, spec, pinned.get(spec.provider_id), pinned.get(spec.store_id))
            if isinstance(request, Texts) and request.model != adapter.provider.model:
                raise Conflict(f"The embedding model is now {adapter.provider.model}. Ingest again.")
            yield adapter


def _rag_specs(extensions: Extensions) -> dict[str, RagSpec]:
    return {name: spec for name, spec in extensions.context_adapters.items() if isinstance(spec, RagSpec)}


def _find(extensions: Extensions, name: str | None) -> tuple[str, RagSpec]:
    specs = _rag_specs(extensions)
    if not specs:
        raise ComponentNotFound("No context adapter has `type: rag`. Add one to the manifest, and apply it.")
    if name is None and len(specs) > 1:
        raise InvalidRequest(f"There are several rag adapters: {', '.join(sorted(specs))}. Name one with --adapter.")
    name = next(iter(specs)) if name is None else name_of(extensions.resolve(f"context_adapter:{name}"))
    if name not in specs:
        raise ComponentNotFound(f"There is no rag adapter {name[:80]!r}. {suggest(name, specs)}")
    return name, specs[name]


async def _matching(
    adapter: _Adapter, model: str, source: str | None, test: MetadataTest | None
) -> list[StoredDocument]:
    found = await adapter.catalog.documents(model, source)
    if test is None:
        return found
    if model == adapter.provider.model:  # No other model's vectors can be searched.
        found = await adapter.catalog.with_metadata(found)
        for document in found:
            if document.metadata is None:
                raise unknown_metadata(document)
    return [document for document in found if test(document.metadata or {})]


def _has_values(where: dict[str, Json], metadata: dict[str, Json]) -> bool:
    return where.items() <= metadata.items()


def _is_owned_by(owner: Forget, spec: RagSpec, metadata: dict[str, Json]) -> bool:
    tenant = metadata.get("tenant")
    user = metadata.get("user")
    goes_by_user_alone = "user" in spec.match_context and "tenant" not in spec.match_context
    if goes_by_user_alone and tenant is None and owner.user is not None:
        return user == owner.user
    return owner.covers(tenant, user)


def _cut(upload: Upload, spec: RagSpec) -> list[str]:
    format = upload.format or format_of(upload.id)
    if upload.text is not None and format in BINARY:  # The caller has extracted the text itself.
        format = "text"
    text = extract_text(upload.data or upload.text or "", format)
    texts = chunks(text, spec.chunk_size, spec.overlap, markdown=format in WITH_HEADINGS)
    if not texts:
        raise InvalidRequest("It holds no text, so nothing was stored. To remove a document, delete it.")
    return texts


def _unpacked(document: Document, metadata: dict[str, Json]) -> tuple[list[Passage], list[Sequence[float]]]:
    if not document.texts:
        return [], []
    width, rest = divmod(len(document.vectors), len(document.texts))
    if rest or not width or width % 4:
        raise InvalidRequest("`vectors` must hold one row for each text, as documents.embed gave them.")
    passages = [Passage(text=text, source=document.source, metadata=metadata) for text in document.texts]
    return passages, [array("f", document.vectors[at : at + width]) for at in range(0, len(document.vectors), width)]


@dataclass(frozen=True)
class RemoteDocumentIndex:
    """Asks a runtime's `DocumentIndex`. Once work has begun, it waits long enough to outlast a runtime's death."""

    nats: NatsConnection

    async def collection(self, request: ListDocuments) -> Collection:
        timeout = 90 if request.find_owners else 15
        return await requester.call(self.nats, documents.LIST, request, timeout, patience=5)

    async def embed(self, request: Texts) -> Embedded:
        return await requester.call(self.nats, documents.EMBED, request, timeout=90, patience=100)

    async def put(self, request: Document) -> Record:
        return await requester.call(self.nats, documents.PUT, request, timeout=30, patience=40)
