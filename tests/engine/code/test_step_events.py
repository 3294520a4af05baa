"""What events say of the steps of code, of a node's several calls, and of calls that never started."""

from hotplug import Agent, Graph
from hotplug.testkit import EventRecorder, ScriptedModel, TestRegistry, fake_tool


def payloads(recorder, prefix):
    return [(event.kind, event.payload) for event in recorder.events if event.kind.startswith(prefix)]


async def test_each_step_is_told_of_once_and_without_its_result():
    async def agent(input, ctx):
        await ctx.step("log in", lambda: "a-session-token")
        await ctx.ask("Go on?")
        await ctx.step("divide", lambda: 1 / 0)

    recorder = EventRecorder()
    async with TestRegistry().with_listener(recorder).with_agent(agent, "coded").build() as registry:
        run = await registry.runtime.invoke("coded", None)
        (question,) = (await run.wait()).interrupts
        await run.resume({question.id: True})
        error = (await run.wait()).error

    assert payloads(recorder, "agent.step_") == [
        ("agent.step_started", {"name": "log in"}),
        ("agent.step_completed", {"name": "log in"}),
        ("agent.step_started", {"name": "divide"}),
        ("agent.step_failed", {"name": "divide", "error": error.brief()}),
    ]


async def test_the_traceback_of_a_step_has_its_own_error_beside_that_errors_cause():
    def weigh():
        raise ValueError("The scales are broken.") from OSError("No power.")

    async def agent(input, ctx):
        await ctx.step("weigh", weigh)

    async with TestRegistry().with_agent(agent, "coded").build() as registry:
        info = await (await registry.runtime.invoke("coded", None)).wait()

    assert "OSError: No power." in info.traceback
    assert ", in weigh\n" in info.traceback


async def test_a_nodes_calls_say_which_item_and_round_they_are_and_what_they_call_does_not():
    async def child(input, ctx):
        return await ctx.tool("count")

    recorder = EventRecorder()
    graph = Graph().node("all", agent="child", each="=input").node("again", tool="count", until="=`false`", max=2)
    builder = TestRegistry().with_listener(recorder).with_tool(fake_tool("count", 1)).with_agent(child, "child")
    async with builder.with_graph(graph, "flow").build() as registry:
        await (await registry.runtime.invoke("flow", ["a", "b"])).result()

    assert {each["input"]: each["index"] for _, each in payloads(recorder, "agent.started")} == {"a": 0, "b": 1}
    calls = [each for _, each in payloads(recorder, "tool.started")]
    assert sorted(each.get("round", 0) for each in calls) == [0, 0, 1, 2]
    assert not any("index" in each for each in calls)


async def test_a_refused_call_shows_its_arguments_but_for_the_sensitive_ones():
    async def agent(input, ctx):
        await ctx.tool("charge", {"card": "4111-1111", "amount": "a lot"})

    parameters = {"type": "object", "properties": {"amount": {"type": "number"}}}
    charge = fake_tool("charge", "paid", parameters=parameters, sensitive=("arguments.card",))
    recorder = EventRecorder()
    builder = TestRegistry().with_listener(recorder).with_tool(charge).with_agent(agent, "coded")
    async with builder.build() as registry:
        await (await registry.runtime.invoke("coded", None)).wait()

    ((kind, payload),) = payloads(recorder, "tool.")
    assert (kind, payload["arguments"]["amount"]) == ("tool.failed", "a lot")
    assert "4111" not in str(payload)


async def test_an_agent_describes_its_prompt():
    builder = TestRegistry().with_model("default", ScriptedModel()).with_agent(Agent(instructions="Be kind."), "a")
    async with builder.build() as registry:
        await registry.apply({"agents": {"b": {"instructions": "Be brief."}}})

        assert (await registry.component("agent:a")).instructions == "Be kind."
        assert (await registry.component("agent:b")).instructions == "Be brief."
