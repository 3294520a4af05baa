"""Run records: a row each, and a row for each of their labels."""

from msgspec import msgpack

from hotplug.stores.postgres.base import digest
from hotplug.stores.postgres.ledger import usage_rows
from hotplug.stores.postgres.traffic import PostgresTrafficLedger
from hotplug.stores.reserve import may_use_reserve, reserve
from hotplug.types.base import encode
from hotplug.types.run_filter import Found, Search
from hotplug.types.runs import RunRecord
from hotplug.types.traffic import sample_added
from hotplug.types.usage import usage_added

_APART = {"invoke", "output"}
"""These can be large. They are written only when they change, and lists do not read them."""

MAX_CANDIDATES = 4000
"""How many runs of one list a search tries against the other lists, before it asks what they have in common."""
MAX_CANDIDATES_AFTER_GAP = 100_000
"""How many more it tries if they have too much in common to sort, before it reports how far it has come."""
_FIRST = b""
"""Sorts before every cursor."""
_LAST = b"\xff"
"""Sorts after every cursor."""

_RUN_ID = "substring(listed.cursor FROM position(':' IN listed.cursor) + 1)"
_HEAD = f"(SELECT head FROM {{schema}}.runs WHERE run_id = {_RUN_ID})"
_LIST = "SELECT cursor FROM {schema}.run_labels WHERE cursor > $2 AND cursor < $3 AND label ="
_OLDEST_FIRST = f"SELECT {_HEAD} FROM ({_LIST} $1 ORDER BY cursor LIMIT $4) AS listed ORDER BY cursor"
_NEWEST_FIRST = f"SELECT {_HEAD} FROM ({_LIST} $1 ORDER BY cursor DESC LIMIT $4) AS listed ORDER BY cursor DESC"
_SAMPLE = f"""
    SELECT wanted,
        ({_LIST} wanted ORDER BY cursor DESC LIMIT 1) AS newest,
        ({_LIST} wanted ORDER BY cursor DESC OFFSET 100 LIMIT 1) AS hundredth
    FROM unnest($1::bytea[]) AS wanted
"""
_SEARCH = f"""
    WITH candidates AS MATERIALIZED (
        SELECT cursor FROM unnest($1::bytea[]) AS wanted,
            LATERAL ({_LIST} wanted ORDER BY cursor DESC LIMIT $5) AS own
        ORDER BY cursor DESC LIMIT $5
    )
    SELECT ARRAY(SELECT {_HEAD} FROM candidates AS listed WHERE CONDITIONS LIMIT $4),
        (SELECT cursor FROM candidates OFFSET $5 - 1)
"""
_HAS_LABEL = "(SELECT true FROM {schema}.run_labels WHERE label = ANY ($NUMBER) AND cursor = listed.cursor LIMIT 1)"
"""Not `EXISTS`, which the planner may turn into a scan of the whole list."""
_IN_COMMON = f"""
    WITH matches AS MATERIALIZED (SELECT cursor FROM {{schema}}.runs WHERE CONDITIONS LIMIT $4)
    SELECT (SELECT count(*) FROM matches), ARRAY(
        SELECT {_HEAD} FROM (
            SELECT cursor FROM matches WHERE cursor > $1 AND cursor < $2 ORDER BY cursor DESC LIMIT $3
        ) AS listed ORDER BY cursor DESC
    )
"""
_OVERLAPS = "labels && (SELECT $NUMBER::bytea[])"
"""The subquery hides the labels from the planner, which would expect common ones to meet often, and scan the table."""


