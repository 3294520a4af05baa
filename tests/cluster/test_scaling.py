"""From one runtime to eight, and back. `python -m tests.bench scale` times the same."""

import asyncio
from collections import Counter

import pytest

from tests.bench import scale
from tests.cluster.load import Load
from tests.harness import Fleet, eventually
from tests.harness.workshop import Workshop

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
async def workshop(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), slots=scale.SLOTS) as fleet:
        yield await Workshop(fleet).install()


async def grow(fleet, size):
    await fleet.ready(*(fleet.start("runtime") for _ in range(size - len(fleet.runtimes))))


@pytest.mark.parametrize("size", [1, 2, 4, 8])
async def test_a_backlog_fills_every_slot_of_every_runtime_and_no_more(workshop, size):
    await grow(workshop.fleet, size)

    runs = [await workshop.start("gate") for _ in range(2 * size * scale.SLOTS)]

    def held():
        return Counter(effect["pid"] for run in runs for effect in workshop.effects(run))

    await eventually(lambda: held().total() >= size * scale.SLOTS)
    assert list(held().values()) == [scale.SLOTS] * size
    for run in runs:
        workshop.open(run)
    await asyncio.gather(*(run.result() for run in runs))


async def test_scaling_in_under_load_fails_no_run_and_repeats_no_call(workshop):
    await grow(workshop.fleet, 8)

    async with Load(workshop, callers=24) as load:
        for size in (4, 2, 1):
            await load.more()
            assert not any(await asyncio.gather(*(each.stop() for each in workshop.fleet.runtimes[size:])))
        await load.more()

    cost = load.cost()
    assert cost["endings"] == {"run.completed": cost["accepted"]}
    assert (cost["refused"], cost["failed calls"], cost["repeated calls"]) == (0, 0, 0)
