"""What an agent gets whichever framework it is written in."""

import subprocess
import sys
from importlib import metadata

import pytest

from hotplug import errors
from hotplug.plugins.python import ObjectTarget
from tests.plugins.frameworks.apps import APPS, hosting, hosting_object
from tests.plugins.frameworks.apps.common import effects, failing, hanging


@pytest.fixture(params=APPS)
def app(request):
    return request.param


async def test_calls_have_their_events_usage_and_cost(registry, app):
    await registry.apply(hosting(app))
    run = await registry.agent("main").start("look charge")
    events = [event async for event in run.events()]

    def payloads(kind):
        return [event.payload for event in events if event.kind == kind]

    assert await run.result() == "Turn 1: look done, charge done"
    assert "".join(each["text"] for each in payloads("model.delta")) == "Turn 1: look done, charge done"
    assert sorted(each["output"] for each in payloads("tool.completed")) == ["charge done", "look done"]
    asking, answering = payloads("model.completed")
    assert {call["id"] for call in asking["tool_calls"]} == {each["call_id"] for each in payloads("tool.started")}
    record = await run.wait()
    assert record.usage.input_tokens == asking["usage"]["input_tokens"] + answering["usage"]["input_tokens"] > 0
    assert record.cost_usd > 0


@pytest.mark.parametrize("answer", [True, False])
async def test_the_frameworks_own_pause_is_an_interrupt_and_repeats_nothing(registry, app, answer):
    await registry.apply(hosting(app))
    run = await registry.agent("main").start("charge book", thread_id="t")
    (question,) = (await run.wait()).interrupts
    assert (question.payload["tool"], effects["book"]) == ("book", 0)
    await run.resume({question.id: answer})

    assert ("book done" if answer else "denied") in await run.result()
    assert (effects["charge"], effects["book"], effects["model"]) == (1, answer, 2)
    assert await registry.agent("main").invoke("look", thread_id="t") == "Turn 2: look done"


async def test_one_yes_lets_one_of_three_calls_run(registry, app):
    await registry.apply(hosting(app))
    run = await registry.agent("main").start("book book charge book")
    answers = [False, True, False]
    while questions := (await run.wait()).interrupts:
        await run.resume({questions[0].id: answers.pop()})

    assert (await run.result()).count("book done") == 1
    assert (answers, effects["book"], effects["charge"]) == ([], 1, 1)


@pytest.mark.parametrize("answer", [True, False])
async def test_the_entry_can_put_a_tool_behind_an_approval(registry, app, answer):
    await registry.apply(hosting(app, tools={"charge": {"approval": True}}))
    run = await registry.agent("main").start("look charge")
    (question,) = (await run.wait()).interrupts
    await run.resume({question.id: answer})

    assert ("charge done" if answer else "Error (denied)") in await run.result()
    assert (effects["look"], effects["charge"]) == (1, answer)


async def test_the_conversation_follows_rewind_fork_and_delete(registry, app):
    await registry.apply(hosting(app))

    async def turn(thread, **options):
        return (await registry.agent("main").invoke("look", thread_id=thread, **options)).partition(":")[0]

    assert [await turn("t", run_id=f"r{n}") for n in (1, 2, 3)] == ["Turn 1", "Turn 2", "Turn 3"]
    await registry.runtime.fork_thread("t", "r3", "copy")
    await registry.runtime.rewind_thread("t", "r2")
    assert (await turn("t"), await turn("copy")) == ("Turn 2", "Turn 3")
    await registry.runtime.delete_thread("t")
    assert await turn("t") == "Turn 1"
    await turn("t", tenant="acme")
    await registry.runtime.forget("acme")
    assert await turn("t", tenant="acme") == "Turn 1"


async def test_a_function_builds_the_dependencies_from_the_context(registry, app):
    await registry.apply(hosting(app, deps=ObjectTarget(lambda ctx: ctx.user)))
    assert await registry.agent("main").invoke("whose", tenant="acme", user="u1") == "Turn 1: u1"


@pytest.mark.parametrize("broken", ["book", "model"])
async def test_a_retry_goes_on_from_what_failed(registry, app, broken):
    await registry.apply(hosting(app))
    run = await registry.agent("main").start("charge book")
    (question,) = (await run.wait()).interrupts
    failing.add(broken)
    await run.resume({question.id: True})
    assert "BankError" in (await run.wait()).error.message

    failing.clear()
    assert await (await run.retry()).result() == "Turn 1: charge done, book done"
    assert (effects["charge"], effects["book"], effects["model"]) == (1, 1, 3 if broken == "model" else 2)


async def test_cancel_stops_a_tool(registry, app):
    await registry.apply(hosting(app))
    run = await registry.agent("main").start("hang")
    await hanging.wait()
    await run.cancel()
    assert (await run.wait()).status == "cancelled"


@pytest.mark.parametrize("limits", [{"max_model_calls": 1}, {"max_tokens": 10}])
async def test_limits_hold_across_a_pause(registry, app, limits):
    await registry.apply(hosting(app, limits=limits))
    run = await registry.agent("main").start("book")
    await run.resume({(await run.wait()).interrupts[0].id: True})
    assert ((await run.wait()).error.code, effects["model"]) == ("limit_exceeded", 1)


async def test_a_budget_refuses_a_call_before_it_is_made(registry, app):
    await registry.apply(hosting(app) | {"plans": {"default": {"budget": {"tokens": 1, "per": "day"}}}})
    with pytest.raises(errors.BudgetExceeded):
        await registry.agent("main").invoke("look", tenant="acme")
    assert not effects


async def test_a_budget_is_charged_what_the_calls_used(registry, app):
    await registry.apply(hosting(app) | {"plans": {"default": {"budget": {"usd": 0.001, "per": "day"}}}})
    records = [await (await registry.agent("main").start("look", tenant="acme")).wait() for _ in range(5)]
    assert (records[0].status, records[-1].error.code) == ("completed", "budget_exceeded")
    assert 0.0005 < sum(record.cost_usd for record in records) < 0.0012


async def test_a_backtest_plays_tools_back_and_refuses_a_node_that_it_cannot_see_into(registry, app):
    await registry.apply(hosting(app))
    for _ in range(2):
        await registry.agent("main").invoke("charge", thread_id="t")
    effects.clear()

    report = await registry.backtest(hosting(app, description="Changed."))
    if node := {"langgraph": "think", "langchain": "model"}.get(app):
        assert (report.unrecorded, effects) == (2, {})
        report = await registry.backtest(hosting(app, nodes={node: {"read_only": True}}))
    assert (report.same, effects) == (2, {"model": 4})


async def test_apply_refuses_what_cannot_run(registry, app, monkeypatch):
    with pytest.raises(errors.HotplugError, match=r"gives a builtins\.dict.*change the type"):
        await registry.apply(hosting_object(APPS[app][0], {}))
    with pytest.raises(errors.HotplugError, match=r"no such tool.*charge"):
        await registry.apply(hosting(app, tools={"chrage": {"approval": True}}))
    monkeypatch.setattr(metadata, "version", lambda name: "0.0.1")
    with pytest.raises(errors.HotplugError, match=r"0\.0\.1 is not supported.*code\.requirements"):
        await registry.apply(hosting(app))


def test_no_framework_is_imported_until_an_entry_is_built():
    code = "import sys, hotplug.local.registry, hotplug.plugins.frameworks.entries; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic_ai", "agents", "langgraph", "langchain_core"} & set(modules)
