from secrets import token_hex

import pytest

from hotplug.scheduler.interface import Repair
from hotplug.scheduler.memory import MemoryScheduler
from hotplug.scheduler.redis import RedisScheduler
from hotplug.stores.redis.keys import Keys
from hotplug.stores.redis.link import shared_link


@pytest.fixture(scope="module")
async def link(servers):
    async with shared_link(servers.redis_url) as link:
        yield link


@pytest.fixture(params=["memory", "redis"])
def new_scheduler(request, link):
    """Makes a scheduler of either kind, which is empty and open unless it is asked for closed."""

    async def new_scheduler(lease_seconds=60, *, is_open=True):
        if request.param == "memory":
            scheduler = MemoryScheduler(lease_seconds=lease_seconds, is_open=False)
        else:
            scheduler = RedisScheduler(link, Keys(f"t{token_hex(4)}"), lease_seconds)
        if is_open:
            assert await scheduler.begin_repair("opener", 0) == Repair.REBUILD
            await scheduler.end_repair("opener", completed=True)
        return scheduler

    return new_scheduler


@pytest.fixture
async def scheduler(new_scheduler):
    return await new_scheduler()
