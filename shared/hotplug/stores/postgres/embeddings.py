"""Passages and their vectors, searched in the server with pgvector."""

import asyncio
import json
from collections.abc import Mapping, Sequence

from hotplug.extensions.stores import Passage
from hotplug.stores.postgres.base import PostgresStore, digest
from hotplug.stores.reserve import may_use_reserve, reserve
from hotplug.stores.vectors import Document, unit
from hotplug.types.base import Json
from hotplug.types.errors import HotplugError, TypeMismatch

_PASSAGES = """
    SELECT passage, embedding::real[] FROM {schema}.passages JOIN {schema}.sources ON id = source_id
    WHERE sources.model_digest = sha256($1) AND source_digest = sha256($2) ORDER BY number
"""
_MODELS = """
    WITH RECURSIVE found AS (
        (SELECT model_digest, model FROM {schema}.sources ORDER BY model_digest LIMIT 1)
        UNION ALL
        SELECT next.* FROM found, LATERAL (
            SELECT model_digest, model FROM {schema}.sources
            WHERE model_digest > found.model_digest ORDER BY model_digest LIMIT 1
        ) AS next
    )
    SELECT model FROM found
"""
"""Skips through the index, where `DISTINCT` would read every source."""


class PostgresEmbeddingStore(PostgresStore):
    """See `EmbeddingStore` and `MovableEmbeddingStore`."""

    async def put(
        self, model: str, source: str, digest: str, passages: Sequence[Passage], vectors: Sequence[Sequence[float]]
    ) -> None:
        rows = await asyncio.to_thread(lambda: _rows(Document.of(digest, passages, vectors)))
        with reserve(allowed=may_use_reserve() or not rows):  # With no passages, it deletes the source.
            await self._database.write_alone(
                "put_source", source.encode(), model.encode(), digest.encode(), rows, part="vectors"
            )

    async def digests(self, model: str) -> dict[str, str]:
        rows = await self._database.fetch(
            "SELECT source, digest FROM {schema}.sources WHERE model_digest = sha256($1)", model.encode()
        )
        return {row["source"].decode(): row["digest"].decode() for row in rows}

    async def search(
        self, model: str, vector: Sequence[float], limit: int, where: Mapping[str, Json] | None = None
    ) -> list[Passage]:
        arguments = (model.encode(), unit([vector])[0].tolist(), _facets(where or {}), limit)
        try:
            rows = await self._database.fetch(
                "SELECT * FROM {schema}.nearest($1, $2, $3, $4)", *arguments, part="vectors"
            )
        except HotplugError as error:
            if "different vector dimensions" not in error.message:
                raise
            raise TypeMismatch(
                f"The query has {len(vector)} dimensions, and the stored vectors do not. Ingest again."
            ) from None
        return [Passage.model_validate_json(passage).replace(score=score) for passage, score in rows]

    async def models(self) -> list[str]:
        return sorted(row["model"].decode() for row in await self._database.fetch(_MODELS))

    async def passages(self, model: str, source: str) -> tuple[Sequence[Passage], Sequence[Sequence[float]]]:
        rows = await self._database.fetch(_PASSAGES, model.encode(), source.encode(), part="vectors")
        return [Passage.model_validate_json(passage) for passage, _ in rows], [vector for _, vector in rows]


def _rows(document: Document) -> list[tuple[list[bytes], list[float], bytes]]:
    pairs = zip(document.passages, document.rows(), strict=True)
    return [(_facets(passage.metadata), vector, passage.encode()) for passage, vector in pairs]


def _facets(metadata: Mapping[str, Json]) -> list[bytes]:
    """A digest of each key with its value. Equal values have the same one, whatever their keys' order, and 1.0 is 1."""
    plain = json.loads(json.dumps(dict(metadata)), parse_float=_number)
    return [digest(json.dumps(item, sort_keys=True)) for item in plain.items()]


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
