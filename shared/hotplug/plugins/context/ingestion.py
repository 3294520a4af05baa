"""Brings a `rag` adapter's store in step with files."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from os import PathLike
from pathlib import Path

from hotplug.client.client import Client
from hotplug.engine.parallel import parallel
from hotplug.extensions.facade import Extensions
from hotplug.plugins.context.chunks import chunks
from hotplug.plugins.context.files import MARKDOWN, Listing, read_text
from hotplug.plugins.context.index import DocumentIndex, RemoteDocumentIndex
from hotplug.plugins.context.requests import AdapterRequest, Collection, Document, Texts
from hotplug.types.base import Json
from hotplug.types.errors import InvalidRequest, LimitExceeded

BATCH = 32
FILES_AT_ONCE = 4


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
    """Empty, or in a folder without a text file's suffix."""
    failed: dict[str, str] = field(default_factory=dict)
    """With the cause. What was stored of it before is kept."""
    passages: int = 0
    """How many were embedded."""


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
    for path in [paths] if isinstance(paths, str | PathLike) else paths:
        await asyncio.to_thread(listing.add, Path(path))
    collection = await index.collection(AdapterRequest(adapter=adapter))
    report = Ingested(collection.adapter, ignored=listing.ignored)
    job = _Job(index, collection, dict(metadata or {}), report, len(listing.files), on_progress)
    await parallel([partial(job.update, *file) for file in listing.files.items()], FILES_AT_ONCE)
    for source in listing.deleted(collection.digests):
        await job.store(source, [])
    for sources in (report.added, report.replaced, report.unchanged, report.removed, report.ignored):
        sources.sort()
    return report


@dataclass
class _Job:
    index: DocumentIndex | RemoteDocumentIndex
    collection: Collection
    metadata: dict[str, Json]
    report: Ingested
    files: int
    on_progress: Callable[[float], object]
    done: float = 0

    async def update(self, source: str, path: Path) -> None:
        try:
            texts, digest = await asyncio.to_thread(self._cut, path)
        except (InvalidRequest, LimitExceeded) as error:
            self.report.failed[source] = error.message
            self._advance(1)
            return
        stored = self.collection.digests.get(source)
        if texts and digest != stored:
            await self.store(source, texts, digest, await self._embed(texts))
            return
        if texts:
            self.report.unchanged.append(source)
        elif stored is None:
            self.report.ignored.append(source)
        else:
            await self.store(source, [])
        self._advance(1)

    def _cut(self, path: Path) -> tuple[list[str], str]:
        """The digest is of what would be stored, so it also follows the metadata and the size of a chunk."""
        size, overlap = self.collection.chunk_size, self.collection.chunk_overlap
        texts = chunks(read_text(path), size, overlap, markdown=path.suffix.lower() in MARKDOWN)
        return texts, sha256(json.dumps([texts, self.metadata], sort_keys=True).encode()).hexdigest()

    async def _embed(self, texts: list[str]) -> bytes:
        rows = []
        for start in range(0, len(texts), BATCH):
            batch = Texts(adapter=self.report.adapter, model=self.collection.model, texts=texts[start : start + BATCH])
            rows.append((await self.index.embed(batch)).data)
            self._advance(len(batch.texts) / len(texts))
        return b"".join(rows)

    async def store(self, source: str, texts: list[str], digest: str = "", vectors: bytes = b"") -> None:
        report = self.report
        await self.index.put(
            Document(
                adapter=report.adapter,
                model=self.collection.model,
                source=source,
                digest=digest,
                texts=texts,
                vectors=vectors,
                metadata=self.metadata,
            )
        )
        report.passages += len(texts)
        changed = report.replaced if source in self.collection.digests else report.added
        (changed if texts else report.removed).append(source)

    def _advance(self, files: float) -> None:
        self.done += files
        self.on_progress(min(1, round(self.done / self.files, 6)))
