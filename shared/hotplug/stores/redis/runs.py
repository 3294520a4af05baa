"""Run records: a hash each, and a sorted set of cursors for each label.

The list `all` is read from the lists of the statuses. Earlier versions kept a set for it, which runs still leave.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from heapq import nlargest, nsmallest
from itertools import chain
from typing import get_args

from msgspec import msgpack

from hotplug.stores.large_values import LARGE, LARGE_IN_TURN
from hotplug.stores.packing import compress, decompress
from hotplug.stores.redis.keys import SHARDS, Keys
from hotplug.stores.redis.link import Link
from hotplug.stores.redis.traffic import RedisTrafficLedger
from hotplug.types.base import encode
from hotplug.types.errors import DataLoss, StoreFull
from hotplug.types.run_filter import Found, Search
from hotplug.types.runs import ACTIVE, Invoke, RunRecord, Status, run_data_key
from hotplug.types.traffic import sample_added
from hotplug.types.usage import usage_added

_APART = {"invoke", "output"}
"""These can be large. They are written only when they change, and lists do not read them."""
_IDS = {"run_id", "thread_id"}
_WITHOUT_IDS = b"="
"""Starts a stored invoke whose `_IDS` are left out, since they are the record's."""
INDEX_PAGE = 500
INDEX_SECONDS = 0.5
_ALL_INDEXED = b"all"


def _labels(record: RunRecord | None) -> set[str]:
    return {*record.labels, *record.search_labels} if record else set()


def _stored_labels(label: str) -> list[str]:
    """The sorted sets that make up a label's list."""
    return [f"status:{status}" for status in get_args(Status)] if label == "all" else [label]


def _has_same_ids(record: RunRecord, invoke: Invoke) -> bool:
    return (invoke.run_id, invoke.thread_id) == (record.run_id, record.thread_id)


def _invoke_body(record: RunRecord, invoke: Invoke) -> bytes:
    left_out = _IDS if _has_same_ids(record, invoke) else None
    return invoke.__pydantic_serializer__.to_json(invoke, exclude=left_out, exclude_unset=True)


