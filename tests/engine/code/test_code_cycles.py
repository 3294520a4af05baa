"""A run in code lets go of its input when it pauses or fails, without the garbage collector."""

import asyncio
import gc
import weakref

import pytest

from hotplug import Registry
from tests.harness import eventually


class Picture:
    """Stands for what the function holds."""


async def ask(ctx):
    await ctx.ask("Go on?")


async def ask_in_a_group(ctx):
    async with asyncio.TaskGroup() as group:
        group.create_task(ctx.ask("Go on?"))


async def fail(ctx):
    raise ValueError("No")


@pytest.mark.parametrize("end", [ask, ask_in_a_group, fail])
async def test_what_the_function_held_is_freed(end):
    held = weakref.WeakSet()

    async def agent(input, ctx):
        held.add(picture := Picture())
        await end(ctx)
        return picture

    async with Registry() as registry:
        await registry.register_agent("agent", agent)
        gc.disable()
        try:
            info = await (await registry.runtime.invoke("agent", "Hi")).wait()
            assert info.status == ("failed" if end is fail else "interrupted")
            await eventually(lambda: not held)
        finally:
            gc.enable()
