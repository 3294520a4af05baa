"""What every scheduler's gates must do. Each test runs in memory and on Redis."""

import time

import pytest

from hotplug.scheduler.interface import URGENT
from hotplug.scheduler.pace import FAILURES_TO_SHUT, PROBE_INTERVAL
from hotplug.types.gates import CallReport, Gate, GateStatus, GateWait
from tests.harness import eventually
from tests.scheduler.test_contract import claim, job, release, wake

TWO = Gate("tenant", places=2)
FREE = Gate("model")
SLOW = Gate("model", cost=1000)
SINGLE = Gate("model", places=1)


async def enter(scheduler, run_id, gate, worker="w", **fields):
    assert await scheduler.start(job(run_id, **fields), worker)
    return await scheduler.enter(run_id, worker, f"{run_id}.call", gate)


async def leave(scheduler, run_id, outcome="answered", **fields):
    return await scheduler.leave(run_id, f"{run_id}.call", "model", CallReport(outcome, **fields))


def waiting(run_id, gate, kind="limit", **fields):
    return job(run_id, waits=(GateWait(gate, kind),), **fields)


async def status(scheduler):
    return (await scheduler.backlog()).gates["model"]


async def shut(scheduler):
    for number in range(FAILURES_TO_SHUT):
        await leave(scheduler, f"failed{number}", "failed")


async def test_a_gate_lets_in_as_many_jobs_as_it_has_places_and_holds_no_other_back(scheduler):
    await wake(scheduler, *(job(run_id, gate=TWO) for run_id in "abcd"), job("other"))

    assert await claim(scheduler) == ["a", "b", "other"]
    assert not await scheduler.start(job("e", gate=TWO), "w")
    assert (await scheduler.backlog()).blocked == 2
    await release(scheduler, "a", "w")
    assert await claim(scheduler) == ["c"]


async def test_a_line_goes_by_priority_and_then_each_flow_in_its_turn(scheduler):
    gate = Gate("tenant", places=1)
    await wake(scheduler, *(job(f"batch{number}", "batch", gate=gate) for number in range(4)))
    await wake(scheduler, job("chat1", "chat", gate=gate), job("chat2", "chat", gate=gate))
    await scheduler.wake(job("first", priority=1, gate=gate))

    order = []
    while claimed := await claim(scheduler):
        order += claimed
        await release(scheduler, *claimed, "w")

    assert order == ["batch0", "first", "batch1", "chat1", "batch2", "chat2", "batch3"]


@pytest.mark.parametrize("way", ["sleep", "provider", "postpone", "crash"])
async def test_only_a_job_that_is_ready_or_leased_holds_a_place(scheduler, way):
    gate = Gate("tenant", places=1)
    await scheduler.start(job("a", gate=gate), "w")
    await scheduler.wake(job("b", gate=gate))

    if way == "sleep":
        await release(scheduler, "a", "w", job("a", gate=gate, due=time.time() + 1000))
    elif way == "provider":
        await release(scheduler, "a", "w", waiting("a", FREE, "backoff", deadline=time.time() + 1000))
    elif way == "postpone":
        await scheduler.postpone("a", "w", 1000)
    else:
        await scheduler.retire("w")

    assert await claim(scheduler) == ["b"]


async def test_a_restored_job_has_its_place_and_an_urgent_one_needs_none(scheduler):
    for run_id in "ab":
        await scheduler.restore(job(run_id, gate=TWO), "owner")
    await wake(scheduler, job("c", gate=TWO), job("d", gate=TWO))

    await scheduler.wake(job("c", priority=URGENT, gate=TWO))

    assert await claim(scheduler) == ["c"]
    await release(scheduler, "a", "owner")
    assert await claim(scheduler) == ["d"]


async def test_the_next_call_waits_in_place_and_the_one_after_it_is_refused(scheduler):
    passages = [await enter(scheduler, run_id, Gate("model", cost=1.9)) for run_id in "abc"]

    assert [each.granted for each in passages] == [True, True, False]
    assert passages[0].wait == 0 < passages[1].wait < passages[2].wait
    assert (await scheduler.enter("c", "w", "c.call", SLOW, insist=True)).granted


async def test_a_job_in_line_keeps_its_thread_and_goes_on_when_an_estimate_is_refunded(scheduler):
    await enter(scheduler, "a", SLOW)
    assert not (await enter(scheduler, "b", SLOW, thread="t")).granted
    await scheduler.wake(job("next-turn", thread="t"))
    await release(scheduler, "b", "w", waiting("b", SLOW, thread="t"))

    claims = await scheduler.claim("w", 10)
    assert (claims.claimed, claims.watched_gates) == ([], ["model"])
    assert claims.next_due - claims.now == pytest.approx(1000, abs=30)
    assert await status(scheduler) == GateStatus(waiting=1)

    assert await leave(scheduler, "a", extra_cost=-1000) is True
    assert await claim(scheduler) == ["b"]
    assert (await scheduler.enter("b", "w", "b.call", SLOW)).granted


