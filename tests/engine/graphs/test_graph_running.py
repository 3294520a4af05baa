import asyncio

import pytest

from hotplug import Agent, AgentRuntime, Context, Extensions, Graph, RuntimePolicy, errors
from hotplug.testkit import EventRecorder, ScriptedModel, TestRegistry, fake_agent, fake_tool
from tests.engine.graphs.crashes import Gate


def built(graph, *tools, recorder=None):
    builder = TestRegistry().with_graph(graph, "g").with_tool(fake_tool("echo", lambda arguments: arguments.get("x")))
    for tool in tools:
        builder.with_tool(tool)
    return builder.with_listener(recorder or EventRecorder())


async def output_of(graph, input=None, *tools, recorder=None):
    async with built(graph, *tools, recorder=recorder).build() as registry:
        return await registry.graph("g").invoke(input)


def routes(recorder):
    return [event.payload["route"] for event in recorder.matching("graph.route_selected")]


def failing(times, error=None):
    outcomes = iter([error or ValueError("not yet")] * times)
    return fake_tool("flaky", lambda _: next(outcomes, "fine"))


async def test_results_flow_through_expressions_at_any_depth():
    graph = (
        Graph()
        .node("b", tool="echo", input={"x": {"from_a": ["=a", "==literal", 2]}})
        .node("a", tool="echo", input={"x": "=input.name"})
    )
    assert await output_of(graph, {"name": "Ada"}) == {"a": "Ada", "b": {"from_a": ["Ada", "=literal", 2]}}


async def test_text_in_the_input_is_never_an_expression():
    graph = Graph().node("a", tool="echo", each="=input", input={"x": "=item"}).returns("=a")
    assert await output_of(graph, ["=input", "==x", "${HOME}"]) == ["=input", "==x", "${HOME}"]


async def test_a_node_starts_without_waiting_for_an_unrelated_one():
    slow = Gate()
    graph = Graph().node("slow", tool="slow").node("a", tool="echo").node("b", tool="release", after="a")
    tools = fake_tool("slow", slow), fake_tool("release", lambda _: slow.opened.set())
    assert (await output_of(graph, None, *tools))["slow"] == "ok"


async def test_a_skipped_node_gives_null_and_its_dependents_run():
    recorder = EventRecorder()
    graph = Graph().node("a", tool="flaky", if_="=input.go").node("b", tool="echo", input={"x": ["=a"]})
    assert await output_of(graph, {"go": False}, failing(1), recorder=recorder) == {"a": None, "b": [None]}
    recorder.never_saw("graph.node_started", node="a").saw("graph.route_selected", node="a", route="skip")


@pytest.mark.parametrize(("value", "runs"), [(0, True), ("x", True), ("", False), ([], False), (None, False)])
async def test_conditions_follow_jmespath(value, runs):
    graph = Graph().node("a", tool="flaky", if_="=input").returns("=a")
    assert await output_of(graph, value, failing(0)) == ("fine" if runs else None)


async def test_a_map_keeps_input_order_and_its_limit():
    active, peak = set(), []

    async def work(n: int) -> int:
        active.add(n)
        peak.append(len(active))
        for _ in range(50 - n):
            await asyncio.sleep(0)
        active.remove(n)
        return n * n

    graph = Graph().node("m", tool="work", each="=input", limit=3, input={"n": "=item"}).returns("=m")
    assert await output_of(graph, list(range(20)), work) == [n * n for n in range(20)]
    assert max(peak) == 3


async def test_a_map_over_nothing_gives_nothing():
    assert await output_of(Graph().node("m", tool="echo", each="=input").returns("=m"), []) == []


async def test_a_map_over_what_is_no_list_says_so():
    with pytest.raises(errors.ExpressionError, match=r"Node m: `each` needs a list, and =input\.rows gave null"):
        await output_of(Graph().node("m", tool="echo", each="=input.rows"), {})


@pytest.mark.parametrize(("most", "result", "last_route"), [(5, 3, "done"), (2, 2, "max")])
async def test_a_loop_sees_its_last_result_and_ends_at_its_condition_or_its_max(most, result, last_route):
    recorder = EventRecorder()
    step = {"x": "=sum([result || `0`, `1`])"}
    graph = Graph().node("n", tool="echo", input=step, until="=result >= `3`", max=most).returns("=n")
    assert await output_of(graph, recorder=recorder) == result
    assert routes(recorder) == ["repeat"] * (result - 1) + [last_route]


async def test_retries_end_at_the_first_success():
    tool = failing(2)
    assert await output_of(Graph().node("a", tool="flaky", retry=5, backoff=0.001), None, tool) == {"a": "fine"}
    assert len(tool.calls) == 3


async def test_a_node_out_of_retries_fails_the_graph_with_its_name_and_the_code():
    tool = failing(9)
    with pytest.raises(errors.ToolError, match="Node a: ValueError: not yet"):
        await output_of(Graph().node("a", tool="flaky", retry=2, backoff=0), None, tool)
    assert len(tool.calls) == 3


