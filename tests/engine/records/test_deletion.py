"""Deleted is gone: in memory, and on Redis and JetStream."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from secrets import token_hex

import pytest

from hotplug import Agent, Context, Manifest, Registry, Scripted, errors
from hotplug.engine.records.deletion import Deleter
from hotplug.engine.records.states import RunStateMachine
from hotplug.scheduler import retry
from hotplug.stores.large_values import LARGE_IN_TURN, values_owner
from hotplug.types.base import encode, utc_now
from hotplug.types.events import Batch
from hotplug.types.messages import Turn
from hotplug.types.runs import Invoke, Lease, run_data_key

ON_REDIS = ("run", "snapshot", "runtime_event", "execution", "session", "session_data")


class Shop:
    def __init__(self, registry):
        self.runtime, self.worker, self.refunds = registry.runtime, registry.runtime.worker, []

    async def paused(self, **options):
        run = await self.runtime.invoke("support", "Refund it", **options)
        (waiting,) = (await run.wait()).interrupts
        return run, {waiting.id: True}

    async def finished(self, **options):
        run, answers = await self.paused(**options)
        await run.resume(answers)
        await run.result()
        with self.worker.queries() as queries:
            return await queries.states.get(run.run_id)


@pytest.fixture(params=["memory", "shared"])
async def shop(request, servers, monkeypatch):
    monkeypatch.setenv("HOTPLUG_NATS_URL", servers.nats_url)
    monkeypatch.setenv("HOTPLUG_REDIS_URL", servers.redis_url)
    monkeypatch.setenv("HOTPLUG_NAMESPACE", f"t{token_hex(4)}")
    async with Registry() as registry:
        shop = Shop(registry)

        async def refund(ctx: Context) -> str:
            shop.refunds.append(ctx.run.root_run_id)
            await ctx.session.set("refunded", True)
            await ctx.artifacts.put("receipt", "paid")
            return "Refunded"

        if request.param == "shared":
            sections = {f"{kind}_stores": {"it": {"type": "redis"}} for kind in ON_REDIS}
            await registry.apply(Manifest(sections | {"artifact_stores": {"it": {"type": "jetstream"}}}))
        await registry.register_model("default", Scripted(replies=[{"tool_calls": [{"name": "refund"}]}, "{{result}}"]))
        await registry.register_tool(refund, approval=True)
        await registry.register_agent("support", Agent(tools=["refund"]))
        yield shop


async def test_a_deleted_run_says_so_and_leaves_no_data(shop):
    record = await shop.finished()

    assert [await shop.runtime.delete_run(record.run_id) for _ in range(2)] == [1, 0]

    for ask in (shop.runtime.get_run, shop.runtime.read_events, shop.runtime.cancel):
        with pytest.raises(errors.NotFound, match="was deleted"):
            await ask(record.run_id)
    assert (await shop.runtime.runs()).runs == []
    with shop.worker.queries() as queries:
        stores = queries.stores
        assert "Refund" not in (await stores.run.get(record.run_id)).model_dump_json()
        assert await queries.last_event(record.run_id) is None
        assert await stores.execution.executions(record.run_id) == []
        assert await stores.session_data.get(record.data_key, "refunded") is None
        assert await stores.artifact.get(record.data_key, "receipt") is None


async def test_an_active_or_unknown_run_is_not_deleted(shop):
    run = await shop.runtime.invoke("support", "Later", delay="1h")
    with pytest.raises(errors.Conflict, match="Cancel it"):
        await shop.runtime.delete_run(run.run_id)
    with pytest.raises(errors.NotFound):
        await shop.runtime.delete_run("unknown")


async def test_deleting_a_paused_turn_leaves_no_pending_call_in_its_thread(shop):
    run, _ = await shop.paused(thread_id="t")
    await shop.runtime.delete_run(run.run_id)
    with shop.worker.queries() as queries:
        assert [turn.paused for turn in await queries.stores.session.turns("t")] == [False]
    assert shop.refunds == []


async def test_a_delete_beside_a_resume_is_refused_or_final(shop):
    async def resume(run, answers, turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        with suppress(errors.NotFound):
            await run.resume(answers)
            await run.result()

    for turns in range(0, 120, 8):
        thread = f"t{turns}"
        run, answers = await shop.paused(thread_id=thread)
        resuming = asyncio.create_task(resume(run, answers, turns))
        await asyncio.sleep(0)
        try:
            await shop.runtime.delete_thread(thread)
        except errors.ThreadBusy:
            await resuming
            assert await run.result() == "Refunded"
        else:
            await resuming
            assert run.run_id not in shop.refunds
            assert (await shop.runtime.thread_messages(thread)).messages == []


async def test_a_copy_of_the_invoke_starts_nothing_but_a_new_one_may_have_the_id(shop):
    record = await shop.finished(run_id="daily")
    await shop.runtime.delete_run("daily")

    copy = record.replace(status="queued", attempt=0, version=1, output=None)
    assert (await shop.worker.admit(copy)).tombstone

    assert (await shop.finished(run_id="daily")).output == "Refunded"
    assert shop.refunds == ["daily", "daily"]


async def test_a_writer_that_thaws_after_the_delete_is_refused_by_every_store(shop):
    record = await shop.finished(thread_id="t", run_id="taken-over")
    stale, stale_in_thread = Lease(record.run_id, 1), record.replace(attempt=1).thread_lease
    with shop.worker.queries() as queries:
        await queries.states.swap(record, record.replace(crashes=1))
        for _ in range(2):
            await shop.runtime.delete_thread("t")

        stores, batch = queries.stores, Batch(1, 1, [b"{}"])
        for write in (
            stores.snapshot.append(stale, 0, [b"{}"], batch),
            stores.runtime_event.append(stale, batch),
            stores.execution.put(stale, []),
            stores.session.put("t", stale_in_thread, Turn(run_id=record.run_id, messages=[])),
            stores.session_data.put_fenced(record.data_key, stale_in_thread, "a", b"1"),
            stores.artifact.put_fenced(record.data_key, stale_in_thread, "a", b"1"),
        ):
            with pytest.raises(errors.Fenced):
                await write
        assert await stores.artifact.names(record.data_key) == []
    assert (await shop.finished(thread_id="t", run_id="taken-over")).output == "Refunded"


async def test_a_delete_that_was_cut_short_is_finished_and_its_tombstone_expires(shop):
    record, later = await shop.finished(), utc_now() + timedelta(hours=1)
    with shop.worker.queries() as queries:
        deleter = Deleter(queries)
        await deleter.mark(record, None)

        await deleter.finish_abandoned(later)
        assert await queries.last_event(record.run_id) is None

        await deleter.expire(later)
        assert await queries.stores.run.get(record.run_id) is None


async def cancelled_turn(shop):
    run, _ = await shop.paused(thread_id="t")
    await run.cancel()
    await run.wait()
    return run


async def test_a_thread_deleted_in_the_middle_of_a_retry_stays_gone(shop, monkeypatch):
    run, with_steps = await cancelled_turn(shop), retry.with_steps

    async def delete_first(*arguments):
        await shop.runtime.delete_thread("t")
        return await with_steps(*arguments)

    monkeypatch.setattr(retry, "with_steps", delete_first)
    with pytest.raises(errors.NotFound, match="deleted"):
        await run.retry()
    assert (await shop.runtime.runs()).runs == []


async def test_a_retry_made_in_the_middle_of_a_delete_goes_with_the_thread(shop, monkeypatch):
    run, mark = await cancelled_turn(shop), Deleter.mark

    async def retry_first(*arguments):
        monkeypatch.setattr(Deleter, "mark", mark)
        await run.retry()
        return await mark(*arguments)

    monkeypatch.setattr(Deleter, "mark", retry_first)
    assert await shop.runtime.delete_thread("t") == 2
    assert (await shop.runtime.runs()).runs == []


@pytest.mark.parametrize("crash_after", ["with_steps", "create"])
async def test_a_retry_that_crashes_beside_a_delete_leaves_nothing(shop, monkeypatch, crash_after):
    run, with_steps, note_once, made = await cancelled_turn(shop), retry.with_steps, RunStateMachine.note_once, []

    async def delete_meanwhile(*arguments):
        made.append(new := await with_steps(*arguments))
        await shop.runtime.delete_thread("t")
        if crash_after == "with_steps":
            raise ConnectionResetError
        return new

    async def crash(states, record, field, value):
        if field == "retried_as":
            raise ConnectionResetError
        return await note_once(states, record, field, value)

    monkeypatch.setattr(retry, "with_steps", delete_meanwhile)
    monkeypatch.setattr(RunStateMachine, "note_once", crash)
    with pytest.raises((ConnectionResetError, errors.NotFound)):
        await run.retry()

    assert (await shop.runtime.runs()).runs == []
    with shop.worker.queries() as queries:
        assert await queries.stores.snapshot.open(Lease(made[0].run_id, 1)) == ([], None)


async def test_a_writer_that_thaws_after_the_delete_leaves_no_child(shop):
    record = await shop.finished()
    await shop.runtime.delete_run(record.run_id)
    with shop.worker.queries() as queries:
        await queries.stores.run.swap(None, record.replace(run_id="child", parent_run_id=record.run_id))

        await Deleter(queries).erase_late_writes(record)

        assert await queries.stores.run.get("child") is None


async def test_a_thread_is_deleted_though_a_run_and_its_retry_were_both_taken_over(stored):
    async def fail(input, ctx):
        raise ValueError(input)

    await stored.register_agent("fail", fail)
    await (first := await stored.runtime.invoke("fail", "Hi", thread_id="t")).wait()
    await (second := await first.retry()).wait()
    with stored.runtime.worker.queries() as queries:
        for run in (first, second):
            record = await queries.states.get(run.run_id)
            await queries.states.swap(record, record.replace(crashes=1))

        assert await stored.runtime.delete_thread("t") == 2

        frozen = record.replace(attempt=0).thread_lease
        with pytest.raises(errors.Fenced):
            await queries.stores.session.put("t", frozen, Turn(run_id=record.run_id, messages=[]))


large_values_apart = pytest.mark.parametrize("shop", ["shared"], indirect=True)
LARGE_TEXT = "x" * LARGE_IN_TURN


async def large_values_of(stores, record):
    owners = (record.data_key, run_data_key(record.run_id))
    return [name for owner in owners for name in await stores.artifact.names(values_owner(owner))]


@large_values_apart
async def test_a_writer_that_thaws_after_the_delete_stores_no_large_value(shop):
    record = await shop.finished(thread_id="t")
    frozen = record.replace(attempt=1, version=1)
    with shop.worker.queries() as queries:
        await queries.states.swap(record, record.replace(crashes=1))
        await shop.runtime.delete_thread("t")

        stores, turn = queries.stores.for_run(frozen), Turn(run_id="r", messages=[], state={"a": LARGE_TEXT})
        with pytest.raises(errors.Fenced):
            await stores.snapshot.append(Lease(record.run_id, 1), 0, [encode(LARGE_TEXT)], Batch(1, 1, []))
        with pytest.raises(errors.Fenced):
            await stores.session.put("t", frozen.thread_lease, turn)
        assert await queries.states.swap(frozen, frozen.replace(output=LARGE_TEXT)) is None

        assert await large_values_of(stores, record) == []


@large_values_apart
@pytest.mark.parametrize("is_deleted", [True, False])
async def test_an_invoke_whose_id_is_taken_stores_no_large_value(shop, is_deleted):
    record = await shop.finished(thread_id="t")
    if is_deleted:
        await shop.runtime.delete_thread("t")
    copy = record.replace(status="queued", attempt=0, version=1, output=None, invoke=Invoke(input=LARGE_TEXT))

    await shop.worker.admit(copy)

    with shop.worker.queries() as queries:
        assert await large_values_of(queries.stores, copy) == []
