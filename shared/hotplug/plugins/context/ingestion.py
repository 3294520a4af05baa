"""Brings a `rag` adapter's store in step with files."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path

from hotplug.client.client import Client
from hotplug.engine.parallel import parallel
from hotplug.extensions.facade import Extensions
from hotplug.nats.documents import Collection, Document, ListDocuments, StoredDocument, Texts
from hotplug.plugins.context.catalog import digest_of, owner_of, text_digest_of
from hotplug.plugins.context.chunks import chunks
from hotplug.plugins.context.files import File, Listing
from hotplug.plugins.context.formats import WITH_HEADINGS, extract_text, format_of
from hotplug.plugins.context.index import BATCH, DocumentIndex, RemoteDocumentIndex, unknown_metadata
from hotplug.types.base import Json, as_text
from hotplug.types.errors import Conflict, InvalidRequest, LimitExceeded, Unsupported

log = logging.getLogger(__name__)

FILES_AT_ONCE = 4

_UNREADABLE = (InvalidRequest, LimitExceeded, Unsupported)


@dataclass
class Ingested:
    """What became of each source."""

    adapter: str
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """Deleted from its folder, or emptied."""
    ignored: list[str] = field(default_factory=list)
    """Empty, or in a folder without the suffix of a format that can be read."""
    failed: dict[str, str] = field(default_factory=dict)
    """With the cause. What was stored of it before is kept."""
    passages: int = 0
    """How many were embedded."""
    tokens: int = 0
    """How many that took, if the embedding provider counts them."""


async def ingest(
    target: Client | Extensions,
    paths: Iterable[str | PathLike[str]] | str | PathLike[str],
    *,
    adapter: str | None = None,
    metadata: Mapping[str, Json] | None = None,
    on_progress: Callable[[float], object] = lambda fraction: None,
) -> Ingested:
    """Embeds the files that changed. Each is stored whole or not at all, so after a failure, run it again."""
    index = DocumentIndex(target) if isinstance(target, Extensions) else RemoteDocumentIndex(target.nats)
    listing = Listing()
    given_paths = [paths] if isinstance(paths, str | PathLike) else paths
    for path in given_paths:
        await asyncio.to_thread(listing.add, Path(path))
    if listing.needing_extra:
        log.warning("PDF, docx and HTML files are ignored (%d). Install hotplug[documents].", listing.needing_extra)
    collection = await index.collection(ListDocuments(adapter=adapter))
    return await _Job(index, collection, listing, dict(metadata or {}), on_progress).run()


class _Job:
    """One call of `ingest`. It changes only the documents of the owner that its metadata names."""

    def __init__(
        self,
        index: DocumentIndex | RemoteDocumentIndex,
        collection: Collection,
        listing: Listing,
        metadata: dict[str, Json],
        on_progress: Callable[[float], object],
    ) -> None:
        self._index = index
        self._collection = collection
        self._listing = listing
        self._metadata = metadata
        self._on_progress = on_progress
        self._report = Ingested(collection.adapter, ignored=listing.ignored)
        self._own: dict[str, list[StoredDocument]] = defaultdict(list)
        """By source, what this owner has stored."""
        self._files_done = 0.0

    async def run(self) -> Ingested:
        metadata = self._metadata | self._collection.where
        owner_of(metadata, self._collection.match_context)
        affected = await self._affected_documents()
        for document in affected:
            if document.owner is None:
                self._report.failed[document.source] = unknown_metadata(document).message
            elif document.belongs_to(metadata):
                self._own[document.source].append(document)
            elif not document.uploaded and document.source in self._listing.files:
                await self._refuse_change_of_owner(document)
        self._refuse_folders_of_others([*self._collection.documents, *affected], metadata)

        await parallel([partial(self._update, file) for file in self._listing.files.values()], FILES_AT_ONCE)
        for source in sorted(self._own.keys() - self._listing.files.keys()):
            await self._remove(source)
        report = self._report
        for sources in (report.added, report.replaced, report.unchanged, report.removed, report.ignored):
            sources.sort()
        return report

    async def _affected_documents(self) -> list[StoredDocument]:
        """Every owner's documents that have the source of a listed file, or of one deleted from a listed folder."""
        affected = []
        for document in await asyncio.to_thread(self._affected, self._collection):
            if document.owner is None:  # Stored by version 0.1.
                if document.digest != digest_of(await self._texts_if_readable(document.source), self._metadata):
                    request = ListDocuments(adapter=self._collection.adapter, find_owners=True)
                    return await asyncio.to_thread(self._affected, await self._index.collection(request))
                document = document.replace(owner={})  # The digest covers the metadata, so it is this owner's.
            affected.append(document)
        return affected

    def _affected(self, collection: Collection) -> list[StoredDocument]:
        return [
            document
            for document in collection.documents
            if document.source in self._listing.files
            or (not document.uploaded and self._listing.was_deleted(document.source))
        ]

    async def _refuse_change_of_owner(self, theirs: StoredDocument) -> None:
        """Another owner has a document at this path. Raises unless the file is plainly a different one.

        It is where the same folder or file is named again and now holds other text, as with a folder for uploads.
        """
        file = self._listing.files[theirs.source]
        their_roots = [theirs.root] if theirs.root else [theirs.source, _parent(theirs.source)]
        same_text = theirs.text_digest == text_digest_of(await self._texts_if_readable(file.source))
        if same_text or file.root not in their_roots:
            raise Conflict(
                f"{file.source} belongs to {as_text(theirs.owner)}, so nothing was ingested. Name only this owner's "
                "files. To move a document to another owner, delete it first; to share one, upload it for each."
            )

    def _refuse_folders_of_others(self, documents: list[StoredDocument], metadata: dict[str, Json]) -> None:
        """Raises if another owner's folder lies inside a named one, and holds a file that is new to this owner."""
        owners = {
            _folder_of(document): document.owner
            for document in documents
            if document.owner and not document.uploaded and not document.belongs_to(metadata)
        }
        for file in self._listing.files.values():
            if file.source in self._own:
                continue
            folder = _parent(file.source)
            while len(folder) > len(file.root):
                if folder in owners:
                    raise Conflict(
                        f"{file.source} is in {folder}, which was ingested for {as_text(owners[folder])}, so nothing "
                        "was ingested. Name only this owner's files, or delete the other owner's documents first."
                    )
                folder = _parent(folder)

    async def _texts_if_readable(self, source: str) -> list[str]:
        """No texts for a file that is gone or cannot be read."""
        if source not in self._listing.files:
            return []
        try:
            return await asyncio.to_thread(self._cut, self._listing.files[source])
        except _UNREADABLE:
            return []

    def _cut(self, file: File) -> list[str]:
        format = format_of(file.source)
        text = extract_text(file.read(), format)
        size = self._collection.chunk_size
        overlap = self._collection.chunk_overlap
        return chunks(text, size, overlap, markdown=format in WITH_HEADINGS)

    async def _update(self, file: File) -> None:
        source = file.source
        report = self._report
        try:
            texts = await asyncio.to_thread(self._cut, file)
        except _UNREADABLE as error:
            report.failed[source] = error.message
        if source in report.failed:
            self._advance(1)
            return

        earlier = self._own.get(source, [])
        digest = await asyncio.to_thread(digest_of, texts, self._metadata)
        if texts and [old.digest for old in earlier] != [digest]:
            await self._put(source, texts=texts, digest=digest, vectors=await self._embed(texts), root=file.root)
            report.passages += len(texts)
            if earlier:
                report.replaced.append(source)
            else:
                report.added.append(source)
            return
        if texts:
            report.unchanged.append(source)
        elif earlier:
            await self._remove(source)
        else:
            report.ignored.append(source)
        self._advance(1)

    async def _embed(self, texts: list[str]) -> bytes:
        rows = []
        for start in range(0, len(texts), BATCH):
            batch = texts[start : start + BATCH]
            request = Texts(adapter=self._collection.adapter, model=self._collection.model, texts=batch)
            embedded = await self._index.embed(request)
            rows.append(embedded.data)
            self._report.tokens += embedded.tokens
            self._advance(len(batch) / len(texts))
        return b"".join(rows)

    async def _remove(self, source: str) -> None:
        await self._put(source, texts=[])
        self._report.removed.append(source)

    async def _put(self, source: str, **content: Json) -> None:
        document = Document(
            adapter=self._collection.adapter,
            model=self._collection.model,
            source=source,
            metadata=self._metadata,
            replaces=[old.key for old in self._own.get(source, [])],
            **content,
        )
        await self._index.put(document)

    def _advance(self, files: float) -> None:
        self._files_done += files
        self._on_progress(min(1, round(self._files_done / len(self._listing.files), 6)))


def _folder_of(document: StoredDocument) -> str:
    """The folder that was named to ingest it, or else the one that it is in."""
    if document.root and document.root != document.source:
        return document.root
    return _parent(document.source)


def _parent(source: str) -> str:
    return source.rpartition("/")[0]