async def test_tries_share_an_idempotency_key_and_items_do_not():
    keys = []

    async def charge(ctx: Context):
        keys.append(ctx.idempotency_key)
        assert keys.count(ctx.idempotency_key) == 2

    await output_of(Graph().node("a", tool="charge", each=[{}, {}], retry=1, backoff=0), None, charge)
    assert (len(keys), len(set(keys))) == (4, 2)


@pytest.mark.parametrize(("idempotent", "calls"), [(True, 3), (False, 1)])
async def test_a_call_that_timed_out_is_retried_only_if_it_is_idempotent(idempotent, calls):
    tool = fake_tool("stuck", Gate(), idempotent=idempotent)
    with pytest.raises(errors.TimedOut):
        await output_of(Graph().node("a", tool="stuck", timeout=0.1, retry=2, backoff=0), None, tool)
    assert len(tool.calls) == calls


async def test_a_child_that_timed_out_inside_such_a_call_is_not_retried_either():
    tool = fake_tool("stuck", Gate())
    builder = built(Graph().node("a", agent="payer", timeout=0.1, retry=2), tool).with_agent(
        fake_agent("payer", tools=["stuck"])
    )
    async with builder.build() as registry:
        with pytest.raises(errors.TimedOut, match="Not retried"):
            await registry.graph("g").invoke({})
    assert len(tool.calls) == 1


async def test_a_timeout_still_fires_after_a_failure_below_it_was_handled():
    rounds = iter([lambda: ValueError("first"), Gate()])
    inner = Graph().node("a", tool="twice").node("b", tool="echo")
    middle = Graph().node("a", graph="inner", retry=1, backoff=0)
    outer = Graph().node("a", graph="middle", timeout=0.2, on_error="=error.code")
    builder = built(outer, fake_tool("twice", lambda _: next(rounds)()))
    async with builder.with_graph(middle, "middle").with_graph(inner, "inner").build() as registry:
        assert await registry.graph("g").invoke(None) == {"a": "timeout"}


async def test_a_denied_call_is_not_asked_for_again():
    async with built(Graph().node("a", tool="pay", retry=3), fake_tool("pay", approval=True)).build() as registry:
        run = await registry.graph("g").start(None)
        await run.resume({(await run.wait()).interrupts[0].id: False})
        with pytest.raises(errors.Denied):
            await run.result()


@pytest.mark.parametrize(("fallback", "result"), [([], []), (None, None), ("=error.code", "tool_error")])
async def test_on_error_stands_in_for_a_failure(fallback, result):
    assert await output_of(Graph().node("a", tool="flaky", on_error=fallback), None, failing(1)) == {"a": result}


async def test_in_a_map_on_error_stands_in_for_one_item():
    tool = fake_tool("invert", lambda arguments: 1 / arguments["n"])
    graph = Graph().node("m", tool="invert", each=[1, 0, 4], input={"n": "=item"}, on_error="=index").returns("=m")
    assert await output_of(graph, None, tool) == [1, 1, 0.25]


async def test_a_failure_stops_the_other_branches_and_starts_no_dependent():
    recorder = EventRecorder()
    graph = Graph().node("stuck", tool="stuck").node("a", tool="flaky").node("b", tool="echo", after="a")
    with pytest.raises(errors.ToolError):
        await output_of(graph, None, fake_tool("stuck", Gate()), failing(1), recorder=recorder)
    assert {span.name: span.status for span in recorder.tree().children} == {"stuck": "cancelled", "a": "failed"}


async def test_a_failed_expression_does_not_show_the_value():
    with pytest.raises(errors.ExpressionError, match=r"sum\(\) takes array-number but was given string\.$"):
        await output_of(Graph().node("a", tool="echo", input={"x": "=sum(input)"}), "private")


async def test_a_pause_lets_other_branches_finish_and_reports_every_question():
    tool = failing(0)
    graph = Graph().node("q", ask="=item", each=["one", "two", "three"], limit=1).node("a", tool="echo")
    async with built(graph.node("b", tool="flaky", after="a").returns("=q"), tool).build() as registry:
        run = await registry.graph("g").start(None)
        first, *rest = (await run.wait()).interrupts
        assert [each.payload for each in (first, *rest)] == ["one", "two", "three"]
        assert len(tool.calls) == 1
        await run.resume({first.id: 1})
        assert list((await run.wait()).interrupts) == rest
        await run.resume({each.id: each.payload for each in rest})
        assert await run.result() == [1, "two", "three"]
    assert len(tool.calls) == 1


async def test_an_answer_must_fit_its_schema():
    async with built(Graph().node("q", ask="Go?", schema={"type": "boolean"})).build() as registry:
        run = await registry.graph("g").start(None)
        with pytest.raises(errors.InvalidRequest, match="does not fit its schema"):
            await run.resume({(await run.wait()).interrupts[0].id: "yes"})


