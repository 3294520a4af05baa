"""Servers are lost under load. `pytest -s` prints what each loss cost."""

from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from hotplug import Client
from hotplug.types.errors import NotFound
from tests.cluster.load import Load
from tests.cluster.topologies import NatsCluster, OneRedis, RedisSentinels, RedisShards, running
from tests.harness import Fleet, eventually
from tests.harness.workshop import Workshop

pytestmark = [pytest.mark.usefixtures("trusted"), pytest.mark.timeout(400)]


@pytest.fixture
async def start(secrets, tmp_path):
    async with AsyncExitStack() as stack:

        async def start(topology):
            nats = await stack.enter_async_context(running(NatsCluster(tmp_path, secrets)))
            redis = await stack.enter_async_context(running(topology(tmp_path, secrets)))
            urls = SimpleNamespace(nats_url=nats.url(), redis_url=redis.url)
            fleet = Fleet(urls, tmp_path, runtimes=2, namespace="hotplug", sweep_interval=5)
            operator = await Workshop(await stack.enter_async_context(fleet)).install("v1")
            caller = Workshop(fleet)
            caller.client = await stack.enter_async_context(Client(nats.url("caller"), patience=20))
            return nats, redis, operator, caller

        yield start


async def swap_lands_everywhere(operator, load):
    await operator.install("v2")
    first_after = len(load.accepted) + 8  # Each caller may have had one invoke on its way.
    await load.more()
    later = [load.logs[run.run_id][-1] for run in load.accepted[first_after:] if run.run_id in load.logs]
    assert {ending.revision for ending in later} == {2}
    assert later[-1].payload["output"] == "v2 v2"

    async def revisions():
        status = await operator.client.status()
        return [each.revision for each in status.replicas if each.ready] == [status.revision] * 3

    await eventually(revisions)


@pytest.mark.parametrize(("stream", "fault"), [("invoke", "kill"), ("revision", "kill"), ("invoke", "freeze")])
async def test_losing_a_nats_leader_loses_no_run_and_no_swap(start, stream, fault):
    nats, _, operator, caller = await start(OneRedis)

    async with Load(caller) as load:
        await load.more()
        getattr(await nats.leader(operator.client.nats, stream), fault)()
        await swap_lands_everywhere(operator, load)

    print(f"\nCOST of a NATS {fault}:", load.cost())
    assert load.endings() == {"run.completed": len(load.accepted)}
    assert load.repeated_calls() == 0


@pytest.mark.parametrize(
    ("topology", "fault"), [(RedisSentinels, "kill"), (RedisSentinels, "freeze"), (RedisShards, "kill")]
)
async def test_a_redis_failover_loses_no_run_and_no_swap(start, topology, fault):
    _, redis, operator, caller = await start(topology)

    async with Load(caller) as load:
        await load.more()
        getattr(redis.nodes[redis.master], fault)()
        await swap_lands_everywhere(operator, load)

    print(f"\nCOST of a {topology.__name__} {fault}:", load.cost())
    assert load.endings() == {"run.completed": len(load.accepted)}


async def test_runs_in_flight_end_although_the_promoted_replica_lacks_their_steps(start):
    _, redis, operator, caller = await start(RedisSentinels)
    partly = await caller.start("gate", "quick", "quick", thread_id="partly")
    await caller.at_gate(partly)
    await redis.cut_replication()
    wholly = await caller.start("quick", "gate", "quick", thread_id="wholly")
    await caller.at_gate(wholly)
    await (finished := await caller.start("quick")).result()

    redis.nodes[redis.master].kill()
    for run in (partly, wholly):
        caller.open(run)

    async def status(run):
        return (info := await operator.client.get_run(run.run_id)).finished and info.status

    assert [await eventually(lambda run=run: status(run)) for run in (partly, wholly)] == ["completed", "failed"]
    assert (await wholly.info()).error.code == "data_loss"
    assert caller.done(wholly) == ["quick", "gate"]
    print("\nCOST of lost writes:", caller.done(partly), caller.done(wholly))
    with pytest.raises(NotFound):
        await operator.client.get_run(finished.run_id)
