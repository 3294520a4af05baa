"""Run records: a row each, and a row for each of their labels."""

from hotplug.stores.postgres.base import PostgresStore, digest
from hotplug.types.base import encode
from hotplug.types.runs import RunRecord

_APART = {"invoke", "output"}
"""These can be large. They are written only when they change, and lists do not read them."""

_PAGE = """
    SELECT (SELECT head FROM {{schema}}.runs WHERE runs.run_id = listed.run_id)
    FROM {{schema}}.run_labels AS listed
    WHERE label = $1 AND cursor {beyond} $2
    ORDER BY cursor {direction} LIMIT $3
"""
_OLDEST_FIRST = _PAGE.format(beyond=">", direction="ASC")
_NEWEST_FIRST = _PAGE.format(beyond="<", direction="DESC")
_BEFORE_ALL, _AFTER_ALL = b"", b"\xff"


class PostgresRunStore(PostgresStore):
    """See `RunStore`."""

    async def get(self, run_id: str) -> RunRecord | None:
        rows = await self._database.fetch(
            "SELECT head, invoke, output FROM {schema}.runs WHERE run_id = $1", run_id.encode()
        )
        if not rows:
            return None
        head, invoke, output = rows[0]
        return RunRecord.model_validate_json(
            b'%s,"invoke":%s,"output":%s}' % (head[:-1], invoke or b"null", output or b"null")
        )

    async def swap(self, old: RunRecord | None, new: RunRecord) -> bool:
        invoke = None
        if new.invoke and not (old and old.invoke):
            invoke = new.invoke.__pydantic_serializer__.to_json(new.invoke, exclude_unset=True)
        output = None if new.output is None else encode(new.output)
        if new.tombstone:
            invoke = output = b"null"
        swapped = await self._database.write(
            "swap_run",
            new.run_id.encode(),
            old.version if old else 0,
            new.version,
            new.cursor.encode(),
            [digest(label) for label in dict.fromkeys(new.labels)],
            new.__pydantic_serializer__.to_json(new, exclude=_APART, exclude_defaults=True),
            invoke,
            output,
        )
        return bool(swapped)

    async def page(self, label: str, after: str | None, limit: int, *, oldest_first: bool = False) -> list[RunRecord]:
        query, start = (_OLDEST_FIRST, _BEFORE_ALL) if oldest_first else (_NEWEST_FIRST, _AFTER_ALL)
        rows = await self._database.fetch(query, digest(label), after.encode() if after else start, limit)
        return [RunRecord.model_validate_json(row["head"]) for row in rows]

    async def delete(self, record: RunRecord) -> None:
        await self._database.write("delete_run", record.run_id.encode())
