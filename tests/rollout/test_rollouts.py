"""Rollouts in process. The rules, the counting and the automatic steps are those of a fleet."""

import pytest

from hotplug import EventFilter, Registry, errors


def shop(answer, **more):
    model = {"type": "scripted", "replies": [answer]}
    return {"chat_providers": {"default": model}, "agents": {"shop": {}}} | more


@pytest.fixture
async def registry():
    async with Registry() as registry:
        await registry.apply(shop("old"))
        yield registry


async def run(registry, name="shop", **options):
    return await (await registry.runtime.invoke(name, "Hi", **options)).wait()


async def answers(registry, users=40):
    return {user: (await run(registry, user=f"u{user}")).output for user in range(users)}


async def run_until(registry, state, after_each=None):
    for _ in range(20_000):
        info = await run(registry)
        if after_each:
            await after_each(info)
        if (report := await registry.rollout()).state == state:
            return report
    raise AssertionError(report)


async def broken(input, ctx):
    raise ValueError("No.")


BROKEN = {"agents": {"shop": {"type": "python", "target": f"{__name__}:broken"}}}


async def test_a_person_stays_on_the_candidate_as_its_share_grows_and_then_it_is_live(registry):
    applied = await registry.apply(shop("new"), canary=40)
    first = await answers(registry)
    await registry.promote(70)
    second = await answers(registry)
    report = await registry.rollout()

    assert (applied.revision, applied.rollout.live_revision) == (2, 1)
    assert set(first.values()) == {"old", "new"}
    assert all(second[user] == "new" for user in first if first[user] == "new")
    assert report.candidate.runs == [*first.values(), *second.values()].count("new") == 80 - report.live.runs
    assert 0 < report.candidate.p50_seconds <= report.candidate.p95_seconds

    assert (await registry.promote()).revision == 2
    assert set((await answers(registry)).values()) == {"new"}
    assert ((await run(registry)).revision, (await registry.rollout()).state) == (2, "promoted")
    assert not (await registry.promote()).committed

    await registry.rollback()
    assert (await run(registry)).output == "old"


async def test_an_invoke_may_choose_its_side_and_then_does_not_count(registry):
    assert (await run(registry, side="candidate")).output == "old"
    await registry.apply(shop("new"), canary=50)

    for user in "abcdefgh":
        assert (await run(registry, user=user, side="candidate")).output == "new"
        assert (await run(registry, user=user, side="live")).output == "old"

    report = await registry.rollout()
    assert (report.live.runs, report.candidate.runs) == (0, 0)


@pytest.mark.parametrize("how", ["abort", "rollback"])
async def test_a_withdrawn_candidate_gets_no_runs_and_a_late_rollback_undoes_no_more(registry, how):
    await registry.apply(shop("new"), canary=100)
    await getattr(registry, how)()

    assert not (await registry.rollback()).committed
    info = await run(registry)
    assert (info.output, info.revision, (await registry.rollout()).state) == ("old", 1, "aborted")
    with pytest.raises(errors.Conflict, match="withdrawn"):
        await registry.promote()
    await registry.rollback(2)
    assert (await run(registry)).output == "new"


async def test_during_a_rollout_another_change_is_refused_and_a_lock_stops_only_promotion(registry):
    await registry.apply(shop("new"), canary=50)

    for change in (registry.apply(shop("other")), registry.remove("agent:shop"), registry.promote(10)):
        with pytest.raises(errors.Conflict):
            await change
    await registry.lock()
    with pytest.raises(errors.RegistrationLocked):
        await registry.promote(60)
    assert {(await run(registry)).revision for _ in range(40)} == {1, 2}
    assert (await registry.abort()).committed


