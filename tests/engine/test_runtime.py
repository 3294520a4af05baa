"""`AgentRuntime` and the agent loop, in process."""

import asyncio
import json
import threading

import pytest

from hotplug import Agent, AgentRuntime, Context, Extensions, RuntimePolicy, Scripted, errors
from hotplug.extensions.functions import FunctionTool
from hotplug.stores.memory import MemorySessionStore
from hotplug.stores.selection import Stores


class Echo:
    """Answers with all that it was sent."""

    async def stream(self, request):
        yield "|".join(message.text for message in request.messages)


def runtime_with(*calls, policy=None, **tools):
    """Its agent `a` makes `calls` at once, and then says what the last one gave."""
    extensions = Extensions()
    asked = [{"name": name, "arguments": arguments} for name, arguments in calls]
    extensions.chat_providers.register("default", Scripted(replies=[{"tool_calls": asked}, "{{result}}"]))
    for name, tool in tools.items():
        extensions.tools.register(name, tool)
    extensions.agents.register("a", Agent(tools=list(tools)))
    return AgentRuntime(extensions, policy)


async def answer(runtime, **options):
    return await (await runtime.invoke("a", "Go", **options)).result()


async def test_a_one_shot_needs_only_a_provider():
    extensions = Extensions()
    extensions.chat_providers.register("primary", Echo())
    runtime = AgentRuntime(extensions, RuntimePolicy())

    assert await runtime.run_one_shot("primary", "Hello") == "Hello"
    assert runtime.extensions() is extensions


async def test_with_no_provider_a_run_emits_its_states_and_says_what_to_register():
    runtime = AgentRuntime(Extensions())

    kinds = [event.kind async for event in runtime.stream("chat_provider:primary", "Hello")]

    assert (kinds[:2], kinds[-2:]) == (["run.started", "agent.started"], ["agent.failed", "run.failed"])
    with pytest.raises(errors.Unsupported, match="chat_providers"):
        await runtime.run_one_shot("primary", "Hello")


async def test_a_swap_reaches_the_next_run_and_not_the_one_in_flight():
    inside, leave = asyncio.Event(), asyncio.Event()

    async def wait():
        inside.set()
        await leave.wait()
        return "old"

    runtime = runtime_with(("wait", {}), wait=wait)
    in_flight = await runtime.invoke("a", "Go")
    await inside.wait()

    providers = runtime.extensions().chat_providers
    drained = asyncio.create_task(providers.drained(providers.replace("default", Echo())))
    assert await answer(runtime) == "Go"
    assert not drained.done()
    leave.set()

    assert await in_flight.result() == "old"
    await drained


async def test_tool_calls_run_at_once_up_to_the_limit_and_sync_ones_in_threads():
    meeting, running, most = threading.Barrier(3, timeout=30), set(), []

    def meet(n: int):
        running.add(n)
        most.append(len(running))
        meeting.wait()
        running.discard(n)
        return threading.current_thread() is threading.main_thread()

    runtime = runtime_with(
        *[("meet", {"n": n}) for n in range(6)], meet=meet, policy=RuntimePolicy(max_parallel_tools=3)
    )

    assert await answer(runtime) == "false"
    assert max(most) == 3


def add(a: int, b: int) -> int:
    return a + b


def broken():
    raise ValueError("no luck")


def exits():
    raise SystemExit(3)


async def cancels_itself():
    raise asyncio.CancelledError


async def hangs():
    await asyncio.Future()


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("add", {"a": "two", "b": 3}), "Error (invalid_arguments)"),
        (("add", {"a": 2, "b": 3, "c": 4}), "Error (invalid_arguments)"),
        (("add", "{not json"), "Error (invalid_arguments)"),
        (("ad", {}), "Did you mean 'add'?"),
        (("broken", {}), "ValueError: no luck"),
        (("exits", {}), "SystemExit"),
        (("cancels_itself", {}), "CancelledError"),
        (("hangs", {}), "Error (timeout)"),
        (("odd", {}), "its result is not JSON"),
    ],
)
async def test_a_tool_error_goes_back_to_the_model(call, told):
    tools = {each.__name__: each for each in (add, broken, exits, cancels_itself)}
    runtime = runtime_with(call, **tools, hangs=FunctionTool(hangs, timeout=0.01), odd=lambda: object())

    events = [event async for event in runtime.stream("a", "Go")]

    assert [event.kind for event in events].count("tool.failed") == 1
    assert told in events[-1].payload["output"]


DEEP = '{"a":' * 199 + "1" + "}" * 199
"""It parses, but would not once it is inside a stored turn."""


