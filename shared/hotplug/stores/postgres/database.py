"""The connections to one schema. All writes that are ready together travel as one statement."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from hotplug.extensions.secrets import MASKER, read_file, without_password
from hotplug.stores.postgres.disk import Disk
from hotplug.stores.postgres.schema import Part, upgrade
from hotplug.stores.reserve import FULL_PATIENCE, may_use_reserve
from hotplug.support.retry import Backoff, retry_on
from hotplug.support.sharing import Shared
from hotplug.support.tasks import cancel_and_wait
from hotplug.types.errors import Conflict, Fenced, HotplugError, InvalidManifest, StoreFull, Unavailable, describe

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_BATCH = 500
POOL_SIZE = 4
"""Connections for reads and large writes. Batches have one more to themselves."""
CONNECT_TIMEOUT = 3
STATEMENT_TIMEOUT = 60

_BACKOFF = Backoff(0.05, 0.5)
_FENCED = -1
_GAP = -2
_AWAY = (OSError, TimeoutError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_PASSING_STATES = ("08", "25", "28", "3D", "40", "53", "55", "57", "58")
"""Classes of SQLSTATE: no connection, a standby, a refused login, no database, a deadlock, no memory, a shutdown."""
_NEED_ROOM = frozenset({"put_file", "put_source", "put_turn", "put_usage", "swap_run", "write_log"})
"""The functions that may not use the reserve unless they are told to. The others delete, or write a few bytes."""


@dataclass(slots=True)
class _Write:
    """A call of one of the schema's functions. The first field of its argument names the rows that it locks."""

    function: str
    argument: tuple[Any, ...]
    reply: asyncio.Future[int]


class Database:
    """A statement that fails for a passing reason is sent again until it works or its caller gives up.

    So callers wait out an outage or a failover, and every write must be safe to repeat. Nothing but a migration takes
    more than one statement, so a replica that freezes holds no lock.

    A full disk is waited for only a few seconds, and then raises `StoreFull`.
    """

    def __init__(self, url: str, password: str | None, schema: str) -> None:
        self.address = without_password(url).partition("?")[0]
        self._schema = f'"{schema}"'
        options = _connection_options(url, password)
        self._pool = asyncpg.create_pool(min_size=0, max_size=POOL_SIZE, reset=_keep_as_is, **options)
        self._batch_pool = asyncpg.create_pool(min_size=0, max_size=1, reset=_keep_as_is, **options)
        self.disk = Disk(partial(self._fetch, self._pool, "stores", arguments=()))
        self._upgraded: set[Part] = set()
        self._ready: list[_Write] = []
        self._news = asyncio.Event()
        self._waiting: set[asyncio.Timeout] = set()
        self._trouble: str | None = None
        self._sender = asyncio.create_task(self._send_forever())

    async def aclose(self) -> None:
        await cancel_and_wait(self._sender)
        await self.disk.aclose()
        for pool in (self._pool, self._batch_pool):
            (await pool).terminate()

    async def fetch(self, query: str, *arguments: object, part: Part = "stores") -> list[Any]:
        """The rows of a query, in which `{schema}` stands for the schema."""
        return await self._with_room(partial(self._send_alone, part, query, arguments), uses_reserve=True)

    async def write(self, function: str, *argument: object) -> int:
        """Calls a function of the schema, in one statement with the other writes that are ready."""
        send = partial(self._add_to_batch, function, argument)
        return _checked(await self._with_room(send, uses_reserve=_uses_reserve(function)))

    async def write_alone(self, function: str, *argument: object, part: Part = "stores") -> int:
        """Like `write`, for what is so large that it would hold up the others."""
        (result,) = await self.write_in_order(function, [argument], part=part)
        return result

    async def write_in_order(
        self, function: str, arguments: Sequence[tuple[object, ...]], *, part: Part = "stores"
    ) -> list[int]:
        """Calls a function of the schema with each of the arguments, in a statement of their own."""
        send = partial(self._send_alone, part, _statement([function]), [arguments])
        (row,) = await self._with_room(send, uses_reserve=_uses_reserve(function))
        return [_checked(result) for result in row[0]]

    async def _with_room(self, send: Callable[[], Awaitable[T]], *, uses_reserve: bool) -> T:
        """Waits a while for room on the disk. Each caller waits by itself, so that no delete is held up."""

        async def send_if_allowed() -> T:
            if self.disk.was_full and not uses_reserve and self.disk.is_full():
                raise self._full()
            try:
                return await send()
            except StoreFull:
                await self.disk.free_reserve()
                raise

        return await retry_on(StoreFull, send_if_allowed, _BACKOFF, FULL_PATIENCE)

    def _full(self) -> StoreFull:
        return StoreFull(f"The disk of PostgreSQL at {self.address} is full. Give it more space.")

    async def _send_alone(self, part: Part, query: str, arguments: Sequence[object]) -> list[Any]:
        return await self._retry_while_away(partial(self._fetch, self._pool, part, query, arguments))

    def _add_to_batch(self, function: str, argument: tuple[object, ...]) -> asyncio.Future[int]:
        write = _Write(function, argument, asyncio.get_running_loop().create_future())
        self._ready.append(write)
        self._news.set()
        return write.reply

    async def _send_forever(self) -> None:
        while True:
            await self._news.wait()
            await asyncio.sleep(0)  # Lets the tasks that were woken together add their writes.
            writes, self._ready = self._ready[:MAX_BATCH], self._ready[MAX_BATCH:]
            if not self._ready:
                self._news.clear()
            # Every replica takes its locks in this order. Writes of one function to one key keep theirs.
            writes.sort(key=lambda write: (write.function, write.argument[0]))
            await self._send(writes)

    async def _send(self, writes: list[_Write]) -> None:
        try:
            await self._retry_while_away(partial(self._send_once, writes))
        except Exception as error:
            if len(writes) > 1 and not isinstance(error, Unavailable):  # One bad write must not fail other runs'.
                for write in writes:
                    await self._send([write])
            else:
                _fail(writes, error)

    async def _send_once(self, writes: list[_Write]) -> None:
        wanted = [write for write in writes if not write.reply.done()]
        if not wanted:
            return
        calls = {name: [write.argument for write in same] for name, same in groupby(wanted, lambda w: w.function)}
        (row,) = await self._fetch(self._batch_pool, "stores", _statement(list(calls)), list(calls.values()))
        results = (result for of_function in row for result in of_function)
        for write, result in zip(wanted, results, strict=True):
            if not write.reply.done():
                write.reply.set_result(result)

    async def _retry_while_away(self, work: Callable[[], Awaitable[T]]) -> T:
        """Tries until the server is back, or `give_up_if_away` ends the wait."""
        try:
            async with asyncio.timeout(None) as wait:
                self._waiting.add(wait)
                return await retry_on(Unavailable, work, _BACKOFF)
        except TimeoutError:
            raise Unavailable(self._trouble or f"PostgreSQL at {self.address} does not answer.") from None
        finally:
            self._waiting.discard(wait)

    async def _fetch(self, pool: Any, part: Part, query: str, arguments: Sequence[object]) -> list[Any]:
        await pool  # Sets it up, the first time. That opens no connection, and never waits.
        try:
            async with pool.acquire(timeout=STATEMENT_TIMEOUT) as connection:
                if part not in self._upgraded:
                    await self._upgrade(connection, part)
                rows: list[Any] = await connection.fetch(
                    query.format(schema=self._schema), *arguments, timeout=STATEMENT_TIMEOUT
                )
        except (asyncpg.PostgresError, *_AWAY) as error:
            raise await self._explained(error, pool) from None
        self._trouble = None
        return rows

    async def _upgrade(self, connection: Any, part: Part) -> None:
        await upgrade(connection, self._schema, "stores")
        if part != "stores":
            await upgrade(connection, self._schema, part)
        self._upgraded |= {"stores", part}

    async def _explained(self, error: Exception, pool: Any) -> HotplugError:
        if isinstance(error, asyncpg.DiskFullError):
            return self._full()
        message = MASKER.mask(f"PostgreSQL at {self.address} failed: {describe(error).removesuffix('.')}.")
        if isinstance(error, asyncpg.PostgresError) and not str(error.sqlstate).startswith(_PASSING_STATES):
            return HotplugError(message)
        if isinstance(error, asyncpg.ReadOnlySQLTransactionError):  # The address may lead to a new primary by now.
            await pool.expire_connections()
        if self._trouble is None:
            log.warning("%s Waiting for it.", message)
        self._trouble = message
        return Unavailable(message)

    async def check(self) -> None:
        """Raises `Unavailable` soon, unless the server takes writes now."""
        try:
            async with asyncio.timeout(2 * CONNECT_TIMEOUT):
                (row,) = await self._fetch(self._batch_pool, "stores", "SHOW transaction_read_only", ())
        except TimeoutError:
            raise Unavailable(f"PostgreSQL at {self.address} does not answer.") from None
        if row[0] == "on":
            await self._batch_pool.expire_connections()
            raise Unavailable(f"PostgreSQL at {self.address} is read-only. Point the store at the primary.")

    async def give_up_if_away(self) -> None:
        try:
            await self.check()
        except Unavailable as error:
            _fail(self._ready, error)
            while self._waiting:
                with suppress(RuntimeError):  # It has just ended.
                    self._waiting.pop().reschedule(0)


