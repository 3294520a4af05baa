"""Exact nearest-neighbour search, and the embedding store in memory."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hotplug.extensions.stores import Passage
from hotplug.stores.memory import MemoryStore
from hotplug.types.base import Json
from hotplug.types.errors import TypeMismatch


@dataclass(frozen=True)
class Document:
    """All that came from one source."""

    digest: str
    passages: Sequence[Passage]
    vectors: bytes
    """A row of float32 for each passage, of length 1."""

    @classmethod
    def of(cls, digest: str, passages: Sequence[Passage], vectors: Sequence[Sequence[float]]) -> "Document":
        if len(passages) != len(vectors):
            raise TypeMismatch(f"There are {len(passages)} passages and {len(vectors)} vectors.")
        return cls(digest, passages, unit(vectors).tobytes() if passages else b"")

    def rows(self) -> list[list[float]]:
        """The vector of each passage."""
        import numpy as np

        if not self.passages:
            return []
        rows: list[list[float]] = np.frombuffer(self.vectors, dtype="<f4").reshape(len(self.passages), -1).tolist()
        return rows


def unit(vectors: Sequence[Sequence[float]]) -> Any:
    import numpy as np  # Imported late: every fleet has this store, and few use it.

    rows = np.asarray(vectors, dtype="<f4")
    return (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)).astype("<f4")


class Index:
    """A fixed set of documents. Its work is done in a thread, where numpy lets the event loop go on."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._documents = list(documents)

    @cached_property
    def _table(self) -> tuple[list[Passage], Any]:
        import numpy as np

        passages = [passage for document in self._documents for passage in document.passages]
        return passages, np.frombuffer(b"".join(document.vectors for document in self._documents), dtype="<f4")

    async def search(self, vector: Sequence[float], limit: int, where: Mapping[str, Json] | None) -> list[Passage]:
        return await asyncio.to_thread(self._search, vector, limit, where or {}) if self._documents else []

    def _search(self, vector: Sequence[float], limit: int, where: Mapping[str, Json]) -> list[Passage]:
        import numpy as np

        passages, values = self._table
        if len(values) != len(passages) * len(vector):
            raise TypeMismatch(f"The query has {len(vector)} dimensions, and the stored vectors do not. Ingest again.")
        # Unlike `@`, this keeps to one core, and leaves the others to the runs.
        scores = np.einsum("ij,j->i", values.reshape(len(passages), -1), unit([vector])[0])
        found: list[Passage] = []
        for row in (-scores).argsort(kind="stable"):
            if len(found) == limit:
                break
            if where.items() <= passages[row].metadata.items():
                found.append(passages[row].replace(score=float(scores[row])))
        return found


class MemoryEmbeddingStore(MemoryStore[dict[str, Document]]):
    """Keeps passages and their vectors in this process, with an index for each model."""

    def __init__(self) -> None:
        super().__init__()
        self._indexes: dict[str, Index] = {}

    async def put(
        self, model: str, source: str, digest: str, passages: Sequence[Passage], vectors: Sequence[Sequence[float]]
    ) -> None:
        document = await asyncio.to_thread(Document.of, digest, passages, vectors)
        documents = self._data.setdefault(model, {})
        documents[source] = document
        if not passages:
            del documents[source]
        self._indexes.pop(model, None)

    async def digests(self, model: str) -> dict[str, str]:
        return {source: document.digest for source, document in self._data.get(model, {}).items()}

    async def search(
        self, model: str, vector: Sequence[float], limit: int, where: Mapping[str, Json] | None = None
    ) -> list[Passage]:
        if model not in self._indexes:
            self._indexes[model] = Index(self._data.get(model, {}).values())
        return await self._indexes[model].search(vector, limit, where)

    async def models(self) -> list[str]:
        return sorted(model for model, documents in self._data.items() if documents)
