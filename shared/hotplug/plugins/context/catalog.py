"""Which documents an embedding store holds, and whose they are, using no more than the `EmbeddingStore` protocol.

A store keeps a key and a digest for each document, and treats both as plain text.

- The key is the document's identity: the adapter's `where`, the owner, and the source.
- The digest is a label in JSON, which holds the metadata and the real digest.

Version 0.1 left the owner out of the key, and stored a bare digest. Such a document stays as it is until it changes.
Only its passages say whose it is, so finding that out takes a search.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

from hotplug.extensions.protocols import EmbeddingProvider
from hotplug.extensions.stores import EmbeddingStore, Passage
from hotplug.nats.documents import StoredDocument
from hotplug.plugins.context.rag import RagSpec
from hotplug.types.base import Json
from hotplug.types.errors import InvalidRequest

_LABEL = "hotplug-document/1:"
"""Starts a label, and gives its format's version."""
_FIRST_SEARCH_LIMIT = 1000


def owner_of(metadata: Mapping[str, Json], match_context: Iterable[str]) -> dict[str, Json]:
    """The values by which callers find a new document. Raises if one is missing."""
    for key in match_context:
        if metadata.get(key) is None:
            raise InvalidRequest(f"Each document here belongs to a {key!r}. Give it in the metadata (--metadata).")
    return {key: metadata[key] for key in match_context}


def digest_of(texts: Sequence[str], metadata: Mapping[str, Json]) -> str:
    """It is of what would be stored, so it also follows the metadata and the size of a chunk."""
    return sha256(_canonical([texts, metadata]).encode()).hexdigest()


def text_digest_of(texts: Iterable[str]) -> str:
    """The order does not count, since a search gives passages in any."""
    return digest_of(sorted(texts), {})


def label_of(document: StoredDocument) -> str:
    return _LABEL + json.dumps(document.model_dump(mode="json", exclude={"key"}, exclude_defaults=True))


def _canonical(value: Json) -> str:
    return json.dumps(value, sort_keys=True)


@dataclass(frozen=True)
class Catalog:
    """The documents of one adapter, and of any other that has the same store and `where`."""

    spec: RagSpec
    provider: EmbeddingProvider
    store: EmbeddingStore

    def key(self, owner: Mapping[str, Json], source: str) -> str:
        scope = [self.spec.where, owner] if owner else self.spec.where
        return _canonical(scope) + source

    def has_key(self, key: str) -> bool:
        where = _canonical(self.spec.where)
        return key.startswith((where, f"[{where}, "))

    async def documents(self, model: str, source: str | None = None) -> list[StoredDocument]:
        """All that were embedded with `model`, or just those of one source."""
        digests = await self.store.digests(model)
        keys = [key for key in digests if key.endswith(source or "") and self.has_key(key)]
        found = [self._read(key, digests[key]) for key in keys]
        return [document for document in found if source in (None, document.source)]

    def _read(self, key: str, digest: str) -> StoredDocument:
        if digest.startswith(_LABEL):
            return self._with_owner(StoredDocument(key=key, **json.loads(digest.removeprefix(_LABEL))))
        source = key.removeprefix(_canonical(self.spec.where))
        return StoredDocument(key=key, source=source, digest=digest, owner=None if self.spec.match_context else {})

    def _with_owner(self, document: StoredDocument) -> StoredDocument:
        """`match_context` may have changed since it was stored. Its keys of then and of now both count."""
        metadata = document.metadata or {}
        keys = [*(document.owner or ()), *self.spec.match_context]
        return document.replace(owner={key: metadata[key] for key in keys if metadata.get(key) is not None})

    async def with_metadata(self, documents: list[StoredDocument]) -> list[StoredDocument]:
        """The same documents. Those from version 0.1 have their metadata filled in, as far as a search finds it."""
        sources = {document.source for document in documents if document.metadata is None}
        if not sources:
            return documents
        passages = await self._passages_of(sources)
        others = await self._scopes_of_others(sources)
        return [
            self._from_passages(document, passages[document.source], others[document.source])
            if document.metadata is None
            else document
            for document in documents
        ]

    async def _passages_of(self, sources: set[str]) -> dict[str, list[Passage]]:
        """By source. The protocol cannot list passages, so this searches for ever more until it has them all."""
        [vector] = await self.provider.embed(["document"])
        limit = _FIRST_SEARCH_LIMIT
        while True:
            found = await self.store.search(self.provider.model, vector, limit, self.spec.where)
            if len(found) != limit:
                break
            limit *= 10
        by_source = defaultdict(list)
        for passage in found:
            if passage.source in sources:
                by_source[passage.source].append(passage)
        return by_source

    async def _scopes_of_others(self, sources: set[str]) -> dict[str, list[dict[str, Json]]]:
        """By source, the `where` and owner of each other document whose passages this adapter's search may find."""
        scopes = defaultdict(list)
        for key in await self.store.digests(self.provider.model):
            try:
                scope, end = json.JSONDecoder().raw_decode(key)
            except ValueError:  # Someone else's, put straight into the store.
                continue
            if key[end:] in sources:
                values = scope[0] | scope[1] if isinstance(scope, list) else scope
                if not values.items() <= self.spec.where.items():
                    scopes[key[end:]].append(values)
        return scopes

    def _from_passages(
        self, document: StoredDocument, passages: list[Passage], others: list[dict[str, Json]]
    ) -> StoredDocument:
        """`passages` have the document's source, but some may be those of `others`."""
        kinds = list({_canonical(passage.metadata): passage.metadata for passage in passages}.values())
        if len(kinds) > 1:
            kinds = [metadata for metadata in kinds if not any(other.items() <= metadata.items() for other in others)]
        if len(kinds) != 1:
            return document
        texts = [passage.text for passage in passages if passage.metadata == kinds[0]]
        return self._with_owner(document.replace(metadata=kinds[0], text_digest=text_digest_of(texts)))