def _statement(functions: Sequence[str]) -> str:
    """Takes an array of arguments for each function, and gives one row with an array of results for each."""
    calls = (
        f"ARRAY(SELECT {{schema}}.{name}(w) FROM unnest(${number}::{{schema}}.{name}[]) AS w)"
        for number, name in enumerate(functions, 1)
    )
    return f"SELECT {', '.join(calls)}"


def _uses_reserve(function: str) -> bool:
    return function not in _NEED_ROOM or may_use_reserve()


def _checked(result: int) -> int:
    if result == _FENCED:
        raise Fenced("A later attempt owns the run.")
    if result == _GAP:
        raise Conflict("Steps or events of the run are missing from PostgreSQL.")
    return result


def _fail(writes: Sequence[_Write], error: Exception) -> None:
    for write in writes:
        if not write.reply.done():
            write.reply.set_exception(error)


async def _keep_as_is(connection: object) -> None:
    """No statement changes its session, so the pool need not spend a round trip on resetting it."""


def _connection_options(url: str, password: str | None) -> dict[str, Any]:
    """The URL is libpq's. Its query may also have `password_file` and `statement_cache_size`."""
    MASKER.add_url(url)
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("postgres", "postgresql"):
            raise ValueError("Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
        for host in parts.netloc.rpartition("@")[2].split(","):
            _ = urlsplit(f"//{host}").port  # Raises unless it is a number.
        query = dict(parse_qsl(parts.query))
        cache_size = int(query.pop("statement_cache_size", 100))
    except ValueError as error:
        raise InvalidManifest(f"The store's URL is not one of PostgreSQL. {MASKER.mask(str(error))}.") from None
    if file := query.pop("password_file", None):
        password = read_file(file)
    MASKER.add(password)
    return {
        "dsn": f"{url.partition('?')[0]}?{urlencode(query)}",
        "password": password,
        "timeout": CONNECT_TIMEOUT,
        "statement_cache_size": cache_size,
    }


DATABASES = Shared(Database)
"""The stores in one schema share a `Database`, so that their writes share a statement."""
