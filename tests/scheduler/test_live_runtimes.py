"""Which runtimes the scheduler says may be at work. `hotplug hold` and a migration wait for those."""

import time
from secrets import token_hex

import pytest

from hotplug.scheduler.redis import RedisScheduler
from hotplug.stores.redis.keys import Keys
from hotplug.support.replica_ids import worker_id
from tests.harness import eventually

LEASE_SECONDS = 0.4


@pytest.fixture
def scheduler(link):
    return RedisScheduler(link, Keys(f"t{token_hex(4)}"), LEASE_SECONDS)


async def test_an_outage_that_ends_every_lease_hides_no_runtime(scheduler):
    await scheduler.renew(worker_id("quick", 1))
    await scheduler.renew(worker_id("slow", 1))
    leases_end = time.time() + LEASE_SECONDS
    await eventually(lambda: time.time() > leases_end)

    await scheduler.renew(worker_id("quick", 1))

    assert (await scheduler.backlog()).runtimes == ("quick", "slow")


async def test_a_runtime_that_stays_silent_while_another_renews_is_dropped(scheduler):
    await scheduler.renew(worker_id("dead", 1))

    async def only_the_live_one_is_listed():
        await scheduler.renew(worker_id("live", 1))
        return (await scheduler.backlog()).runtimes == ("live",)

    await eventually(only_the_live_one_is_listed)
