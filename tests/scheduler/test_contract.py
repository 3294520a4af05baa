"""What every scheduler must do. Each test runs in memory and on Redis."""

import time
from math import inf

import pytest

from hotplug import errors
from hotplug.scheduler.interface import URGENT, Claim, Job, Repair
from tests.harness import eventually


def job(run_id, flow="flow", priority=3, weight=1, **fields):
    return Job(run_id, flow, priority, weight, **fields)


async def wake(scheduler, *jobs):
    for each in jobs:
        await scheduler.wake(each)


async def claim(scheduler, limit=100, worker="w"):
    return [each.run_id for each in (await scheduler.claim(worker, limit)).claimed]


async def release(scheduler, run_id, worker, again=None):
    """Ends whichever lease of the job the worker has."""
    numbers = {each.run_id: each.number for each in (await scheduler.leases(worker)).claimed}
    return await scheduler.release(Claim(run_id, numbers.get(run_id, 0)), worker, again)


async def test_a_higher_priority_goes_first_and_a_flow_keeps_its_order(scheduler):
    await wake(scheduler, job("z"), job("last", priority=5), job("y"), job("first", priority=1))

    assert await claim(scheduler) == ["first", "z", "y", "last"]


async def test_a_flow_that_was_idle_passes_a_backlog(scheduler):
    await wake(scheduler, *(job(f"batch{number:02}", "batch") for number in range(50)))
    await claim(scheduler, 10)

    await scheduler.wake(job("chat", "chat"))

    assert await claim(scheduler, 2) == ["chat", "batch10"]


async def test_flows_take_turns_by_weight(scheduler):
    await wake(scheduler, *(job(f"light{number}", "light") for number in range(40)))
    await wake(scheduler, *(job(f"heavy{number}", "heavy", weight=4) for number in range(40)))

    claimed = await claim(scheduler, 25)

    assert sum(run_id.startswith("heavy") for run_id in claimed) == 20


async def test_a_flow_that_sends_one_run_at_a_time_starves_no_backlog(scheduler):
    await wake(scheduler, *(job(f"batch{number}", "batch") for number in range(20)))
    claimed = []
    for number in range(10):
        await scheduler.wake(job(f"a-chat{number}", "chat"))
        claimed += await claim(scheduler, 1)

    assert sum(run_id.startswith("batch") for run_id in claimed) == 5


async def test_a_thread_has_one_place_whatever_the_priorities(scheduler):
    await wake(scheduler, job("one", priority=5, thread="t"), job("two", priority=1, thread="t"))

    assert (await claim(scheduler), await claim(scheduler)) == (["one"], [])
    assert await scheduler.turns("t", 10) == ["one", "two"]
    assert await release(scheduler, "one", "w") is True
    assert await claim(scheduler) == ["two"]


async def test_a_job_starts_at_once_only_with_nothing_ahead_of_it(scheduler):
    await scheduler.wake(job("ready"))

    assert not await scheduler.start(job("same"), "w")
    assert await scheduler.start(job("higher", priority=2, thread="t"), "w")
    assert await scheduler.start(job("higher", priority=2, thread="t"), "w")
    assert not await scheduler.start(job("higher", priority=2, thread="t"), "other")
    assert not await scheduler.start(job("next-turn", priority=1, thread="t"), "w")
    assert await claim(scheduler) == ["ready"]


async def test_an_urgent_job_needs_no_slot_and_does_not_wait_for_its_thread(scheduler):
    await wake(scheduler, *(job(run_id, thread="t") for run_id in ("one", "two", "three")))

    await scheduler.wake(job("two", priority=URGENT))

    assert await claim(scheduler, 0) == ["two"]
    await release(scheduler, "two", "w")
    assert await scheduler.turns("t", 10) == ["one", "three"]


async def test_a_parked_job_comes_no_sooner_than_it_is_due_and_joins_its_thread_then(scheduler):
    due = time.time() + 0.2
    await wake(scheduler, job("later", thread="t", due=due), job("never", due=inf), job("now", thread="t"))
    assert await claim(scheduler) == ["now"]
    await release(scheduler, "now", "w")

    async def claimed():
        claims = await scheduler.claim("w", 1)
        assert claims.next_due == (inf if claims.claimed else pytest.approx(due, abs=1e-5))
        return claims if claims.claimed else None

    assert (await eventually(claimed)).now >= due - 1e-5


async def test_waking_brings_a_parked_job_forward_and_never_puts_one_back(scheduler):
    await wake(scheduler, job("parked", due=inf), job("ready"))

    await wake(scheduler, job("parked"), job("ready", due=inf))

    assert await claim(scheduler) == ["ready", "parked"]


@pytest.mark.parametrize("again", [None, job("run", due=inf)])
async def test_a_wake_up_that_comes_before_the_release_is_not_lost(scheduler, again):
    await scheduler.start(job("run"), "w")

    await scheduler.wake(job("run"))
    assert await claim(scheduler, worker="other") == []
    await release(scheduler, "run", "w", again)

    assert await claim(scheduler) == ["run"]


async def test_a_job_that_is_handed_over_keeps_its_thread_and_goes_first(scheduler):
    await scheduler.start(job("one", thread="t"), "w")
    await wake(scheduler, job("two", thread="t"), job("x"), job("y"))
    await claim(scheduler, 1)

    await release(scheduler, "one", "w", job("one", thread="t"))

    assert await claim(scheduler) == ["one", "y"]


