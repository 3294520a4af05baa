import asyncio

from hotplug.support.tasks import Tasks


async def test_a_group_closes_right_after_one_of_its_tasks_has_ended():
    tasks = Tasks()
    ended, waiting = tasks.spawn(asyncio.sleep(0)), tasks.spawn(asyncio.Event().wait())
    while not ended.done():
        await asyncio.sleep(0)
    waiting.cancel()

    await tasks.aclose()

    assert waiting.cancelled()


async def test_closing_repeats_a_cancellation_that_was_swallowed():
    async def stubborn():
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            await asyncio.Future()

    tasks = Tasks()
    task = tasks.spawn(stubborn())
    await asyncio.sleep(0)

    await tasks.aclose()

    assert task.cancelled()
