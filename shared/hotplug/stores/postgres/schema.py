"""Creates a fleet's tables, and brings them up to this release's version.

The migrations are the files `sql/<part>_<version>.sql`. One that was released never changes.
"""

from importlib.resources import files
from itertools import count, takewhile
from typing import Any, Literal, TypeAlias

from asyncpg import PostgresError

from hotplug.types.errors import Unsupported

Part: TypeAlias = Literal["stores", "vectors"]
"""Only `vectors` needs pgvector, and it is created when first used."""

_LOCK = int.from_bytes(b"hotplug")
"""Replicas that start together would otherwise fail on each other's `CREATE ... IF NOT EXISTS`."""


def migrations(part: Part) -> list[str]:
    """The first makes version 1, the second version 2, and so on."""
    candidates = (files(__package__) / "sql" / f"{part}_{version}.sql" for version in count(1))
    return [file.read_text() for file in takewhile(lambda file: file.is_file(), candidates)]


async def upgrade(connection: Any, schema: str, part: Part) -> None:
    """Applies the migrations that are due, all or none. `schema` is quoted."""
    known = migrations(part)
    if await _version(connection, schema, part, len(known)) == len(known):
        return
    async with connection.transaction():
        await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")  # If this process freezes.
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
        if not await connection.fetchval("SELECT to_regnamespace($1)", schema):  # A role may own one, and create none.
            await connection.execute(f"CREATE SCHEMA {schema}")
        path = f"{schema}, {await _pgvector_schema(connection)}" if part == "vectors" else schema
        await connection.execute(f"SET LOCAL search_path = {path}")
        await connection.execute("CREATE TABLE IF NOT EXISTS versions (part text PRIMARY KEY, version int NOT NULL)")
        for migration in known[await _version(connection, schema, part, len(known)) :]:
            await connection.execute(migration)
        await connection.execute(
            f"INSERT INTO {schema}.versions VALUES ($1, $2) ON CONFLICT (part) DO UPDATE SET version = $2",
            part,
            len(known),
        )


async def _version(connection: Any, schema: str, part: Part, latest: int) -> int:
    if not await connection.fetchval("SELECT to_regclass($1)", f"{schema}.versions"):
        return 0
    version: int = await connection.fetchval(f"SELECT version FROM {schema}.versions WHERE part = $1", part) or 0
    if version > latest:
        raise Unsupported(
            f"The schema {schema} in PostgreSQL has version {version}, and this Hotplug knows {latest}. "
            "Upgrade this replica."
        )
    return version


async def _pgvector_schema(connection: Any) -> str:
    try:
        await connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
    except PostgresError as error:
        raise Unsupported(
            f"An embedding store in PostgreSQL needs pgvector ({error.args[0]}). "
            "Install it on the server, and run `CREATE EXTENSION vector` in this database as a superuser."
        ) from None
    found: str = await connection.fetchval(
        "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
    )
    return found
