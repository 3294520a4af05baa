"""Keeps room on PostgreSQL's disk for ending and deleting runs.

PostgreSQL does not tell how much of its disk is free, and even a delete needs a little. So a table of filler, the
*reserve*, holds some room. Whoever first finds the disk full drops that table. From then on the disk counts as full, on
every replica, until there is room to create the table again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from time import monotonic

from hotplug.support.tasks import Tasks
from hotplug.types.errors import HotplugError, StoreFull, Unavailable

log = logging.getLogger(__name__)

RESERVE_PAGES = 2048
"""Of 8 KiB each."""
CHECK_INTERVAL = 3
"""Seconds between one replica's looks at the reserve, at least."""

_DROP_RESERVE = """
    DO $$ BEGIN
        SET LOCAL lock_timeout = '1s';
        DROP TABLE IF EXISTS {schema}.reserved_room;
    END $$
"""
"""Unlike `TRUNCATE`, it adds no row to a catalog, and so works on a full disk. A `pg_dump` in progress holds it off."""
_KEEP_RESERVE = f"""
    DO $$ BEGIN
        PERFORM pg_advisory_xact_lock(hashtextextended('{{schema}}.reserved_room', 0));
        IF pg_relation_size(to_regclass('{{schema}}.reserved_room')) > 0 THEN
            RETURN;
        END IF;
        DROP TABLE IF EXISTS {{schema}}.reserved_room;
        CREATE UNLOGGED TABLE {{schema}}.reserved_room (filler char(1000))
            WITH (fillfactor = 10, autovacuum_enabled = off);
        INSERT INTO {{schema}}.reserved_room SELECT '' FROM generate_series(1, {2 * RESERVE_PAGES});
        TRUNCATE {{schema}}.reserved_room;
        INSERT INTO {{schema}}.reserved_room SELECT '' FROM generate_series(1, {RESERVE_PAGES});
    END $$
"""
"""Each row gets a page. Twice the size is tried first, since the room that the last reserve left proves nothing.

A failure gives the room back. The table is unlogged, so it costs no WAL, and is empty after a crash or a failover.
"""


class Disk:
    """What one replica knows of the disk under a schema."""

    def __init__(self, execute: Callable[[str], Awaitable[object]]) -> None:
        """`execute` sends a statement once."""
        self.was_full = False
        """At the last look."""
        self._execute = execute
        self._next_check = -inf
        self._tasks = Tasks()
        self._changing_reserve = asyncio.Lock()

    def is_full(self) -> bool:
        """Answers at once from the last look, and starts another if that is due."""
        if monotonic() >= self._next_check:
            self._next_check = inf
            self._tasks.spawn(self._check())
        return self.was_full

    async def _check(self) -> None:
        try:
            async with self._changing_reserve:
                await self._execute(_KEEP_RESERVE)
                self.was_full = False
        except StoreFull:
            self.was_full = True
        except Unavailable:
            pass
        except HotplugError as error:
            log.warning("No room is kept on PostgreSQL's disk. %s", error)
            self.was_full = False  # Each write must then find out for itself.
        finally:
            self._next_check = monotonic() + CHECK_INTERVAL

    async def free_reserve(self) -> None:
        """For a caller whose statement found no room."""
        self.was_full = True
        if not self._changing_reserve.locked():
            async with self._changing_reserve:
                with suppress(HotplugError):  # The caller tries again, and is then back here.
                    await self._execute(_DROP_RESERVE)

    async def aclose(self) -> None:
        await self._tasks.aclose()