async def test_a_line_moves_at_the_pace_of_what_calls_cost_and_not_of_old_estimates(scheduler):
    await wake(scheduler, *(waiting(run_id, SLOW) for run_id in "abc"))
    assert await claim(scheduler) == ["a"]

    await scheduler.enter("a", "w", "a.call", FREE)
    assert await claim(scheduler) == ["b"]
    await scheduler.enter("b", "w", "b.call", SLOW)
    assert await claim(scheduler) == []
    await leave(scheduler, "b", extra_cost=-1000)

    assert await claim(scheduler) == ["c"]


async def test_a_call_passes_a_line_only_if_it_would_be_first_in_it(scheduler):
    await wake(scheduler, *(waiting(f"batch{number}", FREE, flow="batch") for number in range(3)))

    assert not (await enter(scheduler, "more", FREE, flow="batch")).granted
    assert not (await enter(scheduler, "low", FREE, flow="low", priority=4)).granted
    assert (await enter(scheduler, "high", FREE, flow="batch", priority=2)).granted
    assert (await enter(scheduler, "chat1", FREE, flow="chat")).granted
    assert not (await enter(scheduler, "chat2", FREE, flow="chat")).granted


async def test_calls_have_places_on_each_worker_and_a_free_one_is_kept_for_the_first_in_line(scheduler):
    assert (await enter(scheduler, "a", SINGLE)).granted
    assert (await enter(scheduler, "elsewhere", SINGLE, "other")).granted
    await wake(scheduler, waiting("b", SINGLE), waiting("c", SINGLE))
    assert await claim(scheduler) == []

    await leave(scheduler, "a")

    assert (await claim(scheduler), await claim(scheduler)) == (["b"], [])
    assert not (await enter(scheduler, "high", SINGLE, priority=1)).granted
    await release(scheduler, "b", "w")
    assert await claim(scheduler) == ["c"]
    assert (await scheduler.enter("c", "w", "c.call", SINGLE)).granted


async def test_it_takes_several_runs_that_fail_in_a_row_to_shut_a_gate(scheduler):
    for number in range(20):
        await leave(scheduler, "always", "failed")
        assert (await status(scheduler)).state == "failing"
        if number > 10:
            await leave(scheduler, f"unlucky{number}", "failed")
            await leave(scheduler, "lucky")
    assert (await scheduler.claim("w", 1)).watched_gates == []

    await shut(scheduler)

    assert (await status(scheduler)).state == "shut"
    assert (await scheduler.claim("w", 1)).watched_gates == ["model"]


async def test_a_shut_gate_lets_one_job_probe_and_an_answer_opens_it_gradually(scheduler):
    began = time.time()
    await shut(scheduler)
    await wake(scheduler, *(waiting(f"run{number:02}", FREE, "outage") for number in range(99)))

    assert await eventually(lambda: claim(scheduler)) == ["run00"]
    assert time.time() - began > 0.9 * PROBE_INTERVAL
    assert not (await enter(scheduler, "new", FREE, priority=1)).granted
    await leave(scheduler, "run00")

    assert (await status(scheduler)).state == "opening"
    assert 0 < len(await eventually(lambda: claim(scheduler))) < 50


async def test_retry_after_pauses_the_gate_for_everyone(scheduler):
    await leave(scheduler, "a", "failed", retry_after=100)

    assert await enter(scheduler, "b", FREE, "other") == (False, pytest.approx(100, abs=30), "paused")


async def test_those_who_wait_for_a_limit_are_woken_when_the_gate_shuts(scheduler):
    await enter(scheduler, "a", SLOW)
    await wake(scheduler, waiting("surprised", SLOW), waiting("knows", SLOW, "outage"))

    await shut(scheduler)

    assert await claim(scheduler) == ["surprised"]


async def test_a_job_in_several_lines_leaves_all_when_one_gate_invites_it(scheduler):
    await enter(scheduler, "a", SLOW)
    await scheduler.wake(job("b", waits=(GateWait(SLOW, "limit"), GateWait(Gate("spare"), "limit"))))

    assert await claim(scheduler) == ["b"]
    assert (await status(scheduler)).waiting == 0


async def test_a_deadline_a_wake_up_and_a_cancel_each_end_the_wait(scheduler):
    await enter(scheduler, "a", SLOW)
    await wake(scheduler, waiting("late", SLOW, deadline=1), *(waiting(each, SLOW) for each in ("woken", "cancelled")))
    await scheduler.start(job("early"), "w")

    await wake(scheduler, job("woken"), job("cancelled", priority=URGENT), job("early"))
    await release(scheduler, "early", "w", waiting("early", SLOW))

    assert set(await claim(scheduler)) == {"late", "woken", "cancelled", "early"}


async def test_a_repair_puts_a_job_back_in_line_and_shuts_the_gate_again(new_scheduler):
    scheduler = await new_scheduler(is_open=False)
    await scheduler.restore(waiting("last-probe", FREE, "backoff"))
    parked = waiting("a", FREE, "outage", thread="t")

    assert (await scheduler.restore(parked), await scheduler.restore(parked)) == (True, False)

    assert await status(scheduler) == GateStatus(state="shut", waiting=2)
    assert await scheduler.turns("t", 10) == ["a"]