class RedisRunStore(RedisTrafficLedger):
    """See `RunStore`, `SearchableRunStore` and `ReplicatedRunStore`."""

    @property
    def place(self) -> tuple[Link, Keys]:
        """Where the records are, and so where a fleet keeps the scheduler that orders them."""
        return self._link, self._keys

    async def get(self, run_id: str) -> RunRecord | None:
        head, invoke, output = await self._link.call("HMGET", self._keys.run(run_id), "head", "invoke", "output")
        if head is None:
            return None
        head, invoke = decompress(head), invoke or b"null"
        lacks_ids = invoke.startswith(_WITHOUT_IDS)
        try:
            invoke = await self._values.expand(decompress(invoke.removeprefix(_WITHOUT_IDS)))
            output = await self._values.expand(decompress(output or b"null"))
        except DataLoss as loss:  # The run can still be read, ended and deleted, and it says what is wrong.
            record = RunRecord.model_validate_json(head)
            return record.replace(abort=loss.info) if record.status in ACTIVE else record.replace(error=loss.info)
        record = RunRecord.model_validate_json(b'%s,"invoke":%s,"output":%s}' % (head[:-1], invoke, output))
        if lacks_ids and record.invoke:
            ids = {name: value for name in _IDS if (value := getattr(record, name))}
            return record.replace(invoke=record.invoke.replace(**ids))
        return record

    async def _stored_invoke(self, record: RunRecord, invoke: Invoke, body: bytes) -> bytes:
        has_large_context = len(body) >= LARGE_IN_TURN and len(encode(invoke.context)) >= LARGE_IN_TURN
        stored = await self._stored_form(record, body, is_of_turn=not has_large_context)
        return _WITHOUT_IDS + stored if _has_same_ids(record, invoke) else stored

    async def _stored_form(self, record: RunRecord, value: bytes, *, is_of_turn: bool = True) -> bytes:
        """Stores the large values in a record's invoke or output, and returns what is left of it for Redis."""
        values = self._values.for_run(record)
        [line] = await values.shrink([value], run_data_key(record.root_run_id), is_of_turn=lambda _: is_of_turn)
        return compress(line)

    async def swap(self, old: RunRecord | None, new: RunRecord) -> bool:
        head = new.__pydantic_serializer__.to_json(new, exclude=_APART, exclude_defaults=True)
        if new.finished:  # It is kept for days, and seldom read.
            head = compress(head)
        expected = old.version if old else 0
        invoke = _invoke_body(new, new.invoke) if new.invoke and not (old and old.invoke) else b""
        output = b"" if new.output is None else encode(new.output)
        if max(len(invoke), len(output)) >= LARGE:  # No delete would find the values that a refused swap had stored.
            version, stored_head = await self._link.call("HMGET", self._keys.run(new.run_id), "version", "head")
            if int(version or 0) != expected:
                return bool(stored_head == head)

        fields: list[str | bytes | int] = ["head", head, "version", new.version]
        if new.invoke and invoke:
            fields += ["invoke", await self._stored_invoke(new, new.invoke, invoke)]
        if output:
            fields += ["output", await self._stored_form(new, output)]
        if new.tombstone:
            fields += ["invoke", "null", "output", "null"]
        moved = old is not None and old.created != new.created
        before = _labels(old)
        after = _labels(new)
        leaves, joins = (before, after) if moved else (before - after, after - before)
        joins.discard("all")
        shard = self._keys.shard(new.run_id)
        usage_keys, usage = self._usage_arguments(shard, usage_added(old, new))
        keys = (self._keys.run(new.run_id), *self._lists(shard, (*leaves, *joins)), *usage_keys)
        packed_sample = b""
        if sample := sample_added(old, new):
            keys += (self._keys.traffic_log(shard),)
            packed_sample = msgpack.encode(sample)
        cursors = (old.cursor if old else "", new.cursor)
        arguments = (expected, len(leaves), *cursors, usage, packed_sample, *fields)
        is_new_work = old is None and new.invoke is not None  # A full Redis refuses that, and no change of state.
        return bool(await self._link.run("swap_run", keys, *arguments, past_limit=not is_new_work))

    async def replicated(self, run_ids: Sequence[str]) -> list[bool]:
        keys = [self._keys.run(run_id) for run_id in run_ids]
        missing = await self._link.replication.missing(keys)
        return [key not in missing for key in keys]

    def _lists(self, shard: int, labels: Iterable[str]) -> tuple[str, ...]:
        return tuple(self._keys.run_list(shard, label) for label in labels)

    async def page(self, label: str, after: str | None, limit: int, *, oldest_first: bool = False) -> list[RunRecord]:
        start, end = ("-", "+") if oldest_first else ("+", "-")
        command = "ZRANGEBYLEX" if oldest_first else "ZREVRANGEBYLEX"
        start = f"({after}" if after else start
        labels = _stored_labels(label)

        def read(lists: tuple[str, ...]) -> asyncio.Future[list[bytes]]:
            if len(lists) == 1:  # A plain command costs Redis a fraction of what a script does.
                return self._link.call(command, lists[0], start, end, "LIMIT", 0, limit)
            return self._link.run("read_lists", lists, command, start, end, limit)

        shards = await asyncio.gather(*(read(self._lists(shard, labels)) for shard in range(SHARDS)))
        take_first = nsmallest if oldest_first else nlargest
        return await self._heads(take_first(limit, chain(*shards)))

    async def _heads(self, cursors: Iterable[bytes]) -> list[RunRecord]:
        run_ids = (cursor.decode().partition(":")[2] for cursor in cursors)
        heads = await asyncio.gather(*(self._link.call("HGET", self._keys.run(run_id), "head") for run_id in run_ids))
        return [RunRecord.model_validate_json(decompress(head)) for head in heads if head]

    async def search(self, search: Search) -> Found:
        groups = [[search.filter.narrowest_label]]
        with suppress(TimeoutError, StoreFull):  # A full Redis takes no index, and runs must still be listed then.
            if await asyncio.wait_for(self.index_old_runs(), INDEX_SECONDS):
                groups = search.filter.label_groups
        groups = [[stored for label in group for stored in _stored_labels(label)] for group in groups]
        shards = await asyncio.gather(*(self._search_shard(shard, groups, search) for shard in range(SHARDS)))
        # Only down to where every shard has looked is nothing missing.
        reached = max(reply[0] for reply in shards)
        cursors = nlargest(search.limit, (cursor for reply in shards for cursor in reply[1:] if cursor >= reached))
        if len(cursors) == search.limit:
            reached = cursors[-1]
        return Found(await self._heads(cursors), reached.decode() or None)

    async def _search_shard(self, shard: int, groups: list[list[str]], search: Search) -> list[bytes]:
        lists = self._lists(shard, chain(*groups))
        upper = f"({search.older_than}" if search.older_than else "+"
        lower = f"({search.newer_than}" if search.newer_than else "-"
        share = 2 * search.limit // SHARDS + 8  # Enough to fill the page, unless the runs are spread very unevenly.
        reply: list[bytes] = await self._link.run("search_runs", lists, upper, lower, share, *map(len, groups))
        return reply

    async def index_old_runs(self) -> bool:
        """Files one more page of records under their `search_labels`, as version 0.1 did not. True once all are."""
        key = self._keys.run_index_progress()
        progress = await self._link.call("GET", key)
        if progress == _ALL_INDEXED:
            return True
        records = await self.page("all", progress and progress.decode(), INDEX_PAGE, oldest_first=True)
        await asyncio.gather(*(self._run_on_latest("index_run", record) for record in records))
        is_done = not records or not await self.page("all", records[-1].cursor, 1, oldest_first=True)
        await self._link.call("SET", key, _ALL_INDEXED if is_done else records[-1].cursor)
        return is_done

    async def delete(self, record: RunRecord) -> None:
        await self._run_on_latest("delete_run", record)

    async def _run_on_latest(self, script: str, record: RunRecord) -> None:
        """Runs a script on a record and its lists. If the record has changed, it is read again, as they may differ."""
        current: RunRecord | None = record
        while current:
            lists = self._lists(self._keys.shard(current.run_id), _labels(current))
            keys = (self._keys.run(current.run_id), *lists)
            is_done = await self._link.run(script, keys, current.version, current.cursor)
            current = None if is_done else await self.get(record.run_id)
