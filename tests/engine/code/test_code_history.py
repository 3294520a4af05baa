"""`ctx.history()`, and the bounds in bytes on what a runtime holds."""

import asyncio

import pytest

from hotplug import AgentRuntime, Extensions, RuntimePolicy, errors
from hotplug.engine.agent.withholding import MESSAGE_NOTE
from hotplug.engine.records import queries
from hotplug.scheduler import claiming


def runtime_with(policy=None, **agents):
    extensions = Extensions()
    for name, agent in agents.items():
        extensions.agents.register(name, agent)
    return AgentRuntime(extensions, policy=policy or RuntimePolicy())


async def recall(input, ctx):
    seen = [message.text[:60] for message in await ctx.history()]
    if input == "refuse":
        raise errors.Refused("No.")
    if input == "wait":
        await ctx.ask("Go on?")
    return seen[::2] if input == "wait" else seen if input == "show" else "ok"


async def turn(runtime, input):
    run = await runtime.invoke("recall", input, thread_id="t")
    await run.wait()
    return run


async def answer(run):
    [question] = (await run.info()).interrupts
    await run.resume({question.id: True})
    return await run.result()


async def test_a_history_may_be_larger_than_any_one_value():
    async with runtime_with(RuntimePolicy(max_value_bytes=10_000), recall=recall) as runtime:
        for _ in range(10):
            assert await (await turn(runtime, "x" * 5000)).result() == "ok"


async def test_a_replay_sees_the_history_as_it_was_though_turns_were_added_and_went_on():
    async with runtime_with(recall=recall) as runtime:
        await turn(runtime, "first")
        earlier = await turn(runtime, "wait")
        later = await turn(runtime, "wait")
        await turn(runtime, "last")

        assert await answer(earlier) == ["first"]
        assert await answer(later) == ["first", "wait"]


async def test_refused_input_is_left_out_of_later_turns():
    async with runtime_with(recall=recall) as runtime:
        await turn(runtime, "first")
        with pytest.raises(errors.Refused):
            await (await turn(runtime, "refuse")).result()

        assert await (await turn(runtime, "show")).result() == ["first", "ok", MESSAGE_NOTE]
        assert (await runtime.thread_messages("t")).messages[2].text == "refuse"


async def test_a_page_of_messages_ends_at_its_size_and_the_next_goes_on(monkeypatch):
    monkeypatch.setattr(queries, "MESSAGE_PAGE_BYTES", 5000)
    async with runtime_with(recall=recall) as runtime:
        for number in range(8):
            await turn(runtime, str(number) * 2000)
        pages, after = [], 0
        while after is not None:
            page = await runtime.thread_messages("t", after=after)
            pages.append("".join(message.text[0] for message in page.messages[::2]))
            after = page.next

    assert pages == ["012", "345", "67"]


async def test_only_as_many_large_runs_work_at_once_as_fit(monkeypatch):
    monkeypatch.setattr(claiming, "MAX_INPUT_BYTES", 350_000)
    at_work, counts, three_at_work = set(), [], asyncio.Event()

    async def hold(input, ctx):
        at_work.add(input)
        counts.append(len(at_work))
        if len(at_work) == 3:
            three_at_work.set()
        await ctx.step("wait", three_at_work.wait)
        at_work.remove(input)

    async with runtime_with(hold=hold) as runtime:
        runs = await asyncio.gather(*(runtime.invoke("hold", f"{number}" + "x" * 100_000) for number in range(20)))
        await asyncio.gather(*(run.result() for run in runs))
        assert await (await runtime.invoke("hold", "x" * 500_000)).result() is None

    assert max(counts) == 3
    assert len(counts) == 21