async def test_arguments_that_a_model_nests_too_deeply_run_nothing_and_leave_the_thread_readable():
    runtime = runtime_with(("add", json.loads(DEEP)), add=add)

    for _ in range(2):
        assert "Error (invalid_arguments)" in await (await runtime.invoke("a", "Go", thread_id="t")).result()
    assert len((await runtime.thread_messages("t")).messages) == 8


async def test_arguments_that_a_caller_nests_too_deeply_leave_the_thread_readable():
    runtime, call = runtime_with(add=add), {"id": "c", "function": {"name": "add", "arguments": DEEP}}

    await (await runtime.invoke("a", {"messages": [{"role": "assistant", "tool_calls": [call]}]}, thread_id="t")).wait()

    assert (await runtime.thread_messages("t")).messages[0].tool_calls[0].arguments == DEEP


async def test_the_log_says_where_a_tool_raised_but_not_in_what_words(caplog):
    await (await runtime_with(("broken", {}), broken=broken).invoke("a", "Go")).result()

    assert "Tool broken raised ValueError" in caplog.text
    assert f"{__file__}:{broken.__code__.co_firstlineno + 1} in broken" in caplog.text
    assert "no luck" not in caplog.text


async def test_context_reaches_tools_and_no_event_while_tags_and_metadata_reach_every_event():
    async def whoami(ctx: Context):
        return len(ctx.context["user"])

    options = {"context": {"user": "ada-lovelace"}, "tags": ["vip"], "metadata": {"app": "web"}}
    events = [event async for event in runtime_with(("whoami", {}), whoami=whoami).stream("a", "Go", **options)]

    assert events[-1].payload["output"] == "12"
    assert "ada-lovelace" not in repr(events)
    assert all((event.tags, event.metadata) == (("vip",), {"app": "web"}) for event in events)


async def test_a_thread_spans_agents_keeps_its_order_and_uses_the_registered_store():
    extensions = Extensions()
    extensions.chat_providers.register("default", Echo())
    extensions.session_stores.register("memory", store := MemorySessionStore())
    extensions.agents.register("a", Agent())
    extensions.agents.register("b", Agent(instructions="Be brief."))
    runtime = AgentRuntime(extensions)

    await runtime.invoke("a", "one", thread_id="t")
    second = await runtime.invoke("b", {"n": 2}, thread_id="t")

    assert await second.result() == 'Be brief.|one|one|{"n":2}'
    assert len(await store.turns("t")) == 2


async def test_a_busy_thread_can_reject_a_turn_or_be_taken_over_by_it():
    runtime = runtime_with(("hangs", {}), hangs=hangs)
    first = await runtime.invoke("a", "Go", thread_id="t")

    with pytest.raises(errors.ThreadBusy):
        await answer(runtime, thread_id="t", config={"if_busy": "reject"})
    second = await runtime.invoke("a", "Go", thread_id="t", config={"if_busy": "cancel"})

    assert (await first.wait()).status == "cancelled"
    await second.cancel()
    assert (await second.wait()).status == "cancelled"


@pytest.mark.parametrize(
    ("config", "error", "named"),
    [
        ({"max_model_calls": 1}, errors.LimitExceeded, "max_model_calls"),
        ({"run_timeout": 0.05}, errors.TimedOut, "run_timeout"),
    ],
)
async def test_an_invoke_can_tighten_limits_and_the_error_names_them(config, error, named):
    runtime = runtime_with(("hangs", {}), hangs=hangs if "run_timeout" in config else add)

    with pytest.raises(error, match=named):
        await answer(runtime, config=config)


async def test_an_invoke_cannot_loosen_a_limit():
    runtime = runtime_with(("add", {"a": 1, "b": 1}), add=add, policy=RuntimePolicy(max_model_calls=1))

    with pytest.raises(errors.LimitExceeded):
        await answer(runtime, config={"max_model_calls": 10})


async def test_memory_keeps_only_the_latest_finished_runs():
    runtime = runtime_with(("add", {"a": 1, "b": 1}), add=add, policy=RuntimePolicy(max_runs_in_memory=2))

    for _ in range(6):
        await answer(runtime)

    assert 2 <= len((await runtime.runs()).runs) <= 3


async def test_a_store_that_fails_fails_the_run_with_its_cause():
    class Full(MemorySessionStore):
        async def put(self, *args):
            raise OSError("disk full")

    runtime = runtime_with(("add", {"a": 1, "b": 1}), add=add)
    runtime.extensions().session_stores.register("default", Full())

    with pytest.raises(errors.HotplugError, match="disk full"):
        await answer(runtime, thread_id="t")


def test_a_later_runtime_on_the_same_extensions_does_not_inherit_the_memory_of_one_that_is_gone():
    with Extensions().pin() as pinned:
        run_stores = [Stores().overlaid(pinned).run for _ in range(5)]

    assert len(set(run_stores)) == 5
