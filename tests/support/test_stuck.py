"""Work that goes on after it was cancelled."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from hotplug import Registry, Scripted
from hotplug.extensions import functions
from hotplug.extensions.functions import call
from hotplug.support import stuck
from hotplug.support.stuck import abandonable, stuck_work
from hotplug.types.specs import Agent


class Stubborn:
    def __init__(self):
        self.started, self.released = asyncio.Event(), asyncio.Event()

    async def wait(self):
        self.started.set()
        while not self.released.is_set():
            with suppress(asyncio.CancelledError):
                await self.released.wait()


@pytest.fixture
async def stubborn():
    yield (stubborn := Stubborn())
    stubborn.released.set()


async def test_a_cancelled_caller_waits_for_the_works_cleanup():
    cleaned = []

    async def work():
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await abandonable(work, patience=60)

    assert cleaned


async def test_work_that_will_not_stop_is_left_behind_and_reported(stubborn, monkeypatch):
    monkeypatch.setattr(stuck, "MAX_TASK_SECONDS", 0)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await abandonable(stubborn.wait, patience=0.01)

    assert "cancelled" in stuck_work()


async def test_a_burst_of_hanging_sync_calls_is_reported_before_any_times_out_and_stops_no_other(monkeypatch):
    monkeypatch.setattr(stuck, "_tasks", {})
    monkeypatch.setattr(stuck, "_threads", {})
    monkeypatch.setattr(stuck, "LONG_CALL_SECONDS", 0)
    released = threading.Event()

    with ThreadPoolExecutor(functions._THREADS._max_workers) as threads:  # So that they end with the test.
        monkeypatch.setattr(functions, "_THREADS", threads)
        hanging = asyncio.gather(*(call(released.wait) for _ in range(1024)))
        try:
            await asyncio.sleep(0)
            assert await call(lambda: "quick") == "quick"
            assert "sync calls have not returned" in stuck_work()
        finally:
            released.set()
            await hanging

    assert stuck_work() is None


async def test_sys_exit_reaches_the_caller_and_not_the_loop():
    async def work():
        sys.exit(1)

    with pytest.raises(SystemExit):
        await abandonable(work, patience=1)


@pytest.mark.filterwarnings("error")
async def test_sys_exit_in_a_task_that_a_tool_starts_is_a_tool_error_in_process():
    async def exit_now():
        sys.exit(3)

    async def leave():
        asyncio.create_task(exit_now()).cancel()
        await asyncio.create_task(exit_now())

    async with Registry() as registry:
        replies = [{"tool_calls": [{"name": "leave"}]}, "{{result}}"]
        await registry.register_model("default", Scripted(replies=replies))
        await registry.register_tool(leave)
        await registry.register_agent("host", Agent(tools=["leave"]))

        answer = await (await registry.agent("host").start("Hi")).result()

    assert answer.startswith("Error (tool_error)")
    assert "sys.exit(3)" in answer


async def test_a_run_ends_although_its_model_swallows_the_cancel(stubborn, monkeypatch):
    monkeypatch.setattr("hotplug.engine.attempt.CANCEL_PATIENCE", 0.01)

    class Model(Scripted):
        async def stream(self, request):
            await stubborn.wait()
            yield "Late"

    async with Registry() as registry:
        await registry.register_model("default", Model(replies=["Unused"]))
        await registry.register_agent("host", Agent())
        run = await registry.agent("host").start("Hi")
        await stubborn.started.wait()

        await run.cancel()

        assert (await run.wait()).status == "cancelled"
