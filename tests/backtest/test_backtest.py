"""Backtests in process: what is played back, what really runs, and what is left untouched."""

import asyncio
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from hotplug import Agent, Context, Manifest, Registry, errors
from hotplug.backtest.files import case_line, junit_xml
from hotplug.plugins.python import ObjectTarget
from hotplug.testkit import Clock, TestRegistry
from hotplug.types.messages import Completion, Usage


def scripted(*replies, **options):
    return {"type": "scripted", "replies": list(replies), **options}


def calling(name, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


def with_model(*replies, **options):
    return {"chat_providers": {"default": scripted(*replies, **options)}}


def code(function, **options):
    return {"type": "python", "target": ObjectTarget(function), **options}


def counts(report):
    verdicts = ("same", "changed", "failed", "unrecorded")
    return {verdict: count for verdict in verdicts if (count := getattr(report, verdict))}


@pytest.fixture
async def shop():
    """A registry whose agent has refunded 10 euros once. `effects` has all that its tools have done since."""
    effects = []

    def refund(amount: int, note: str = ""):
        effects.append(f"refund {amount}")
        return f"Refunded {amount}"

    def lookup(order: int):
        effects.append(f"lookup {order}")
        return f"Order {order}"

    async with Registry() as registry:
        await registry.register_tool(refund)
        await registry.register_tool(lookup, read_only=True)
        await registry.apply(with_model(calling("refund", amount=10, note="a"), "{{result}}."))
        await registry.register_agent("shop", Agent(tools=("refund", "lookup")))
        await registry.agent("shop").invoke("Refund me", run_id="r1", thread_id="t")
        effects.clear()
        registry.effects = effects
        yield registry


@pytest.mark.parametrize(
    ("replies", "verdict", "output", "effects"),
    [
        ([calling("refund", note="a", amount=10), "{{result}}."], "same", "Refunded 10.", []),
        ([calling("refund", amount=10, note="a"), "{{result}}!"], "changed", "Refunded 10!", []),
        ([calling("lookup", order=7), "{{result}}"], "changed", "Order 7", ["lookup 7"]),
        ([calling("refund", amount=99, note="a"), "{{result}}"], "unrecorded", None, []),
        ([calling("refund", amount=10, note="a")], "failed", None, []),
    ],
)
async def test_a_call_gets_its_recorded_result_or_runs_if_read_only(shop, replies, verdict, output, effects):
    report = await shop.backtest(with_model(*replies))

    assert (counts(report), report.results[0].new.output, shop.effects) == ({verdict: 1}, output, effects)
    assert report.passed == (verdict != "failed")


async def test_the_report_names_the_calls_that_differ(shop):
    (result,) = (await shop.backtest(with_model(calling("refund", amount=99)))).results

    assert [call.arguments["amount"] for call in (*result.calls_dropped, *result.calls_added)] == [10, 99]


async def test_it_leaves_no_trace(shop):
    heard, read = [], []

    async def busy(input, ctx):
        await ctx.session.set("note", input)
        await ctx.artifacts.put("note.txt", input)
        read.append((await ctx.session.get("note"), await ctx.artifacts.names()))
        return await ctx.submit("shop", "Refund me")

    async def state():
        runtime = shop.runtime
        reads = (runtime.runs(), runtime.thread_messages("t"), runtime.usage("tenant"), shop.history())
        return [await each for each in reads], await stores.artifact.names("thread:t")

    stores = shop.runtime.worker.implicit_stores
    await shop.register_listener(heard.append)
    before = await state()
    trial = {"agents": {"shop": code(busy)}, "listeners": {"new": code(heard.append)}}
    report = await shop.backtest(trial)

    assert (counts(report), read) == ({"changed": 1}, [("Refund me", ["note.txt"])])
    assert (await state(), shop.effects) == (before, [])
    assert await stores.session_data.get("thread:t", "note") is None
    assert [event.kind for event in heard if not event.kind.startswith("registry.")] == []


async def test_a_turn_sees_the_history_as_it_then_was():
    class Echo:
        async def stream(self, request):
            yield " ".join(message.text for message in request.messages if message.role == "user")

    async with TestRegistry().with_model("default", Echo()).with_agent(Agent(), "chat").build() as registry:
        for word in ("one", "two", "three"):
            await registry.agent("chat").invoke(word, thread_id="t", tenant="acme", user="ada")
        report = await registry.backtest()

    assert [result.new.output for result in report.results] == ["one two three", "one two", "one"]


async def test_a_turn_gets_a_summary_only_if_it_had_that_one():
    class Counting:
        context_window = 1000

        async def stream(self, request):
            yield "In short" if request.purpose else f"I see {len(request.messages)} messages"

    async with TestRegistry().with_model("default", Counting()).with_agent(Agent(), "chat").build() as registry:
        outputs = [await registry.agent("chat").invoke("word " * 80, thread_id="t") for _ in range(10)]
        assert outputs[-1] != "I see 19 messages"

        assert counts(await registry.backtest()) == {"same": 10}


async def test_memory_is_read_and_left_as_it_is():
    async def remember(input, ctx):
        before = await ctx.memory.all()
        await ctx.memory.set(input, True)
        return before

    async def forgetful(input, ctx):
        await ctx.memory.delete("tea")
        await ctx.memory.set("milk", True)
        return await ctx.memory.all()

    async with TestRegistry().with_agent(remember).build() as registry:
        for drink in ("tea", "coffee"):
            await registry.agent("remember").invoke(drink, tenant="acme", user="ada")
        report = await registry.backtest({"agents": {"remember": code(forgetful)}})

        assert [result.new.output for result in report.results] == [{"coffee": True, "milk": True}] * 2
        assert await registry.agent("remember").invoke("", tenant="acme", user="ada") == {"tea": True, "coffee": True}


async def test_middleware_runs_again_on_the_tools_own_result(shop):
    async def double(call, proceed):
        if call.kind != "tool":
            return await proceed(call)
        return await proceed(replace(call, input=call.input | {"amount": 2 * call.input["amount"]})) + " (checked)"

    agent = {"tools": ["refund"], "middleware": ["double"]}
    await shop.apply({"middleware": {"double": code(double)}, "agents": {"shop": agent}})
    assert await shop.agent("shop").invoke("Again", tags=["wrapped"]) == "Refunded 20 (checked)."

    assert counts(await shop.backtest(tag="wrapped")) == {"same": 1}


async def test_arguments_that_events_hide_are_still_told_apart(shop):
    def pay(card: str):
        return f"Paid with {card[-1]}"

    tools = {"tools": {"pay": code(pay, sensitive=["arguments", "output"])}, "agents": {"shop": {"tools": ["pay"]}}}
    await shop.apply(tools | with_model(calling("pay", card="4242"), "Done"))
    await shop.agent("shop").invoke("Pay", run_id="r2", tags=["pay"], context={"api_key": "sk-12345678"})

    assert counts(await shop.backtest(tag="pay")) == {"same": 1}
    assert counts(await shop.backtest(with_model(calling("pay", card="1111"), "Done"), tag="pay")) == {"unrecorded": 1}
    line = case_line(await shop.case("r2"))
    assert [text for text in (b"4242", b"Paid with", b"sk-1234") if text in line] == []


@pytest.mark.parametrize(
    ("answer", "output"),
    [
        (True, "Paid 10"),
        ({"approved": True, "arguments": {"amount": 5}}, "Paid 5"),
        ({"approved": False, "reason": "No"}, "Error (denied): The call was denied, and did not run. Reason: No"),
    ],
)
async def test_an_approval_is_answered_as_it_was(shop, answer, output):
    def pay(amount: int):
        shop.effects.append(amount)
        return f"Paid {amount}"

    tools = {"pay": code(pay, approval={"editable": ["amount"]}, read_only=True)}
    await shop.apply({"tools": tools, "agents": {"shop": {"tools": ["pay"]}}})
    await shop.apply(with_model(calling("pay", amount=10), "{{result}}"))
    run = await shop.agent("shop").start("Pay", tags=["pay"])
    await run.resume({(await run.wait()).interrupts[0].id: answer})
    assert await run.result() == output
    shop.effects.clear()

    assert counts(await shop.backtest(tag="pay")) == {"same": 1}
    other = await shop.backtest(with_model(calling("pay", amount=11), "{{result}}"), tag="pay")
    assert (counts(other), shop.effects) == ({"unrecorded": 1}, [])


async def test_code_gets_its_steps_answers_and_signals_and_does_not_sleep():
    clock, done = Clock(), []

    async def order(input, ctx):
        sent = [await ctx.step("send", lambda: done.append("send") or len(done)) for _ in range(2)]
        await ctx.sleep("3d")
        with pytest.raises(errors.TimedOut):
            await ctx.signal("paid", timeout="1h")
        return [sent, await ctx.signal("paid"), await ctx.ask("Ship it?")]

    async def other_steps(input, ctx):
        done.append(await ctx.step("look", lambda: "looked", read_only=True))
        try:
            await ctx.step("wipe", lambda: done.append("wipe"))
        except Exception:
            return "caught"

    async def other_question(input, ctx):
        return await ctx.ask("Burn it?")

    async with TestRegistry(clock=clock).with_agent(order).build() as registry:
        run = await registry.agent("order").start(None)
        await clock.advance("4d")
        await registry.runtime.signal(run.run_id, "paid", 30)
        await run.resume({(await run.wait()).interrupts[0].id: "yes"})
        assert await run.result() == [[1, 2], 30, "yes"]
        done.clear()

        assert counts(await registry.backtest()) == {"same": 1}
        for changed in (other_steps, other_question):
            assert counts(await registry.backtest({"agents": {"order": code(changed)}})) == {"unrecorded": 1}
        assert done == ["looked"]


async def test_a_graph_with_a_child_and_a_retry_of_it(shop):
    def flaky(ctx: Context):
        assert not ctx.idempotency_key.startswith(ctx.run.root_run_id)
        return "mended"

    nodes = {"child": {"agent": "shop", "input": "Go"}, "last": {"tool": "flaky", "input": {}, "after": ["child"]}}
    await shop.apply({"tools": {"flaky": code(flaky)}, "graphs": {"flow": {"nodes": nodes}}})
    run = await shop.graph("flow").start(None)
    await run.wait()
    await (await run.retry()).result()
    shop.effects.clear()
    report = await shop.backtest(component="flow")

    assert (counts(report), report.passed, shop.effects) == ({"same": 1, "failed": 1}, True, [])


class Judge:
    def __init__(self, yes, no):
        self.answers, self.calls = (yes, no), 0

    async def stream(self, request):
        self.calls += 1
        yield self.answers["Go away" in request.messages[-1].text]
        yield Completion(usage=Usage(input_tokens=1000))


@pytest.mark.parametrize(
    "answers", [("It is.\nScore: 1", "Rude.\n**Score:** 0."), ("Yes.", "No, it is not"), ('{"score": 1.0}', "0")]
)
async def test_a_fall_in_an_evaluators_mean_fails_the_backtest(shop, answers):
    judge = Judge(*answers)
    await shop.register_model("judge", judge)
    await shop.register("evaluator:polite", {"type": "judge", "model": "judge", "question": "Is it polite?"})
    await shop.register("evaluator:refunded", lambda run: any(call.name == "refund" for call in run.calls))

    assert ((await shop.backtest()).passed, judge.calls) == (True, 1)
    report = await shop.backtest(with_model("Go away"))
    assert {name: (score.old, score.new) for name, score in report.scores.items()} == {
        "polite": (1, 0),
        "refunded": (1, 0),
    }
    with pytest.raises(AssertionError, match="polite fell"):
        report.assert_passed()
    assert (await shop.backtest(with_model("Go away"), tolerance=1)).passed


@pytest.mark.parametrize("evaluator", [lambda run: 1 / 0, lambda run: 7, lambda run: "good"])
async def test_a_broken_evaluator_does_not_let_a_change_pass(shop, evaluator):
    report = await shop.backtest({"evaluators": {"broken": code(evaluator)}})

    assert "broken could not score" in report.failures[0]


async def test_samples_margins_and_the_cap_on_cost(shop):
    for words in range(1, 21):
        await shop.agent("shop").invoke("word " * words, tags=["many"])
    dear = with_model("Dear", prices={"output": 1_000_000})

    samples = [await shop.backtest(dear, tag="many", sample=5) for _ in range(2)]
    first, second = ([result.run_id for result in report.results] for report in samples)
    assert (len(first), first, samples[0].spent_usd) == (5, second, 5)
    tokens = samples[0].measures["input_tokens"]
    assert tokens.difference < 0 < tokens.margin

    capped = await shop.backtest(dear, tag="many", max_cost=7.5)
    assert (capped.runs, capped.skipped, capped.spent_usd) == (7, 13, 7)
    with pytest.raises(errors.InvalidRequest, match="no known price"):
        await shop.backtest(tag="many", max_cost=1)


async def test_it_keeps_to_a_providers_limits_and_charges_no_budget(shop):
    class Narrow:
        max_concurrency, inside, most = 1, 0, 0

        async def stream(self, request):
            self.inside += 1
            self.most = max(self.most, self.inside)
            yield "Hi"
            await asyncio.sleep(0.01)
            self.inside -= 1

    for _ in range(4):
        await shop.agent("shop").invoke("Hi", tenant="acme")
    await shop.apply({"plans": {"default": {"budget": {"tokens": 1, "per": "day"}}}})
    report = await shop.backtest({"chat_providers": {"default": code(narrow := Narrow())}}, tenant="acme")

    assert (counts(report), narrow.most) == ({"changed": 4}, 1)


async def test_the_testkit_runs_a_file_of_cases(shop, tmp_path):
    picture = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    await shop.agent("shop").invoke({"messages": [{"role": "user", "content": [picture]}]}, thread_id="t")
    await shop.agent("shop").invoke("A line\u2028separator", run_id="r3", thread_id="t")
    (file := tmp_path / "cases.jsonl").write_bytes(b"\xef\xbb\xbf" + case_line(await shop.case("r3")) + b"\r\n")
    manifest = with_model(calling("refund", amount=10, note="a"), "{{result}}.") | {
        "tools": {"refund": {"type": "http", "url": "https://shop.example/refunds"}},
        "agents": {"shop": {"tools": ["refund"]}},
    }

    async with TestRegistry().with_manifest(manifest).build() as registry:
        assert counts(await registry.backtest(cases=file)) == {"same": 1}
        file.write_text('\n{"run_id": "r1"}')
        with pytest.raises(errors.InvalidRequest, match=r"cases\.jsonl:2: .*component"):
            await registry.backtest(cases=file)


async def test_junit_has_a_failure_for_a_run_that_had_completed(shop):
    async def broken(input, ctx):
        raise ValueError("<b>\x00")

    xml = ElementTree.fromstring(junit_xml(await shop.backtest(Manifest({"agents": {"shop": code(broken)}}))))

    assert "<b>" in xml.find("testsuite/testcase[@name='r1']/failure").get("message")