class PostgresRunStore(PostgresTrafficLedger):
    """See `RunStore` and `SearchableRunStore`."""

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
        swap = (
            new.run_id.encode(),
            old.version if old else 0,
            new.version,
            new.cursor.encode(),
            sorted(map(digest, {*new.labels, *new.search_labels})),
            new.__pydantic_serializer__.to_json(new, exclude=_APART, exclude_defaults=True),
            invoke,
            output,
        )
        usage = usage_added(old, new)
        sample = sample_added(old, new)
        if usage or sample:
            packed = msgpack.encode(sample) if sample else None
            return bool(await self._database.write("swap_run_with_usage", swap[0], swap, usage_rows(usage), packed))
        is_new_work = old is None and new.invoke is not None  # A full disk refuses that, and no change of state.
        with reserve(allowed=may_use_reserve() or not is_new_work):
            return bool(await self._database.write("swap_run", *swap))

    async def page(self, label: str, after: str | None, limit: int, *, oldest_first: bool = False) -> list[RunRecord]:
        if oldest_first:
            rows = await self._database.fetch(_OLDEST_FIRST, digest(label), *_bounds(after, None), limit)
        else:
            rows = await self._database.fetch(_NEWEST_FIRST, digest(label), *_bounds(None, after), limit)
        return [RunRecord.model_validate_json(row[0]) for row in rows]

    async def search(self, search: Search) -> Found:
        """Goes down the sparsest list, and looks each of its runs up in the others.

        If that does not soon fill the page, the lists seldom meet, and the index of labels finds where they do.
        """
        groups = [[digest(label) for label in group] for group in search.filter.label_groups]
        lower, upper = _bounds(search.newer_than, search.older_than)
        if len(groups) == len(groups[0]) == 1:
            rows = await self._database.fetch(_NEWEST_FIRST, groups[0][0], lower, upper, search.limit)
            return _found([row[0] for row in rows], search.limit, None)

        rows = await self._database.fetch(_SAMPLE, [label for group in groups for label in group], lower, upper)
        newest = {row["wanted"]: row["newest"] or _FIRST for row in rows}
        hundredth = {row["wanted"]: row["hundredth"] or _FIRST for row in rows}
        # No match is newer than the newest run of any group. A NUL makes the bound include that run.
        upper = min(max(newest[label] for label in group) for group in groups) + b"\0"
        groups.sort(key=lambda group: max(hundredth[label] for label in group))
        heads, reached = await self._walk(groups, lower, upper, search.limit, MAX_CANDIDATES)
        if reached is None or len(heads) == search.limit:
            return _found(heads, search.limit, reached)

        lacking = search.limit - len(heads)
        query = _with_conditions(_IN_COMMON, _OVERLAPS, range(5, 5 + len(groups)))
        ((in_common, older),) = await self._database.fetch(query, lower, reached, lacking, MAX_CANDIDATES, *groups)
        if in_common < MAX_CANDIDATES:
            return _found(heads + older, search.limit, None)
        older, reached = await self._walk(groups, lower, reached, lacking, MAX_CANDIDATES_AFTER_GAP)
        return _found(heads + older, search.limit, reached)

    async def _walk(
        self, groups: list[list[bytes]], lower: bytes, upper: bytes, limit: int, candidates: int
    ) -> tuple[list[bytes], bytes | None]:
        """The matches among the first group's newest runs, and the last cursor of those unless the group has ended."""
        first, *others = groups
        query = _with_conditions(_SEARCH, _HAS_LABEL, range(6, 6 + len(others)))
        ((heads, reached),) = await self._database.fetch(query, first, lower, upper, limit, candidates, *others)
        return heads, reached

    async def delete(self, record: RunRecord) -> None:
        await self._database.write("delete_run", record.run_id.encode())


def _with_conditions(query: str, condition: str, parameters: range) -> str:
    """The query with the condition once for each of those parameters."""
    conditions = [condition.replace("NUMBER", str(number)) for number in parameters]
    return query.replace("CONDITIONS", " AND ".join(conditions) or "true")


def _bounds(newer_than: str | None, older_than: str | None) -> tuple[bytes, bytes]:
    return newer_than.encode() if newer_than else _FIRST, older_than.encode() if older_than else _LAST


def _found(heads: list[bytes], limit: int, reached: bytes | None) -> Found:
    records = [RunRecord.model_validate_json(head) for head in heads]
    if len(records) == limit:
        return Found(records, records[-1].cursor)
    return Found(records, reached.decode() if reached else None)
