"""The shops' database: SQLite, so that the example needs no further server."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from queue import SimpleQueue

SAMPLE = """
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, shop TEXT NOT NULL, customer TEXT NOT NULL,
    item TEXT NOT NULL, cents INTEGER NOT NULL, status TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS refunds (
    key TEXT PRIMARY KEY, order_id INTEGER NOT NULL REFERENCES orders, cents INTEGER NOT NULL, reason TEXT NOT NULL
);
INSERT OR IGNORE INTO orders VALUES
    (41, 'summit', 'c-100', 'Camping stove', 5900, 'shipped'),
    (42, 'summit', 'c-100', 'Two-person tent', 24900, 'delivered'),
    (43, 'summit', 'c-200', 'Hiking boots', 13500, 'delivered'),
    (44, 'tidewater', 'c-100', 'Wetsuit', 18900, 'delivered');
"""


class Pool:
    """Connections for sync tools, which run in threads."""

    def __init__(self, connections: list[sqlite3.Connection]) -> None:
        self._idle: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        for connection in connections:
            connection.row_factory = sqlite3.Row
            self._idle.put(connection)

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """Waits for a free connection. Commits at the end, or rolls back on an error."""
        connection = self._idle.get()
        try:
            with connection:
                yield connection
        finally:
            self._idle.put(connection)


@asynccontextmanager
async def open_pool(path: str, size: int) -> AsyncIterator[Pool]:
    with ExitStack() as stack:
        connections = [
            stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False))) for _ in range(size)
        ]
        await asyncio.to_thread(connections[0].executescript, SAMPLE)
        yield Pool(connections)