async def test_the_question_of_a_failed_branch_is_taken_back():
    inner = Graph().node("q", ask="stale").node("a", tool="flaky")
    outer = Graph().node("sub", graph="inner", on_error=None).node("q", ask="live")
    async with built(outer, failing(1)).with_graph(inner, "inner").build() as registry:
        info = await (await registry.graph("g").start(None)).wait()
    assert [each.payload for each in info.interrupts] == ["live"]


async def test_children_inherit_from_the_root_and_their_usage_adds_up():
    recorder, seen = EventRecorder(), []

    async def peek(input, ctx):
        seen.append(ctx.context)
        return await ctx.agent("writer", input)

    builder = (
        built(Graph().node("m", agent="peek", each=["a", "b"], tags=["node"]), recorder=recorder)
        .with_agent(peek)
        .with_agent(Agent(tags=("own",)), "writer")
        .with_model("default", ScriptedModel("one two", "three"))
    )
    async with builder.build() as registry:
        run = await registry.graph("g").start(None, tags=["root"], metadata={"m": 1}, context={"user": 7})
        info = await run.wait()
        leaf = recorder.saw("agent.completed", "agent:writer").event
        child = await registry.runtime.get_run(leaf.run.run_id)
    assert (leaf.tags, leaf.metadata, seen) == (("root", "node", "own"), {"m": 1}, [{"user": 7}] * 2)
    assert (child.status, child.root_run_id) == ("completed", run.run_id)
    assert child.parent_run_id in [event.run.run_id for event in recorder.matching("agent.started", "agent:peek")]
    assert info.usage.output_tokens == 3


async def test_each_finished_node_has_a_checkpoint_of_its_own():
    recorder = EventRecorder()
    await output_of(Graph().node("a", tool="echo").node("b", tool="echo", after="a"), recorder=recorder)
    saved = {each.payload["node"]: each.payload["checkpoint_id"] for each in recorder.matching("*.checkpoint_saved")}
    assert saved["a"] != saved["b"]
    recorder.saw("graph.node_completed", node="a", checkpoint_id=saved["a"]).saw("graph.node_started", node="b")


@pytest.mark.parametrize("outcome", ["4111-1111", ValueError("no card 4111-1111")])
async def test_what_a_tool_marks_sensitive_stays_out_of_its_nodes_events(outcome):
    recorder = EventRecorder()
    graph = Graph().node("a", tool="card", on_error=None).returns("done")
    await output_of(graph, None, fake_tool("card", outcome, sensitive=["output"]), recorder=recorder)
    assert "4111-1111" not in recorder.snapshot()


async def test_a_tool_that_changes_its_arguments_changes_no_result():
    graph = Graph().node("a", tool="echo", input={"x": [1]}).node("b", tool="spoil", input={"x": "=a"}).returns("=a")
    assert await output_of(graph, None, fake_tool("spoil", lambda arguments: arguments["x"].clear())) == [1]


async def test_a_graph_checks_its_input_and_its_output():
    graph = Graph(input_schema={"type": "object"}, output_schema={"type": "string"}).node("a", tool="echo")
    with pytest.raises(errors.InvalidRequest, match="input_schema"):
        await output_of(graph, 1)
    with pytest.raises(errors.InvalidOutput, match="output_schema"):
        await output_of(graph, {})


async def test_a_graph_on_a_thread_adds_its_input_and_output():
    async with built(Graph().node("a", tool="echo", input={"x": 1})).build() as registry:
        await registry.graph("g").invoke("Hello", thread_id="t")
        page = await registry.runtime.thread_messages("t")
    assert [(each.role, each.text) for each in page.messages] == [("user", "Hello"), ("assistant", '{"a":1}')]


async def test_a_map_past_the_step_limit_is_refused_before_any_item_runs():
    tool = failing(0)
    builder = TestRegistry(RuntimePolicy(max_steps=10)).with_tool(tool)
    async with builder.with_graph(Graph().node("m", tool="flaky", each="=input"), "g").build() as registry:
        with pytest.raises(errors.LimitExceeded, match="max_steps"):
            await registry.graph("g").invoke([{}] * 11)
    assert not tool.calls


async def test_a_faulty_graph_that_met_no_registry_fails_its_run_clearly():
    extensions = Extensions()
    extensions.graphs.register("g", Graph().node("a", ask="=a"))
    async with AgentRuntime(extensions) as runtime:
        with pytest.raises(errors.InvalidManifest, match="wait for each other"):
            await (await runtime.invoke("g", None)).result()


async def test_a_computed_output_is_json_as_a_replay_would_give_it():
    graph = {"nodes": {"a": {"ask": "?", "if": False}}, "output": "=[to_number(input)]"}
    async with TestRegistry().with_graph(graph, "g").build() as registry:
        assert await registry.graph("g").invoke("inf") == [None]
