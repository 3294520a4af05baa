"""Run records: a hash each, and a sorted set of cursors for each label."""

import asyncio
from collections.abc import Sequence
from heapq import nlargest, nsmallest
from itertools import chain

from hotplug.stores.redis.base import RedisStore
from hotplug.stores.redis.keys import SHARDS, Keys
from hotplug.stores.redis.link import Link
from hotplug.types.base import encode
from hotplug.types.runs import RunRecord

_APART = {"invoke", "output"}
"""These can be large. They are written only when they change, and lists do not read them."""


class RedisRunStore(RedisStore):
    """See `RunStore` and `ReplicatedRunStore`."""

    @property
    def place(self) -> tuple[Link, Keys]:
        """Where the records are, and so where a fleet keeps the scheduler that orders them."""
        return self._link, self._keys

    async def get(self, run_id: str) -> RunRecord | None:
        head, invoke, output = await self._link.call("HMGET", self._keys.run(run_id), "head", "invoke", "output")
        if head is None:
            return None
        return RunRecord.model_validate_json(
            b'%s,"invoke":%s,"output":%s}' % (head[:-1], invoke or b"null", output or b"null")
        )

    async def swap(self, old: RunRecord | None, new: RunRecord) -> bool:
        head = new.__pydantic_serializer__.to_json(new, exclude=_APART, exclude_defaults=True)
        fields: list[str | bytes | int] = ["head", head, "version", new.version]
        if new.invoke and not (old and old.invoke):
            fields += ["invoke", new.invoke.__pydantic_serializer__.to_json(new.invoke, exclude_unset=True)]
        if new.output is not None:
            fields += ["output", encode(new.output)]
        moved = old is not None and old.created != new.created
        before, after = set(old.labels if old else ()), set(new.labels)
        leaves, joins = (before, after) if moved else (before - after, after - before)
        keys = (self._keys.run(new.run_id), *self._lists(new, leaves), *self._lists(new, joins))
        cursors = (old.cursor if old else "", new.cursor)
        return bool(await self._link.run("swap_run", keys, old.version if old else 0, len(leaves), *cursors, *fields))

    async def replicated(self, run_ids: Sequence[str]) -> list[bool]:
        keys = [self._keys.run(run_id) for run_id in run_ids]
        missing = await self._link.replication.missing(keys)
        return [key not in missing for key in keys]

    def _lists(self, record: RunRecord, labels: set[str]) -> list[str]:
        shard = self._keys.shard(record.run_id)
        return [self._keys.run_list(shard, label) for label in labels]

    async def page(self, label: str, after: str | None, limit: int, *, oldest_first: bool = False) -> list[RunRecord]:
        start, end = ("-", "+") if oldest_first else ("+", "-")
        command = "ZRANGEBYLEX" if oldest_first else "ZREVRANGEBYLEX"
        shards = await asyncio.gather(
            *(
                self._link.call(
                    command, self._keys.run_list(shard, label), f"({after}" if after else start, end, "LIMIT", 0, limit
                )
                for shard in range(SHARDS)
            )
        )
        cursors = (nsmallest if oldest_first else nlargest)(limit, chain(*shards))
        run_ids = (cursor.decode().partition(":")[2] for cursor in cursors)
        heads = await asyncio.gather(*(self._link.call("HGET", self._keys.run(run_id), "head") for run_id in run_ids))
        return [RunRecord.model_validate_json(head) for head in heads if head]

    async def delete(self, record: RunRecord) -> None:
        current: RunRecord | None = record
        while current:
            keys = (self._keys.run(current.run_id), *self._lists(current, set(current.labels)))
            deleted = await self._link.run("delete_run", keys, current.version, current.cursor)
            current = None if deleted else await self.get(record.run_id)
