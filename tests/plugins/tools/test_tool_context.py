"""What a Python tool can do with its `ctx`."""

from hotplug import Context
from tests.plugins.tools.calls import call, events_of


async def test_progress_from_a_sync_tools_thread_comes_between_its_start_and_its_end(registry):
    def work(ctx: Context) -> None:
        ctx.progress("Halfway", done=1)

    await registry.register_tool(work)

    events = [event for event in await events_of(registry, "work", "work", {}) if event.kind.startswith("tool.")]
    assert [event.kind for event in events] == ["tool.started", "tool.progress", "tool.completed"]
    assert events[1].payload == {"call_id": events[0].payload["call_id"], "message": "Halfway", "done": 1}


async def test_session_data_and_artifacts_last_as_long_as_their_thread_and_no_other_sees_them(registry):
    async def visit(ctx: Context) -> list[str]:
        await ctx.session.set("visits", visits := await ctx.session.get("visits", 0) + 1)
        await ctx.artifacts.put(f"visit-{visits}", "Hello")
        return sorted(await ctx.artifacts.names())

    await registry.register_tool(visit)

    outputs = [(await call(registry, "visit", thread_id=thread))["output"] for thread in "aab"]
    assert outputs == [["visit-1"], ["visit-1", "visit-2"], ["visit-1"]]
