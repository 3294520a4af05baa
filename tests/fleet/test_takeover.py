"""Runs outlive their hosts: through kills, freezes and deploys."""

import asyncio

import pytest

from tests.harness import Fleet, eventually
from tests.harness.workshop import Workshop, kinds

ACK_WAIT = 2


@pytest.fixture
async def open_shop(servers, tmp_path):
    fleets = []

    async def open_shop(runtimes=2, **settings):
        fleets.append(
            await Fleet(servers, tmp_path, runtimes=runtimes, **{"ack_wait": ACK_WAIT} | settings).__aenter__()
        )
        return await Workshop(fleets[-1]).install()

    yield open_shop
    for fleet in fleets:
        await fleet.__aexit__(None, None, None)


async def test_a_late_replica_carries_killed_runs_on_from_their_last_step_on_their_own_revision(open_shop):
    shop = await open_shop(runtimes=1)
    safe, unsafe = await shop.start("quick", "safe_gate", "quick"), await shop.start("gate", "quick")
    reader = asyncio.create_task(asyncio.wait_for(_collect(safe), 100))
    owner, _ = await shop.at_gate(safe), await shop.at_gate(unsafe)
    await shop.install("v2")

    owner.kill()
    shop.fleet.start("runtime")
    await shop.at_gate(safe, times=2)
    shop.open(safe)

    events = await reader
    assert await safe.result() == "v1 v1 v1"
    assert shop.done(safe) == ["quick", "gate", "gate", "quick"]
    assert len({effect["key"] for effect in shop.effects(safe)}) == 3
    assert events == await shop.log(safe)
    assert kinds(events, "run.") == ["run.started", "run.resumed", "run.completed"]
    assert {event.revision for event in events} == {1}
    assert (await unsafe.result()).startswith("Error (outcome_unknown)")
    assert shop.done(unsafe) == ["gate", "quick"]
    assert await (await shop.start("quick")).result() == "v2"


async def _collect(run):
    return [event async for event in run.events()]


async def test_a_thawed_replica_stores_nothing_starts_no_tool_and_leaves_its_successor_alone(open_shop):
    shop = await open_shop()
    run = await shop.start("safe_gate", "quick", "gate", thread_id="t")
    zombie = await shop.at_gate(run)
    zombie.freeze()
    successor = await shop.at_gate(run, times=2)
    shop.open(run)
    zombie.thaw()

    async def has_let_go():
        return any(each.id == zombie.id and not each.runs for each in (await shop.client.status()).replicas)

    await eventually(has_let_go)
    assert await run.result() == "v1 v1 v1"
    assert [effect["pid"] for effect in shop.effects(run)] == [zombie.pid, *[successor.pid] * 3]
    log = await shop.log(run)
    assert kinds([event for event in log if event.attempt == 1], "tool.") == ["tool.started"]
    assert (await run.info()).attempt == 2
    assert len((await shop.client.thread_messages("t")).messages) == 8


async def test_a_thawed_replica_does_not_release_its_successors_lease(open_shop):
    shop = await open_shop()
    run = await shop.start("safe_gate")
    zombie = await shop.at_gate(run)
    zombie.freeze()
    successor = await shop.at_gate(run, times=2)
    zombie.thaw()

    async def has_let_go():
        return any(
            each.id == zombie.id and each.ready and not each.runs for each in (await shop.client.status()).replicas
        )

    await eventually(has_let_go)
    assert (await shop.client.status()).in_flight == 1
    successor.kill()
    assert await shop.at_gate(run, times=3) is zombie
    shop.open(run)
    assert await run.result() == "v1"


async def test_a_slow_tool_runs_once_whether_it_awaits_or_blocks_a_thread_or_the_loop(open_shop):
    shop = await open_shop(ack_wait=1.5)
    runs = [await shop.start("gate"), await shop.start("in_thread")]
    for run in runs:
        await shop.at_gate(run)
    runs.append(await shop.start("blocking"))
    await shop.at_gate(runs[-1])

    await asyncio.sleep(5 * 1.5)  # The tools' own duration is what is under test.
    for run in runs:
        shop.open(run)

    assert [await run.result() for run in runs] == ["v1"] * 3
    assert [(shop.done(run), (await run.info()).attempt) for run in runs] == [(["gate"], 1)] * 3


async def test_a_rolling_restart_finishes_the_tool_in_progress_and_spends_no_crash_budget(open_shop):
    shop = await open_shop(runtimes=1, max_takeovers=1)
    run, next_turn = await shop.start("gate", "quick", thread_id="t"), await shop.start("quick", thread_id="t")
    old = await shop.at_gate(run)
    new = await shop.fleet.add("runtime")

    stopping = asyncio.create_task(old.stop())

    async def is_stopping():
        return any(each.stopping for each in (await shop.client.status()).replicas)

    await eventually(is_stopping)
    shop.open(run)

    assert await stopping == 0
    assert (await run.result(), await next_turn.result()) == ("v1 v1", "v1")
    assert [(effect["what"], effect["pid"]) for effect in shop.effects(run)] == [("gate", old.pid), ("quick", new.pid)]
    assert (await shop.fleet.record(run.run_id)).crashes == 0


async def test_a_tool_that_outlasts_the_grace_period_is_cut_short_and_the_run_goes_on(open_shop):
    shop = await open_shop(grace=0.2)
    run = await shop.start("in_thread", "quick")

    assert await (await shop.at_gate(run)).stop() == 0

    assert (await run.result()).startswith("Error (outcome_unknown)")
    assert shop.done(run) == ["gate", "quick"]


async def test_a_run_that_keeps_killing_its_host_fails_and_its_neighbour_does_not(open_shop):
    shop = await open_shop(runtimes=1, ack_wait=1, max_takeovers=4)
    neighbours = [await shop.start("safe_gate") for _ in range(20)]
    for run in neighbours:
        await shop.at_gate(run)
    poison = await shop.start("poison")

    ended = await poison.wait()

    assert (ended.status, ended.error.code, len(shop.done(poison))) == ("failed", "limit_exceeded", 5)
    assert "max_takeovers" in ended.error.message

    async def all_go_on_together():
        return (await shop.client.status()).in_flight == 20 == sum(each.runs for each in await shop.fleet.workers())

    await eventually(all_go_on_together)
    for run in neighbours:
        shop.open(run)
    assert [await run.result() for run in neighbours] == ["v1"] * 20
    assert len({shop.effects(run)[-1]["worker"] for run in neighbours}) == 1
