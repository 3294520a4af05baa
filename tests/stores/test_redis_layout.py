"""Redis keeps nothing twice, and still reads what earlier layouts stored."""

from secrets import token_hex

import pytest

from hotplug import Manifest
from hotplug.stores.packing import pack, pack_batch, score_of, unpack_batch
from hotplug.stores.redis.keys import Keys
from hotplug.stores.redis.link import shared_link
from hotplug.stores.redis.logs import RedisEventStore, RedisExecutionStore, RedisSnapshotStore
from hotplug.stores.redis.runs import RedisRunStore
from hotplug.stores.redis.sessions import RedisSessionStore
from hotplug.stores.selection import Stores
from hotplug.types.base import encode, utc_now
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.messages import ThreadEntry, Turn
from hotplug.types.runs import Invoke, Lease, RunRecord, thread_digest
from hotplug.types.steps import Commit, Execution
from hotplug.types.threads import ListThreads, cursor_of

LEASE = Lease("r", 1)
EXECUTION = Execution("/call", "r", "c", "work", utc_now(), 1)


@pytest.fixture
async def place(servers):
    async with shared_link(servers.redis_url) as link:
        yield link, Keys(f"t{token_hex(4)}")


def event(seq, run_id=b"r"):
    return b'{"id":"%s.2.%d","attempt":2,"seq":%d,"time":"now"}' % (run_id, seq, seq)


@pytest.mark.parametrize("lines", [[], [event(9), event(10)], [event(9), event(11)], [event(9), event(10, b"other")]])
def test_a_batch_comes_back_as_it_was(lines):
    assert unpack_batch(pack_batch(Batch(2, 9, lines))) == Batch(2, 9, lines)


@pytest.mark.parametrize("deleted", ["steps", "executions"])
async def test_steps_and_executions_share_a_key_and_are_deleted_apart(place, deleted):
    link, keys = place
    steps, executions = RedisSnapshotStore(*place, "steps"), RedisExecutionStore(*place, "executions")
    write = steps.joint_writer(RedisEventStore(*place, "events"), executions, RedisSessionStore(*place, "sessions"))
    await write(Commit(LEASE, 0, [b"1"], Batch(1, 1, [b"1"]), [EXECUTION]))
    assert {key async for key in link.scan(f"{keys.prefix}:*")} == {keys.steps("r"), keys.events("r")[0]}
    assert await executions.executions("r") == [EXECUTION]

    await (steps if deleted == "steps" else executions).delete("r")

    assert await steps.open(LEASE) == ([] if deleted == "steps" else [b"1"], None)
    assert await executions.executions("r") == ([EXECUTION] if deleted == "steps" else [])


@pytest.mark.parametrize("ids", [{}, {"run_id": "r"}, {"run_id": "r", "thread_id": "t"}, {"run_id": "first"}])
async def test_an_invoke_keeps_its_own_ids(place, ids):
    runs, now = RedisRunStore(*place, "runs"), utc_now()
    invoke = Invoke(input="Hi", **ids)
    record = RunRecord(run_id="r", root_run_id="r", thread_id=invoke.thread_id, invoke=invoke, created=now, updated=now)
    await runs.swap(None, record)

    assert (await runs.get("r")).invoke.model_dump(exclude_unset=True) == {"input": "Hi", **ids}


async def test_a_log_of_the_earlier_layout_goes_on(place):
    link, keys = place
    log, fields = keys.events("r")
    end = score_of(Position(1, 1))
    await link.call("RPUSH", log, b"%d %s" % (end, pack([b"1 1", b"a"])))
    await link.call("HSET", fields, "fence", 1, "end", end)
    events = RedisEventStore(*place, "events")

    await events.append(LEASE, Batch(1, 2, [b"b"]))

    assert await events.open(LEASE) == Position(1, 2)
    assert await events.read("r", Position(), 9) == [Batch(1, 1, [b"a"]), Batch(1, 2, [b"b"])]


async def test_a_first_turn_of_the_earlier_layout_is_replaced_where_it_stands(place):
    link, keys = place
    turns, fields = keys.thread("t")
    await link.call("RPUSH", turns, Turn(run_id="old", messages=[]).encode())
    await link.call("HSET", fields, "fence:r", 1, "place:r", 0)
    sessions = RedisSessionStore(*place, "sessions")

    for lease in (Lease("next", 1), Lease("r", 2)):
        await sessions.put("t", lease, Turn(run_id=lease.run_id, messages=[]))

    assert [turn.run_id for turn in await sessions.turns("t")] == ["r", "next"]
    assert await sessions.leases("t") == [Lease("r", 2), Lease("next", 1)]


async def test_a_thread_entry_of_the_earlier_layout_is_listed_and_replaced(place):
    link, keys = place
    old = ThreadEntry(thread_id="t", updated=utc_now())
    await link.call("HSET", keys.thread_entries(), thread_digest("t"), cursor_of(old).encode() + encode(old))
    await link.call("ZADD", keys.thread_list("", ""), 0, cursor_of(old))
    sessions = RedisSessionStore(*place, "sessions")
    assert await sessions.threads(ListThreads()) == [(old, 0)]

    new = old.replace(updated=utc_now())
    await sessions.put("t", LEASE, Turn(run_id="r", messages=[], thread=new))

    assert await sessions.threads(ListThreads()) == [(new, 1)]


async def test_an_execution_store_with_a_prefix_of_its_own_has_the_tool_calls(servers):
    def store(prefix):
        return {"it": {"type": "redis", "url": servers.redis_url, "prefix": prefix}}

    sections = {name: store("same") for name in ("run_stores", "snapshot_stores", "runtime_event_stores")}
    manifest = Manifest({**sections, "session_stores": store("same"), "execution_stores": store("other")})
    async with await manifest.into_extensions() as extensions:
        stores = Stores().overlaid(extensions)
        lease = Lease(token_hex(4), 1)
        await stores.joint_writer()(Commit(lease, 0, [b"1"], Batch(1, 1, [b"1"]), [EXECUTION]))

        assert await stores.execution.executions(lease.run_id) == [EXECUTION]


async def test_steps_that_hold_executions_can_be_deleted_from_a_full_redis(place):
    link, _ = place
    steps, executions = RedisSnapshotStore(*place, "steps"), RedisExecutionStore(*place, "executions")
    write = steps.joint_writer(RedisEventStore(*place, "events"), executions, RedisSessionStore(*place, "sessions"))
    await write(Commit(LEASE, 0, [b"1"], Batch(1, 1, [b"1"]), [EXECUTION]))

    await link.call("CONFIG", "SET", "maxmemory", 1)
    try:
        await steps.delete("r")
    finally:
        await link.call("CONFIG", "SET", "maxmemory", 0)

    assert (await steps.open(LEASE), await executions.executions("r")) == (([], None), [EXECUTION])
