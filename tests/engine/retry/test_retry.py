"""A retry has all that the old run did, apart from what ended it."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from hotplug import Agent, AgentRuntime, Context, Extensions, Graph, Registry, ToolCall, errors
from hotplug.testkit import Clock


class Shop:
    """Tools that note their calls, and a model that calls `charge` and then answers. What is in `broken` fails."""

    def __init__(self):
        self.calls, self.keys, self.requests = Counter(), [], []
        self.broken, self.hanging, self.reached = set(), set(), asyncio.Event()

    def tool(self, name):
        async def tool(ctx: Context, item: int = 0):
            self.calls[name] += 1
            self.keys.append((name, ctx.idempotency_key))
            if name in self.hanging:
                self.reached.set()
                await asyncio.Future()
            if name in self.broken or (name, item) in self.broken:
                raise ValueError(f"{name} {item} is down")
            return name

        return tool

    async def stream(self, request):
        self.requests.append([message.text for message in request.messages])
        if request.messages[-1].role == "user" and request.messages[-1].text.startswith("Buy"):
            yield ToolCall(name="charge", arguments={})
        elif "model" in self.broken:
            raise errors.ProviderDenied("The key is wrong.")
        else:
            yield f"Said {request.messages[-1].text}"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def runtime(shop):
    extensions = Extensions()
    for name in ("charge", "ship", "mail"):
        extensions.tools.register(name, shop.tool(name))
    extensions.chat_providers.register("default", shop)
    extensions.agents.register("seller", Agent(tools=["charge"]))
    extensions.agents.register("boss", Agent(agents=["seller"]))
    async with AgentRuntime(extensions) as runtime:
        yield runtime


async def failed(runtime, name, input="Buy", **options):
    run = await runtime.invoke(name, input, **options)
    assert (await run.wait()).status == "failed"
    return run


def order(**ship):
    return Graph().node("pay", tool="charge", input={}).node("send", tool="ship", input={}, after=["pay"], **ship)


async def texts(runtime, thread):
    return [message.text for message in (await runtime.thread_messages(thread)).messages]


async def test_an_agent_goes_on_from_the_model_call_that_failed(runtime, shop):
    shop.broken = {"model"}
    old = await failed(runtime, "seller", tenant="acme", tags=["x"], priority=1)
    shop.broken.clear()

    new, again = await asyncio.gather(old.retry(), old.retry())

    assert await new.result() == "Said charge"
    assert new.run_id == again.run_id == (await old.retry()).run_id == (await old.info()).retried_as
    info = await new.info()
    assert (info.retry_of, info.tenant, info.tags, info.priority) == (old.run_id, "acme", ("x",), 1)
    assert (shop.calls["charge"], len(shop.requests), (await old.info()).status) == (1, 3, "failed")
    kinds = [event.kind async for event in new.events() if event.kind != "model.delta"]
    assert kinds == [
        "run.started",
        "agent.started",
        "model.started",
        "model.completed",
        "agent.completed",
        "run.completed",
    ]


async def test_a_tool_error_that_the_model_was_told_of_stands(runtime, shop):
    shop.broken = {"model", "charge"}
    old = await failed(runtime, "seller")
    shop.broken.clear()
    assert "charge 0 is down" in await (await old.retry()).result()
    assert shop.calls["charge"] == 1


@pytest.mark.parametrize("options", [{}, {"retry": 2, "backoff": 0}])
async def test_a_graph_calls_the_failed_tool_again_with_the_first_key(runtime, shop, options):
    runtime.extensions().graphs.register("order", order(**options))
    shop.broken = {"ship"}
    second = await (await failed(runtime, "order")).retry()
    assert (await second.wait()).status == "failed"
    shop.broken.clear()

    assert await (await second.retry()).result() == {"pay": "charge", "send": "ship"}
    assert (shop.calls["charge"], shop.calls["ship"]) == (1, 2 * (options.get("retry", 0) + 1) + 1)
    assert len({key for name, key in shop.keys if name == "ship"}) == 1


async def test_errors_that_a_graph_recovered_from_stand(runtime, shop):
    graph = Graph().node("many", tool="mail", each=[0, 1], input={"item": "=item"}, on_error="none")
    runtime.extensions().graphs.register("g", graph.node("send", tool="ship", input={}, after=["many"]))
    shop.broken = {("mail", 1), "ship"}
    old = await failed(runtime, "g")
    shop.broken.clear()
    assert (await (await old.retry()).result())["many"] == ["mail", "none"]


async def test_only_the_items_that_had_not_finished_run(runtime, shop):
    graph = Graph().node("many", tool="mail", each=list(range(6)), limit=1, input={"item": "=item"})
    runtime.extensions().graphs.register("g", graph)
    shop.broken = {("mail", 4)}
    old = await failed(runtime, "g")
    shop.broken.clear()
    assert await (await old.retry()).result() == {"many": ["mail"] * 6}
    assert shop.calls["mail"] == 7


async def test_a_call_that_a_cancel_cut_short_is_in_doubt(runtime, shop):
    runtime.extensions().graphs.register("order", order())
    shop.hanging = {"ship"}
    old = await runtime.invoke("order", None)
    await shop.reached.wait()
    await old.cancel()
    await old.wait()
    shop.hanging.clear()

    for _ in range(2):
        old = await old.retry()
        assert (await old.wait()).error.code == "outcome_unknown"
    assert shop.calls["ship"] == 1


async def test_a_tree_goes_on_inside_the_child_that_failed(runtime, shop):
    async def flow(input, ctx):
        return [await ctx.tool("mail"), await ctx.graph("inner", input)]

    runtime.extensions().graphs.register("inner", Graph().node("sell", agent="seller", input="Buy"))
    runtime.extensions().agents.register("flow", flow)
    shop.broken = {"model"}
    old = await failed(runtime, "flow")
    (old_child,) = {event.run.run_id async for event in old.events() if event.component == "agent:seller"}
    shop.broken.clear()

    new = await runtime.run(old_child).retry()

    assert await new.result() == ["mail", {"sell": "Said charge"}]
    assert shop.calls == {"mail": 1, "charge": 1}
    (child,) = {event.run.run_id async for event in new.events() if event.component == "agent:seller"}
    assert [(await runtime.get_run(each)).status for each in (old_child, child)] == ["failed", "completed"]


async def test_code_keeps_what_it_caught_and_repeats_all_that_failed_together(runtime, shop):
    async def flow(input, ctx):
        try:
            first = await ctx.tool("mail")
        except errors.ToolError:
            first = "caught"
        try:
            return [first, *await asyncio.gather(*(ctx.tool("ship", {"item": item}) for item in range(3)))]
        except errors.ToolError as error:
            raise RuntimeError("No luck") from error

    runtime.extensions().agents.register("flow", flow)
    shop.broken = {"mail", "ship"}
    old = await failed(runtime, "flow")
    shop.broken.clear()
    assert await (await old.retry()).result() == ["caught", "ship", "ship", "ship"]


async def test_an_error_that_was_on_its_way_out_of_code_when_a_cancel_came_is_not_kept(runtime, shop):
    async def flow(input, ctx):
        await ctx.tool("charge")
        try:
            return await ctx.tool("ship")
        finally:
            if shop.broken:
                shop.reached.set()
                await asyncio.Future()

    runtime.extensions().agents.register("flow", flow)
    shop.broken = {"ship"}
    old = await runtime.invoke("flow", None)
    await shop.reached.wait()
    await old.cancel()
    await old.wait()
    shop.broken.clear()

    assert await (await old.retry()).result() == "ship"
    assert shop.calls == {"charge": 1, "ship": 2}


async def cancelled_while_waiting(runtime, shop, flow):
    """A run of `flow` in which `ship` failed. The tool works again afterwards."""
    runtime.extensions().agents.register("flow", flow)
    shop.broken = {"ship"}
    old = await runtime.invoke("flow", None)
    await old.wait(or_until=lambda run: run.waiting is not None)
    await old.cancel()
    await old.wait()
    shop.broken.clear()
    return old


async def test_a_cancel_keeps_an_error_that_code_had_while_it_waited_for_another_call(runtime, shop):
    async def flow(input, ctx):
        _, shipped = await asyncio.gather(ctx.signal("go"), ctx.tool("ship"), return_exceptions=True)
        return shipped.code

    old = await cancelled_while_waiting(runtime, shop, flow)

    new = await old.retry()
    await new.signal("go")
    assert await new.result() == "tool_error"
    assert shop.calls == {"ship": 1}


async def test_an_error_that_a_cancel_left_in_doubt_is_gone_by_the_second_retry(runtime, shop):
    async def flow(input, ctx):
        try:
            return await ctx.tool("ship")
        except errors.ToolError:
            await ctx.signal("go")
            raise

    old = await cancelled_while_waiting(runtime, shop, flow)

    first = await old.retry()
    await first.signal("go")
    assert (await first.wait()).error.code == "tool_error"
    assert await (await first.retry()).result() == "ship"


async def test_calls_that_code_made_as_it_failed_stand_and_need_not_be_made_again(runtime, shop):
    async def flow(input, ctx):
        await ctx.tool("charge")
        try:
            await ctx.tool("ship")
        except errors.ToolError:
            await ctx.tool("mail")
            raise

    runtime.extensions().agents.register("flow", flow)
    shop.broken = {"ship"}
    second = await (await failed(runtime, "flow")).retry()
    assert (await second.wait()).error.code == "tool_error"
    shop.broken.clear()
    assert (await (await second.retry()).wait()).status == "completed"
    assert shop.calls == {"charge": 1, "ship": 3, "mail": 1}


async def test_code_with_a_retry_loop_of_its_own_makes_its_last_try_again(runtime, shop):
    async def flow(input, ctx):
        for _ in range(2):
            try:
                return await ctx.tool("ship")
            except errors.ToolError as error:
                last = error
                await ctx.sleep(0)
        raise last

    runtime.extensions().agents.register("flow", flow)
    shop.broken = {"ship"}
    old = await failed(runtime, "flow")
    shop.broken.clear()
    assert await (await old.retry()).result() == "ship"
    assert shop.calls == {"ship": 3}


async def test_mended_code_may_replace_the_call_that_failed_but_not_one_that_finished(runtime, shop):
    def flow(*names):
        async def run(input, ctx):
            return [await ctx.tool(name) for name in names]

        return run

    agents = runtime.extensions().agents
    agents.register("flow", flow("charge", "ship"))
    shop.broken = {"ship"}
    old = await failed(runtime, "flow")

    agents.replace("flow", flow("mail", "charge"))
    diverged = await old.retry(latest=True)
    assert (await diverged.wait()).error.code == "replay_diverged"
    agents.replace("flow", flow("charge", "mail"))
    assert await (await diverged.retry(latest=True)).result() == ["charge", "mail"]
    assert shop.calls == {"charge": 1, "ship": 1, "mail": 1}


@pytest.mark.parametrize(
    ("changed", "outcome"),
    [
        (Graph().node("pay", tool="charge", input={}).node("post", tool="mail", input={}, after=["pay"]), None),
        (Graph().node("paid", tool="charge", input={}), "the node pay is gone"),
        (Graph().node("a", tool="mail", input={}).node("pay", tool="charge", input={}, after=["a"]), "comes after a"),
    ],
)
async def test_a_changed_graph_must_fit_the_finished_nodes(runtime, shop, changed, outcome):
    runtime.extensions().graphs.register("order", order())
    shop.broken = {"ship"}
    old = await failed(runtime, "order")
    runtime.extensions().graphs.replace("order", changed)

    info = await (await old.retry(latest=True)).wait()

    assert shop.calls["charge"] == 1
    if outcome:
        assert (info.error.code, shop.calls["mail"]) == ("replay_diverged", 0)
        assert outcome in info.error.message
    else:
        assert info.output == {"pay": "charge", "post": "mail"}


@pytest.mark.parametrize("latest", [False, True])
async def test_answers_stand_but_latest_asks_again_for_an_approval_not_yet_used(shop, latest):
    graph = Graph().node("sure", ask="Sure?").node("pay", tool="charge", input={}, after=["sure"])
    async with Registry() as registry:
        for name in ("charge", "ship"):
            await registry.register(f"tool:{name}", shop.tool(name), approval=True)
        await registry.register_graph("order", graph.node("send", tool="ship", input={}, after=["pay"]))
        shop.broken = {"ship"}
        old = await registry.graph("order").start(None)
        while interrupts := (await old.wait()).interrupts:
            await old.resume({interrupts[0].id: True})
        shop.broken.clear()

        new = await old.retry(latest=latest)

        asked = (await new.wait()).interrupts
        assert [each.payload["tool"] for each in asked] == (["ship"] if latest else [])
        if asked:
            await new.resume({asked[0].id: True})
        assert (await new.result())["send"] == "ship"
        assert shop.calls == {"charge": 1, "ship": 2}


async def test_an_answer_that_did_not_fit_the_schema_is_asked_for_again(runtime, shop):
    runtime.extensions().agents.register("strict", Agent(output_schema={"type": "object"}))
    old = await failed(runtime, "strict", "Hello")
    await (await old.retry()).wait()
    assert len(shop.requests) == 4


async def test_code_goes_on_from_a_model_call_that_failed_as_it_asked_again(runtime):
    replies = iter(["no JSON", errors.ProviderDenied("The key is wrong."), "{}"])

    class Model:
        async def stream(self, request):
            if isinstance(reply := next(replies), Exception):
                raise reply
            yield reply

    async def flow(input, ctx):
        return await ctx.model("Go", model="odd", output_schema={"type": "object"})

    runtime.extensions().chat_providers.register("odd", Model())
    runtime.extensions().agents.register("flow", flow)
    assert await (await (await failed(runtime, "flow")).retry()).result() == {}


async def test_a_retry_takes_the_place_of_the_last_turn(runtime, shop):
    await (await runtime.invoke("seller", "Hi", thread_id="t")).result()
    shop.broken = {"model"}
    second = await (await failed(runtime, "seller", thread_id="t")).retry()
    await second.wait()
    shop.broken.clear()

    await (await second.retry()).result()

    assert shop.requests[-1] == ["Hi", "Said Hi", "Buy", "", "charge"]
    assert await texts(runtime, "t") == ["Hi", "Said Hi", "Buy", "", "charge", "Said charge"]


async def test_a_retry_goes_at_the_end_of_a_thread_that_has_moved_on(runtime, shop):
    shop.broken = {"model"}
    old = await failed(runtime, "seller", "One", thread_id="t")
    shop.broken.clear()
    await (await runtime.invoke("seller", "Two", thread_id="t")).result()

    await (await old.retry()).result()

    assert await texts(runtime, "t") == ["One", "Two", "Said Two", "One", "Said One"]


async def test_session_data_and_artifacts_pass_to_the_retry_and_go_with_it(runtime, shop):
    async def keep(ctx: Context):
        await ctx.session.set("cart", 7)
        await ctx.artifacts.put("bill", "7 kr")

    async def flow(input, ctx):
        await ctx.tool("keep")
        await ctx.tool("ship")
        return await ctx.session.get("cart")

    runtime.extensions().tools.register("keep", keep)
    runtime.extensions().agents.register("flow", flow)
    shop.broken = {"ship"}
    old = await failed(runtime, "flow")
    shop.broken.clear()
    new = await old.retry()
    assert await new.result() == 7

    with runtime.worker.queries() as queries:
        await runtime.delete_run(old.run_id)
        assert await queries.artifact(new.run_id, "bill") == b"7 kr"
        await runtime.delete_run(new.run_id)
        assert queries.stores.kinds_in_use(running=False) == ["run_store"]


async def test_a_retry_starts_no_sooner_than_the_old_run_would_have():
    async with AgentRuntime(Extensions(), now=Clock()) as runtime:
        old = await runtime.invoke("later", None, delay="3d")
        created = (await old.cancel()).created
        assert (await (await old.retry()).info()).waiting.until == created + timedelta(days=3)


async def test_what_cannot_be_carried_on_is_refused(runtime, shop):
    done = await runtime.invoke("seller", "Hi")
    await done.result()
    with pytest.raises(errors.Conflict, match="is completed"):
        await done.retry()
    with pytest.raises(errors.NotFound):
        await runtime.retry("unknown")

    shop.broken = {"model"}
    lost, outlived = await failed(runtime, "seller"), await failed(runtime, "seller")
    gone = await (await outlived.retry()).wait()
    with runtime.worker.queries() as queries:
        await queries.stores.snapshot.delete(lost.run_id)
    await runtime.delete_run(gone.run_id)
    with pytest.raises(errors.DataLoss):
        await lost.retry()
    with pytest.raises(errors.Conflict, match="no longer kept"):
        await outlived.retry()


async def test_a_full_queue_refuses_a_submit_and_a_retry_until_there_is_room(runtime, shop):
    async def hold(input, ctx):
        await ctx.tool("mail")

    async def flood(input, ctx):
        for _ in range(3):
            await ctx.submit("seller", "Hi", thread_id="t")

    runtime.extensions().agents.register("hold", hold)
    runtime.extensions().agents.register("flood", flood)
    runtime.worker.max_queued = 1
    shop.hanging = {"mail"}
    holder = await runtime.invoke("hold", None, thread_id="t")
    await shop.reached.wait()

    old = await failed(runtime, "flood")
    assert (await old.info()).error.code == "limit_exceeded"
    with pytest.raises(errors.LimitExceeded, match="queue is full"):
        await old.retry()

    await holder.cancel()
    await (await runtime.invoke("seller", "Last", thread_id="t")).result()
    await (await old.retry()).result()
    assert len((await runtime.runs(thread_id="t")).runs) == 5