@pytest.mark.parametrize(
    "sections",
    [
        {"plans": {"default": {"max_running": 1}}},
        {"schedules": {"tick": {"every": "1h", "agent": "shop", "input": "Hi"}}},
        {"run_stores": {"default": {"type": "memory"}}},
    ],
)
async def test_what_both_sides_share_cannot_differ(registry, sections):
    with pytest.raises(errors.ChangeRefused, match="cannot differ"):
        await registry.apply(sections, canary=5)
    with pytest.raises(errors.NotFound):
        await registry.rollout()


@pytest.mark.parametrize("options", [{"canary": 0}, {"canary": 101}, {"auto": True}, {"canary": float("nan")}])
async def test_a_share_that_makes_no_sense_is_refused(registry, options):
    with pytest.raises(errors.InvalidRequest):
        await registry.apply(shop("new"), **options)


async def test_an_agent_that_only_the_candidate_has_runs_there(registry):
    await registry.apply({"agents": {"fresh": {}}}, canary=1)

    assert {await registry.agent("fresh").invoke("Hi") for _ in range(5)} == {"old"}


async def test_a_broken_candidate_withdraws_itself_and_says_why(registry):
    await answers(registry, 20)
    with registry.subscribe(EventFilter(kinds=["registry.rollout_aborted", "run.failed"])) as events:
        await registry.apply(BROKEN, canary=100)
        report = await run_until(registry, "aborted")
        failures = 0
        async for event in events:
            if event.kind != "run.failed":
                break
            failures += 1

    assert failures - report.candidate.failed in (0, 1)  # One may have been in flight at the abort.
    assert report.candidate.failed >= 5
    assert report.earlier.runs == 20
    assert "against 0 of the live revision's 20" in event.payload["reason"] == report.reason
    assert (await run(registry)).output == "old"


async def test_a_tools_error_makes_a_run_bad_and_a_failed_run_can_be_retried_on_the_live_revision(registry):
    def price() -> int:
        return 9

    def no_price() -> int:
        raise ValueError("No.")

    await registry.register_tool(price)
    await registry.register("graph:quote", {"nodes": {"only": {"tool": "price", "input": {}}}, "output": "=only"})
    await registry.apply({"tools": {"price": registry._entry("tool:price", no_price)}}, canary=50)
    failed = []
    while (await registry.rollout()).state == "running":
        if (info := await run(registry, "quote")).error:
            failed.append(info.run_id)

    assert len(failed) - (await registry.rollout()).candidate.tool_errors in (0, 1)
    retried = await registry.runtime.run(failed[0]).retry(latest=True)
    assert await retried.result() == 9


async def test_the_live_revisions_evaluators_judge_both_sides(registry):
    await registry.register("evaluator:fine", lambda run: run.output == "old")
    lenient = registry._entry("evaluator:fine", lambda run: 1)
    await registry.apply(shop("new", evaluators={"fine": lenient}), canary=50)

    report = await run_until(registry, "aborted")

    assert "'fine'" in report.reason
    assert (report.live.scores["fine"].mean, report.candidate.scores["fine"].mean) == (1, 0)


async def test_feedback_counts_once_for_each_run(registry):
    async def give_feedback(info):
        await registry.runtime.score(info.run_id, "liked", 0.5)
        await registry.runtime.score(info.run_id, "liked", float(info.output == "old"))

    await registry.apply(shop("new"), canary=50)
    report = await run_until(registry, "aborted", give_feedback)

    assert "'liked'" in report.reason
    assert report.candidate.scores["liked"].count <= report.candidate.runs


async def test_auto_moves_through_each_step_once_it_has_its_runs_and_its_time(registry):
    await registry.apply(shop("new"), canary=10, auto={"runs": 3, "time": 0})
    await run_until(registry, "promoted")
    steps = [each.rollout for each in reversed(await registry.history()) if each.rollout_step]
    assert [each.percent for each in steps] == [10, 25, 50, 100, 100]

    await registry.apply(shop("newer"), canary=100, auto={"runs": 1, "time": "1h"})
    await answers(registry, 5)
    assert (await registry.rollout()).state == "running"
