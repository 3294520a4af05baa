"""What the stores on PostgreSQL share."""

from collections.abc import AsyncIterator
from hashlib import blake2b

from hotplug.stores.postgres.database import Database


class PostgresStore:
    """A store of one kind, in the tables of a `Database`."""

    def __init__(self, database: Database, kind: str) -> None:
        self._database = database
        self._kind = kind

    async def identity(self) -> str:
        (row,) = await self._database.fetch(
            "INSERT INTO {schema}.identities (kind) VALUES ($1) "
            "ON CONFLICT (kind) DO UPDATE SET kind = excluded.kind RETURNING identity",
            self._kind,
        )
        return str(row["identity"])

    async def check(self) -> None:
        await self._database.check()

    async def give_up_if_away(self) -> None:
        await self._database.give_up_if_away()

    def disk_is_full(self) -> bool:
        return self._database.disk.is_full()

    async def _distinct(self, column: str, table: str, condition: str, *arguments: object) -> AsyncIterator[str]:
        """Each value of a column once, a page at a time. The condition's arguments start at `$2`."""
        query = (
            f"SELECT DISTINCT {column} FROM {{schema}}.{table} WHERE {column} > $1 AND {condition} "
            f"ORDER BY {column} LIMIT 1000"
        )
        after = b""
        while rows := await self._database.fetch(query, after, *arguments):
            for row in rows:
                yield row[0].decode()
            after = rows[-1][0]


def digest(text: str) -> bytes:
    """Stands in an index for text of any length."""
    return blake2b(text.encode(), digest_size=16).digest()