async def test_a_job_that_parks_frees_its_thread_and_one_that_is_postponed_keeps_it(scheduler):
    await wake(scheduler, *(job(run_id, thread="t") for run_id in ("one", "two", "three")))
    await claim(scheduler)

    await release(scheduler, "one", "w", job("one", thread="t", due=inf))
    assert await claim(scheduler) == ["two"]
    await scheduler.postpone("two", "w", 1000)

    assert await claim(scheduler) == []
    backlog = await scheduler.backlog()
    assert (backlog.ready, backlog.blocked, backlog.running, backlog.parked) == (0, 1, 0, 2)


async def test_a_silent_workers_jobs_are_freed_and_it_cannot_release_them_afterwards(new_scheduler):
    scheduler = await new_scheduler(lease_seconds=0.4)
    await scheduler.start(job("one", thread="t"), "silent")
    await scheduler.wake(job("two", thread="t"))

    assert await eventually(lambda: scheduler.renew("w")) == 1
    assert (await scheduler.claim("w", 10)).claimed == [Claim("one", 2, abandoned=True)]
    await release(scheduler, "one", "silent")

    assert (await scheduler.confirm_lease("one", "w"), await scheduler.confirm_lease("one", "silent")) == (True, False)
    assert (await scheduler.leases("w")).claimed == [Claim("one", 2)]
    assert await claim(scheduler) == []


async def test_after_everyone_was_silent_the_first_to_come_back_frees_nothing(new_scheduler):
    scheduler = await new_scheduler(lease_seconds=0.1)
    await scheduler.start(job("run"), "a")
    await scheduler.renew("b")
    silent_until = time.time() + 0.15
    await eventually(lambda: time.time() > silent_until)

    assert await scheduler.renew("b") == 0
    assert await scheduler.confirm_lease("run", "a")


async def test_only_its_holder_can_transfer_a_lease(scheduler):
    await wake(scheduler, job("run"))
    await claim(scheduler, 1, "first")

    await scheduler.transfer("run", "other", "third")
    await scheduler.transfer("run", "first", "second")
    await scheduler.retire("first")

    assert [await scheduler.confirm_lease("run", worker) for worker in ("first", "second", "third")] == [
        False,
        True,
        False,
    ]


async def test_a_retired_workers_jobs_are_ready_at_once(scheduler):
    await wake(scheduler, *(job(f"run{number}") for number in range(600)))
    await claim(scheduler, 600, "gone")

    await scheduler.retire("gone")

    assert len(await claim(scheduler, 1000)) == 600


async def test_a_closed_scheduler_takes_only_what_a_repair_restores_until_that_is_completed(new_scheduler):
    scheduler = await new_scheduler(is_open=False)
    assert not await scheduler.start(job("new"), "w")
    with pytest.raises(errors.Unavailable, match="rebuilt"):
        await scheduler.wake(job("new"))

    assert await scheduler.begin_repair("w", 60) == Repair.REBUILD
    assert await scheduler.begin_repair("other", 60) is None
    assert await scheduler.restore(job("running", thread="t"), "owner")
    assert await scheduler.restore(job("next-turn", thread="t"))
    assert await scheduler.restore(job("queued"))
    assert not await scheduler.restore(job("queued"))
    await scheduler.end_repair("other", completed=True)
    assert await claim(scheduler) == []
    await scheduler.end_repair("w", completed=True)

    assert await claim(scheduler) == ["queued"]
    assert await scheduler.confirm_lease("running", "owner")


async def test_a_full_repair_follows_a_rebuild_and_routine_ones_keep_their_interval(scheduler):
    assert await scheduler.begin_repair("w", 60) == Repair.FULL
    await scheduler.end_repair("w", completed=False)
    assert await scheduler.begin_repair("other", 60) == Repair.FULL
    await scheduler.end_repair("other", completed=True)

    assert await scheduler.begin_repair("w", 60) is None
    assert await scheduler.begin_repair("w", 0) == Repair.ROUTINE


async def test_a_turn_that_is_woken_just_before_its_release_keeps_its_place(scheduler):
    """As when its record is written just after a worker has looked for it."""
    assert await scheduler.start(job("first", thread="t"), "w")
    await wake(scheduler, job("first", thread="t"), job("second", thread="t"))

    await release(scheduler, "first", "w")

    assert await claim(scheduler) == ["first"]


async def test_a_lease_that_a_repair_gave_out_of_turn_starts_no_attempt(scheduler):
    assert await scheduler.start(job("running", thread="t"), "w")
    await scheduler.restore(job("stale", thread="t"), "w")

    assert not await scheduler.confirm_lease("stale", "w")
    assert await scheduler.confirm_lease("running", "w")
    assert await claim(scheduler) == []
    await release(scheduler, "running", "w")
    assert await claim(scheduler) == ["stale"]


async def test_a_release_that_is_sent_twice_does_not_end_the_next_lease(scheduler):
    first = await scheduler.start(job("resumed", thread="t"), "w")
    await wake(scheduler, job("resumed", thread="t"), job("next", thread="t"))
    await scheduler.release(first, "w")
    (second,) = (await scheduler.claim("w", 10)).claimed

    await scheduler.release(first, "w")

    assert (await scheduler.leases("w")).claimed == [second]
    assert await scheduler.turns("t", 10) == ["resumed", "next"]


async def test_a_transfer_gives_the_lease_that_the_other_worker_releases(scheduler):
    await scheduler.start(job("run"), "a")

    passed = await scheduler.transfer("run", "a", "b")

    assert await scheduler.transfer("run", "a", "c") is None
    await scheduler.release(passed, "b")
    assert (await scheduler.backlog()).running == 0


async def test_a_cancel_does_not_wait_for_its_thread_when_a_repair_has_leased_its_job(scheduler):
    await scheduler.start(job("running", thread="t"), "w")
    await scheduler.restore(job("paused", thread="t"), "w")

    assert await scheduler.start(job("paused", priority=URGENT), "w")
    assert await scheduler.confirm_lease("paused", "w")
