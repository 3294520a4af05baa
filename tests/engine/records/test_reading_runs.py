"""What readers are told of runs and their children."""

import asyncio

import pytest

from hotplug import Agent, AgentRuntime, Extensions, Graph, Scripted, errors
from hotplug.engine.records import queries
from hotplug.events.redaction import Rules
from hotplug.stores.memory import MemoryEventStore
from hotplug.types.events import Event


def runtime_with(graph):
    """Its agent `stuck` never ends, `quick` ends at once, and the tool `fail` fails once `stuck` is stuck."""
    extensions, reached = Extensions(), asyncio.Event()

    async def hang():
        reached.set()
        await asyncio.Future()

    async def fail():
        await reached.wait()
        raise ValueError("no luck")

    extensions.tools.register("hang", hang)
    extensions.tools.register("fail", fail)
    extensions.chat_providers.register("default", Scripted(replies=["Done at last"]))
    extensions.chat_providers.register("caller", Scripted(replies=[{"tool_calls": [{"name": "hang"}]}]))
    extensions.agents.register("stuck", Agent(model="caller", tools=["hang"]))
    extensions.agents.register("quick", Agent())
    extensions.graphs.register("pair", Graph().node("a", agent="stuck", input="Go").node("b", tool="fail", input={}))
    extensions.graphs.register("g", graph.node("last", tool="hang", input={}, after=["first"]))
    return AgentRuntime(extensions)


async def first(run, kind, component):
    return await anext(event async for event in run.events() if (event.kind, event.component) == (kind, component))


@pytest.mark.parametrize("node", [{"agent": "stuck", "timeout": 0.3}, {"graph": "pair"}], ids=["timeout", "sibling"])
async def test_a_stopped_child_reads_cancelled_while_its_root_goes_on(node):
    async with runtime_with(Graph().node("first", input="Go", on_error="handled", **node)) as runtime:
        run = await runtime.invoke("g", None)
        closing = await first(run, "agent.failed", "agent:stuck")
        child = runtime.run(closing.run.run_id)

        info = await child.info()

        assert (info.status, info.error.code, (await run.info()).status) == ("cancelled", "cancelled", "running")
        assert [event async for event in child.events()][-1] == closing


async def test_a_stopped_child_can_be_read_though_a_redactor_took_its_errors_message():
    async with runtime_with(Graph().node("first", graph="pair", on_error="handled")) as runtime:
        runtime.extensions().redactors.register("terse", Rules(summary=True))
        closing = await first(await runtime.invoke("g", None), "agent.failed", "agent:stuck")

        info = await runtime.get_run(closing.run.run_id)

        assert (info.status, info.error.code) == ("cancelled", "cancelled")


async def test_a_childs_reader_waits_for_its_last_event_though_its_record_has_ended():
    held, release = asyncio.Queue(), asyncio.Event()

    class Slow(MemoryEventStore):
        async def append(self, lease, batch):
            for event in map(Event.decode, batch.lines):
                if event.kind == "agent.completed":
                    held.put_nowait(event.run.run_id)
                    await release.wait()
            await super().append(lease, batch)

    async with runtime_with(Graph().node("first", agent="quick", input="Go")) as runtime:
        runtime.extensions().runtime_event_stores.register("default", Slow())
        run = await runtime.invoke("g", None)
        child = await held.get()

        assert (await runtime.read_events(child)).status == "running"
        release.set()
        await first(runtime.run(run.run_id), "agent.completed", "agent:quick")
        page = await runtime.read_events(child)
        assert (page.status, page.events[-1].kind) == ("completed", "agent.completed")


@pytest.mark.parametrize(("limit", "page_bytes"), [(1, 10**6), (3, 10**6), (1000, 1), (1000, 1200)])
async def test_pages_join_up_and_only_the_last_says_no_more(monkeypatch, limit, page_bytes):
    async with runtime_with(Graph().node("first", agent="quick")) as runtime:
        events = [event async for event in runtime.stream("quick", "Go", run_id="r")]
        monkeypatch.setattr(queries, "PAGE_BYTES", page_bytes)

        pages = [await runtime.read_events("r", limit=limit)]
        while pages[-1].more:
            pages.append(await runtime.read_events("r", pages[-1].events[-1].id, limit))

    assert [event for page in pages for event in page.events] == events
    assert len(pages) > 1
    assert all(0 < len(page.events) <= limit for page in pages)


async def test_closing_the_runtime_ends_a_wait_for_an_unfinished_run_and_keeps_a_finished_ones_result():
    async with runtime_with(Graph().node("first", agent="quick")) as runtime:
        stuck, quick = await runtime.invoke("stuck", "Go"), await runtime.invoke("quick", "Go")
        await runtime.run(quick.run_id).wait()

    assert await quick.result() == "Done at last"
    with pytest.raises(errors.InvalidRequest, match="closed before the run ended"):
        await asyncio.wait_for(stuck.result(), 30)
