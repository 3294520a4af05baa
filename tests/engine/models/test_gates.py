"""Runs in process, through outages and limits."""

import asyncio
from itertools import pairwise
from time import monotonic

import pytest

from hotplug import Agent, AgentRuntime, Completion, Extensions, Graph, Usage, errors
from hotplug.engine.models import backoff, waiter
from hotplug.scheduler import gatekeeper, pace
from tests.harness import eventually

PATIENT = {"outage_wait": "1m"}


class Model:
    counts_tokens = False

    def __init__(self, **options):
        self.calls, self.is_down, self.retry_after, self.tokens = [], False, None, 0
        self.may_answer = asyncio.Event()
        self.may_answer.set()
        vars(self).update(options)

    async def stream(self, request):
        text = request.messages[-1].text
        self.calls.append((monotonic(), text))
        await self.may_answer.wait()
        if self.is_down or text == "poison":
            error = errors.ProviderUnavailable("Down.")
            error.retry_after = self.retry_after
            raise error
        yield text
        yield Completion(usage=Usage(output_tokens=self.tokens))


@pytest.fixture
def extensions():
    return Extensions()


@pytest.fixture
async def runtime(extensions, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(waiter, "MIN_BACKOFF", 0.1)
    monkeypatch.setattr(pace, "PROBE_INTERVAL", 0.05)
    monkeypatch.setattr(pace, "OPENING_RATE", 200)
    monkeypatch.setattr(gatekeeper, "WAIT_FOR_PLACE", 0.01)
    extensions.agents.register("main", Agent(limits=PATIENT))
    async with AgentRuntime(extensions) as runtime:
        yield runtime


def model(extensions, name="default", **options):
    extensions.chat_providers.register(name, provider := Model(**options))
    return provider


async def batch(runtime, count, agent="main", **options):
    return [await runtime.invoke(agent, str(number), **options) for number in range(count)]


async def all_wait(runtime, runs, reason):
    async def waiting():
        records = [await runtime.get_run(run.run_id) for run in runs]
        return all(record.waiting and record.waiting.reason == reason for record in records)

    await eventually(waiting)


async def all_answer(runs):
    assert [await run.result() for run in runs] == [str(number) for number in range(len(runs))]


@pytest.mark.parametrize("count", [1, 30])
async def test_runs_wait_out_an_outage_and_keep_their_threads(runtime, extensions, count):
    provider = model(extensions, is_down=True)
    runs = await batch(runtime, count)
    first = await runtime.invoke("main", "first", thread_id="t")
    second = await runtime.invoke("main", "second", thread_id="t")
    await all_wait(runtime, [runs[-1], first], "provider")
    assert "second" not in [text for _, text in provider.calls]

    provider.is_down = False

    await all_answer(runs)
    await second.result()
    messages = (await runtime.thread_messages("t")).messages
    assert [message.text for message in messages] == ["first", "first", "second", "second"]
    assert "run.waiting" in [event.kind async for event in first.events()]


@pytest.mark.parametrize("count", [1, 10])
async def test_a_run_fails_once_outage_wait_is_over(runtime, extensions, count):
    model(extensions, is_down=True)
    began = monotonic()

    for run in await batch(runtime, count, config={"outage_wait": 0.3}):
        with pytest.raises(errors.ProviderUnavailable):
            await run.result()

    assert monotonic() - began >= 0.3


async def test_one_request_that_always_fails_holds_nobody_back_and_can_be_cancelled(runtime, extensions):
    provider = model(extensions)
    poison = await runtime.invoke("main", "poison")
    await eventually(lambda: len(provider.calls) > pace.FAILURES_TO_SHUT)

    healthy = await runtime.invoke("main", "fine")

    assert "run.waiting" not in [event.kind async for event in healthy.events()]
    await runtime.cancel(poison.run_id)
    assert (await poison.wait()).status == "cancelled"


async def test_runs_go_on_when_only_the_fallback_comes_back(runtime, extensions):
    model(extensions, is_down=True)
    spare = model(extensions, "spare", is_down=True)
    extensions.agents.register("both", Agent(fallbacks=["spare"], limits=PATIENT))
    runs = await batch(runtime, 30, "both")
    await all_wait(runtime, runs[-1:], "provider")

    spare.is_down = False

    await all_answer(runs)


async def test_retry_after_holds_other_runs_back_too(runtime, extensions):
    provider = model(extensions, is_down=True, retry_after=30)
    await all_wait(runtime, await batch(runtime, 1), "provider")

    await all_wait(runtime, await batch(runtime, 3), "provider")

    assert len(provider.calls) == 1


async def test_on_error_and_ctx_model_wait_only_if_they_are_told_to(runtime, extensions):
    async def code(input, ctx):
        return await ctx.model(input)

    runtime.worker.gates.default_outage_wait = 60
    model(extensions, is_down=True, retries=0)
    extensions.agents.register("plain", Agent())
    extensions.agents.register("code", code)
    node = {"agent": "plain", "input": "Hi", "on_error": "sorry"}
    extensions.graphs.register("careful", Graph(nodes={"ask": node}, output="=ask"))

    assert await (await runtime.invoke("careful", {})).result() == "sorry"
    assert (await (await runtime.invoke("code", "Hi")).wait()).status == "failed"
    assert (await (await runtime.invoke("plain", "Hi", config={"fail_fast": True})).wait()).status == "failed"
    told = [await runtime.invoke(name, "Hi", config=PATIENT) for name in ("careful", "code")]
    await all_wait(runtime, [*told, await runtime.invoke("plain", "Hi")], "provider")


async def test_a_batch_keeps_to_the_rate_and_a_chat_passes_it(runtime, extensions):
    provider = model(extensions, rate_limit={"requests": 1200})
    runs = await batch(runtime, 35, priority=4)
    await all_wait(runtime, runs[-1:], "limit")

    await (await runtime.invoke("main", "chat")).result()
    await all_answer(runs)

    times, texts = zip(*provider.calls, strict=True)
    assert texts[-1] != "chat"
    assert len(times) <= 20 * (times[-1] - times[0] + 1 / 2)


async def test_tokens_are_settled_by_what_a_call_really_used(runtime, extensions):
    provider = model(extensions, rate_limit={"tokens": 600_000}, tokens=600_000)
    await all_answer(await batch(runtime, 1))

    await all_wait(runtime, await batch(runtime, 1), "limit")

    assert len(provider.calls) == 1


async def test_waiting_for_a_rate_does_not_count_toward_run_timeout(runtime, extensions):
    provider = model(extensions, rate_limit={"requests": 60})

    await all_answer(await batch(runtime, 2, config={"run_timeout": 0.5}))

    assert all(later[0] - earlier[0] > 0.5 for earlier, later in pairwise(provider.calls))


async def test_a_long_wait_for_max_concurrency_parks_the_run(runtime, extensions):
    provider = model(extensions, max_concurrency=2)
    provider.may_answer.clear()
    runs = await batch(runtime, 10)

    await all_wait(runtime, runs[2:], "limit")
    assert len(provider.calls) == 2
    provider.may_answer.set()

    await all_answer(runs)


@pytest.mark.parametrize("limit", [{"max_concurrency": 2}, {"rate_limit": {"requests": 6000}}])
async def test_the_items_of_one_run_do_not_park_each_other(runtime, extensions, limit):
    provider = model(extensions, **limit)
    node = {"agent": "main", "each": "=input", "input": "=item", "limit": 60}
    extensions.graphs.register("map", Graph(nodes={"all": node}, output="=all"))
    items = [str(number) for number in range(60)]

    run = await runtime.invoke("map", items)

    assert await run.result() == items
    assert len(provider.calls) == 60
    assert "run.waiting" not in [event.kind async for event in run.events()]


async def test_middleware_that_calls_twice_pays_for_no_call_again(runtime, extensions):
    async def twice(call, proceed):
        if call.kind == "model":
            await proceed(call)
        return await proceed(call)

    provider = model(extensions, rate_limit={"requests": 6000})
    extensions.middleware.register("twice", twice)
    extensions.agents.register("careful", Agent(middleware=["twice"]))

    await all_answer(await batch(runtime, 50, "careful"))

    assert len(provider.calls) == 100


@pytest.mark.parametrize("answers_meanwhile", [False, True])
async def test_a_question_stays_open_while_another_branch_waits_for_a_provider(runtime, extensions, answers_meanwhile):
    async def flow(input, ctx):
        async def other():
            return await ctx.agent("main", await ctx.ask("What?"))

        return await asyncio.gather(ctx.ask("Sure?", timeout="1h"), other())

    provider = model(extensions, is_down=True)
    extensions.agents.register("flow", flow)
    run = await runtime.invoke("flow", None)
    asked = {each.payload: each for each in (await run.wait()).interrupts}
    await run.resume({asked["What?"].id: "Hi"})
    await all_wait(runtime, [run], "provider")

    if answers_meanwhile:
        await run.resume({asked["Sure?"].id: "Yes"})
    provider.is_down = False

    if answers_meanwhile:
        assert await run.result() == ["Yes", "Hi"]
    else:
        assert list((await run.wait()).interrupts) == [asked["Sure?"]]
