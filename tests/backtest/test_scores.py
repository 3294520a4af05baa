import pytest

from hotplug import errors
from hotplug.testkit import TestRegistry


async def echo(input, ctx):
    return input


async def test_a_score_is_kept_in_the_record_and_replaced_by_name():
    async with TestRegistry().with_agent(echo).build() as registry:
        runtime = registry.runtime
        await registry.agent("echo").invoke("Hi", run_id="r1")
        await runtime.score("r1", "helpful", 0)
        await runtime.score("r1", "polite", 0.5)
        await runtime.score("r1", "helpful", 1)

        record = await runtime.get_run("r1")
        assert (record.scores, record.output) == ({"helpful": 1, "polite": 0.5}, "Hi")
        for value in (-0.1, 1.1, "1", float("nan")):
            with pytest.raises(errors.InvalidRequest):
                await runtime.score("r1", "helpful", value)
        with pytest.raises(errors.NotFound):
            await runtime.score("r2", "helpful", 1)


async def test_an_end_users_scores_leave_room_for_the_operators():
    async with TestRegistry().with_agent(echo).build() as registry:
        await registry.agent("echo").invoke("Hi", run_id="r1")
        for number in range(64):
            await registry.runtime.score("r1", f"user:{number}", 1)

        with pytest.raises(errors.LimitExceeded):
            await registry.runtime.score("r1", "user:another", 1)
        assert (await registry.runtime.score("r1", "user:0", 0)).scores["user:0"] == 0
        assert (await registry.runtime.score("r1", "polite", 1)).scores["polite"] == 1


async def test_read_only_implies_idempotent():
    async with TestRegistry().with_tool(lambda: 1, "one", read_only=True).build() as registry:
        (tool,) = (await registry.component("tool:one")).tools

    assert (tool["read_only"], tool["idempotent"]) == (True, True)


async def test_a_judge_needs_its_model():
    judge = {"type": "judge", "model": "small", "question": "Is it polite?"}
    with pytest.raises(errors.HotplugError, match="chat_provider:small"):
        await TestRegistry().with_component("evaluator:polite", judge).build()
