"""The thread that renews a runtime's lease."""

from secrets import token_hex

from hotplug.scheduler.redis import RedisScheduler
from hotplug.stores.redis.keys import Keys
from hotplug.support.tasks import SupervisedTasks
from hotplug.types.errors import Unavailable
from hotplug.types.settings import Settings
from hotplug_runtime.heartbeat import Heartbeat
from tests.harness import eventually


async def test_heartbeats_go_on_after_one_has_failed(link, monkeypatch):
    renew, beats = RedisScheduler.renew, []

    async def fail_once(scheduler, worker):
        beats.append(worker)
        if len(beats) == 1:
            raise Unavailable("Redis is away.")
        return await renew(scheduler, worker)

    monkeypatch.setattr(RedisScheduler, "renew", fail_once)
    scheduler = RedisScheduler(link, Keys(f"t{token_hex(4)}"), 1)
    tasks = SupervisedTasks(on_change=lambda: None)

    tasks.supervise("renew leases", Heartbeat(scheduler, Settings(ack_wait=1), "w", lambda: None).run)
    try:
        await eventually(lambda: len(beats) >= 3 and not tasks.failures)
    finally:
        await tasks.aclose()

    assert set(beats) == {"w"}
