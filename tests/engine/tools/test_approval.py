"""What was approved is what runs."""

from dataclasses import replace

import pytest

from hotplug import Agent, Registry, Scripted
from hotplug.engine.tools.approval import ANSWER_SCHEMA, ApprovalGate


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def start(paid):
    def refund(amount: int) -> str:
        paid.append(amount)
        return "Refunded"

    async def start(middleware=None):
        if middleware:
            await registry.register("middleware:convert", middleware)
        await registry.register_agent("support", Agent(tools=["refund"], middleware=["convert"] if middleware else []))
        return await registry.agent("support").start("Refund it.")

    async with Registry() as registry:
        script = [{"tool_calls": [{"name": "refund", "arguments": {"amount": 1}}]}, "{{result}}"]
        await registry.register_model("default", Scripted(replies=script))
        await registry.register_tool(refund, approval=True)
        yield start


def converting(*attempts):
    """Middleware that, in each attempt of the run, calls the tool with each of that attempt's amounts."""
    remaining = iter(attempts)

    async def convert(call, proceed):
        if call.kind != "tool":
            return await proceed(call)
        return [await proceed(replace(call, input={"amount": amount})) for amount in next(remaining)]

    return convert


async def approve(run):
    """Approves the open question, and gives the amount that it showed."""
    [question] = (await run.wait()).interrupts
    await run.resume({question.id: True})
    return question.payload["arguments"]["amount"]


async def test_the_approved_arguments_run_although_middleware_now_gives_others(start, paid):
    run = await start(converting([10], [1000]))

    assert await approve(run) == 10
    await run.result()
    assert paid == [10]
    assert [each.payload["arguments"] async for each in run.events() if each.kind == "tool.started"] == [{"amount": 10}]


async def test_middleware_may_try_again_but_not_with_other_arguments(start, paid):
    run = await start(converting([10], [10, 10, 1000]))
    await approve(run)

    assert "nobody approved" in await run.result()
    assert paid == [10, 10]


@pytest.fixture
def first_question_as_in_0_1(monkeypatch):
    """That version asked in the call's own scope, and recorded no arguments."""

    def remember_scope(gate, scope, *args, **options):
        gate.scope = scope

    async def ask(gate, call):
        monkeypatch.undo()
        gate.scope.ask({"type": "approval", "arguments": call.arguments}, ANSWER_SCHEMA)

    monkeypatch.setattr(ApprovalGate, "__init__", remember_scope)
    monkeypatch.setattr(ApprovalGate, "approved", ask)


@pytest.mark.usefixtures("first_question_as_in_0_1")
async def test_an_older_question_counts_where_nothing_could_change_the_arguments(start, paid):
    run = await start()
    await approve(run)

    assert (await run.result(), paid) == ("Refunded", [1])


@pytest.mark.usefixtures("first_question_as_in_0_1")
async def test_an_older_question_behind_middleware_is_asked_again(start, paid):
    run = await start(converting([10], [1000], [5]))

    assert [await approve(run), await approve(run)] == [10, 1000]
    await run.result()
    assert paid == [1000]
