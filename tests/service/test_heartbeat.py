"""A service keeps the pace of its heartbeats, since a gap between them passes for a stall of NATS."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

from hotplug.service import service as module
from hotplug.types.settings import Settings


async def test_the_wait_for_a_slow_reply_comes_off_the_pause(monkeypatch):
    service = module.Service("registry", Settings(ack_wait=3600))
    clock = SimpleNamespace(now=0)
    beats = asyncio.Queue()

    async def slow_beat():
        clock.now += 900  # The whole period.
        beats.put_nowait(clock.now)

    monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    service.beat = slow_beat
    async with aclosing(service.tasks), asyncio.timeout(60):
        service._start_heartbeat()
        assert [await beats.get(), await beats.get()] == [900, 1800]
