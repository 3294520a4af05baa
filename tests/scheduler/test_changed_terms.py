"""A change of plan reaches the jobs that are in the scheduler already."""

from collections import Counter

from hotplug.scheduler.interface import Job
from hotplug.types.gates import Gate
from tests.scheduler.test_contract import release


def jobs(places, weight=1, count=6, name="a"):
    gate = places and Gate(f"tenant:{name}", places)
    return [Job(f"{name}{number:02}", f"{name}-{weight}", 3, weight, gate=gate) for number in range(count)]


async def restore(scheduler, restored):
    for job in restored:
        await scheduler.restore(job)


async def claim(scheduler, limit=100):
    return [claim.run_id for claim in (await scheduler.claim("w", limit)).claimed]


async def test_more_places_let_the_line_in_and_no_gate_lets_in_all(scheduler):
    await restore(scheduler, jobs(1))
    assert await claim(scheduler) == ["a00"]
    await restore(scheduler, jobs(3))
    assert await claim(scheduler) == ["a01", "a02"]
    await restore(scheduler, jobs(None))
    assert await claim(scheduler) == ["a03", "a04", "a05"]


async def test_a_new_gate_counts_the_jobs_that_are_running(scheduler):
    await restore(scheduler, jobs(None))
    assert await claim(scheduler, 2) == ["a00", "a01"]
    await restore(scheduler, jobs(1))

    await release(scheduler, "a00", "w")
    assert await claim(scheduler) == []
    await release(scheduler, "a01", "w")
    assert await claim(scheduler) == ["a02"]


async def test_a_new_weight_counts_for_a_backlog(scheduler):
    await restore(scheduler, jobs(None, count=40) + jobs(None, count=40, name="b"))
    await restore(scheduler, jobs(None, weight=4, count=40))

    assert Counter(run_id[0] for run_id in await claim(scheduler, 20)) == {"a": 16, "b": 4}
