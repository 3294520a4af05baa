import asyncio
import socket

import pytest

from hotplug import Agent, Context, EventFilter, Graph, Scripted, ToolDescriptor
from hotplug.stores.memory import MemorySessionStore
from hotplug.testkit import EventRecorder
from hotplug.types import errors
from tests.harness import eventually


def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


def calling(tool, **arguments):
    return Scripted(replies=[{"tool_calls": [{"name": tool, "arguments": arguments}]}, "{{result}}"])


@pytest.fixture
async def adder(registry):
    await registry.register_tool(add, tags=["maths"])
    await registry.register_model("default", calling("add", a=2, b=3))
    await registry.register_agent("adder", Agent(tools=["add"], display_name="The adder", description="Sums."))
    return registry


async def test_what_is_registered_can_be_invoked(adder):
    await adder.register_graph("flow", Graph(nodes={"sum": {"agent": "adder", "input": "=input"}}, output="=sum"))

    assert (await adder.agent("adder").invoke("2 + 3?"), await adder.graph("flow").invoke("2 + 3?")) == ("5", "5")


class BadSchema:
    descriptor = ToolDescriptor(name="bad", parameters={"type": "objekt"})

    async def call(self, arguments, ctx): ...


def no_schema(connection: socket.socket): ...


@pytest.mark.parametrize(
    ("error", "act"),
    [
        (errors.DuplicateComponent, lambda registry: registry.register_tool(add)),
        (errors.ComponentNotFound, lambda registry: registry.replace("tool:sub", add)),
        (errors.ComponentNotFound, lambda registry: registry.remove("tool:sub")),
        (errors.ComponentNotFound, lambda registry: registry.reload("add")),
        (errors.ComponentNotFound, lambda registry: registry.component("tool:sub")),
        (errors.ComponentNotFound, lambda registry: registry.agent("nobody")),
        (errors.InvalidName, lambda registry: registry.register_tool(add, "Add Numbers")),
        (errors.InvalidName, lambda registry: registry.register("add", add)),
        (errors.InvalidSchema, lambda registry: registry.register_tool(no_schema)),
        (errors.InvalidSchema, lambda registry: registry.register_tool(BadSchema())),
        (errors.MissingDependency, lambda registry: registry.register_agent("b", Agent(tools=["sub"]))),
        (
            errors.MissingDependency,
            lambda registry: registry.register_agent("b", type("Mine", (Agent,), {})(model="x")),
        ),
        (errors.MissingDependency, lambda registry: registry.remove("tool:add")),
        (errors.TypeMismatch, lambda registry: registry.register_model("other", object())),
        (errors.TypeMismatch, lambda registry: registry.register_tool(3, "three")),
        (errors.InvalidManifest, lambda registry: registry.register_tool(add, "b", options={"c": 1})),
        (errors.NotFound, lambda registry: registry.rollback(9)),
    ],
)
async def test_a_refusal_has_its_own_type_and_changes_nothing(adder, error, act):
    with pytest.raises(error):
        await act(adder)

    assert [each.number for each in await adder.history()] == [3, 2, 1]
    assert await adder.agent("adder").invoke("") == "5"


async def test_a_component_can_go_together_with_what_needs_it(adder):
    await adder.remove("tool:add", "agent:adder")

    assert [each.id for each in await adder.components()] == ["chat_provider:default"]


async def test_a_locked_registry_refuses_changes_until_it_is_unlocked(adder):
    await adder.lock()
    for change in (adder.register_tool(add, "b"), adder.reload("tool:add"), adder.rollback()):
        with pytest.raises(errors.RegistrationLocked):
            await change
    await adder.unlock()

    assert (await adder.register_tool(add, "b")).committed


async def test_discovery_describes_each_component(adder):
    agent, model, tool = await adder.components()

    assert (agent.id, agent.kind, agent.display_name, agent.description) == (
        "agent:adder",
        "agent",
        "The adder",
        "Sums.",
    )
    assert agent.dependencies == ("chat_provider:default", "tool:add")
    assert {"invoke", "stream"} <= set(agent.run_modes)
    assert "model.delta" in model.events
    assert (tool.display_name, tool.description, tool.tags) == ("Add", "Adds.", ("maths",))
    assert (list(tool.input_schema["properties"]), tool.output_schema) == (["a", "b"], {"type": "integer"})
    assert await adder.components("tools") == await adder.components("tool") == [tool]


async def test_repointing_an_alias_is_a_swap(registry):
    models = {name: {"type": "scripted", "replies": [name]} for name in ("small", "large")}
    await registry.apply({"chat_providers": models, "aliases": {"default": "chat_provider:small"}, "agents": {"a": {}}})
    assert await registry.agent("a").invoke("") == "small"

    await registry.replace("alias:default", "chat_provider:large")

    assert await registry.agent("a").invoke("") == "large"
    assert (await registry.component("chat_provider:default")).id == "chat_provider:large"
    with pytest.raises(errors.MissingDependency):
        await registry.remove("alias:default")


async def test_a_toolset_that_gains_a_name_which_its_agent_has_is_refused(adder):
    class Tools:
        def __init__(self, name):
            self.tools = lambda: [type("One", (BadSchema,), {"descriptor": ToolDescriptor(name=name)})()]

    await adder.register_tool(Tools("sub"), "more")
    await adder.replace("agent:adder", Agent(tools=["add", "more"]))

    with pytest.raises(errors.DuplicateComponent, match="offered as 'add'"):
        await adder.replace("tool:more", Tools("add"))


async def test_all_eleven_registry_events_are_emitted(adder):
    async def resolver(name, ctx):
        return add

    await adder.register_listener(recorder := EventRecorder(EventFilter(kinds=["registry.*"], level="debug")))
    await adder.register("resolver:any", resolver)
    await adder.register("alias:sum", "agent:adder")
    await adder.reload("tool:add")
    await adder.agent("sum").invoke("", config={"tools": ["extra"]})
    await adder.remove("resolver:any")
    with pytest.raises(errors.DuplicateComponent):
        await adder.register_tool(add)

    steps = [f"{what}_{when}" for what in ("lookup", "resolve", "instantiate") for when in ("started", "completed")]
    assert {event.kind.removeprefix("registry."): event.level for event in recorder.events} == {
        **dict.fromkeys(["component_registered", "component_replaced", "component_removed"], "info"),
        **dict.fromkeys([*steps, "alias_resolved"], "debug"),
        "validation_failed": "warning",
    }


async def test_debug_events_are_not_made_until_something_asks(adder):
    events = [event async for event in adder.agent("adder").stream("")]

    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert not [event for event in events if event.kind.startswith("registry.")]


async def test_a_listener_may_make_a_change_of_its_own(registry):
    async def mirror(event):
        if event.component == "tool:add":
            await registry.register("alias:plus", "tool:add")

    await registry.register_listener(mirror)
    await registry.register_tool(add)

    await eventually(lambda: "plus" in registry.extensions.aliases)
    assert (await registry.component("tool:plus")).id == "tool:add"


async def test_concurrent_changes_all_take_effect(registry):
    applied = await asyncio.gather(*(registry.register_tool(add, f"add{n}") for n in range(10)))

    assert sorted(each.revision for each in applied) == list(range(1, 11))
    assert len(registry.extensions.tools) == 10


async def test_rollback_undoes_the_last_real_change_as_a_new_revision(adder):
    await adder.replace("tool:add", lambda a, b: a * b)
    await adder.reload("tool:add")
    await adder.lock()
    await adder.unlock()

    assert (await adder.rollback()).revision == 8
    assert await adder.agent("adder").invoke("") == "5"
    await adder.rollback(4)
    assert await adder.agent("adder").invoke("") == "6"
    await adder.rollback(0)
    assert await adder.components() == []


async def test_a_new_registry_has_nothing_to_roll_back(registry):
    with pytest.raises(errors.NotFound, match="nothing to roll back"):
        await registry.rollback()


async def test_entries_stay_unless_pruned_and_a_dry_run_commits_nothing(adder):
    manifest = {"context_adapters": {"note": {"type": "static", "text": "Hi"}}}

    dry = await adder.apply(manifest, prune=True, dry_run=True)
    assert (dry.committed, len(dry.differences), len(await adder.components())) == (False, 4, 3)
    await adder.apply(manifest)
    assert len(await adder.components()) == 4
    await adder.apply(manifest, prune=True)
    assert [each.id for each in await adder.components()] == ["context_adapter:note"]


async def test_applying_the_same_again_in_another_order_is_no_change(registry):
    await registry.apply({"chat_providers": {"default": {"type": "scripted", "replies": ["a"]}}})

    assert not (await registry.apply({"chat_providers": {"default": {"replies": ["a"], "type": "scripted"}}})).committed


async def test_editing_a_mapping_that_was_applied_makes_a_change(registry):
    manifest = {"chat_providers": {"default": {"type": "scripted", "replies": ["old"]}}, "agents": {"a": {}}}
    await registry.apply(manifest)

    manifest["chat_providers"]["default"]["replies"][0] = "new"
    await registry.apply(manifest)

    assert await registry.agent("a").invoke("") == "new"


async def test_one_and_true_are_different_values(registry):
    def given(value):
        return [value]

    await registry.register("resource:a", given, options={"value": 1})
    await registry.replace("resource:a", given, options={"value": True})

    assert registry.extensions.resources.get("a")[0] is True


async def test_a_default_store_that_an_entry_needs_is_in_memory_in_process(registry):
    async def models(ctx: Context):
        return await ctx.component("embedding_store:default").models()

    await registry.register_tool(models, uses=["embedding_store:default"])
    await registry.register_model("default", calling("models"))
    await registry.register_agent("a", Agent(tools=["models"]))

    assert await registry.agent("a").invoke("") == "[]"


async def test_a_second_store_with_no_default_is_refused(registry):
    await registry.register("session_store:a", MemorySessionStore())

    with pytest.raises(errors.MissingDependency, match="name one 'default'"):
        await registry.register("session_store:b", MemorySessionStore())


async def test_components_that_are_reloaded_together_still_share_their_module(registry, write):
    file = write("state.py", "class Pool: ...\nfirst = second = Pool()")
    names = ("first", "second")
    await registry.apply({"resources": {name: {"type": "python", "target": f"{file}:{name}"} for name in names}})
    old = registry.extensions.resources.get("first")

    await registry.reload("resource:first", "resource:second")

    assert registry.extensions.resources.get("first") is registry.extensions.resources.get("second") is not old


@pytest.mark.parametrize(
    ("agent", "error", "cause"),
    [
        ("Agent(tools=['helper'], agents=['helper'])", errors.DuplicateComponent, "both be offered"),
        ("Agent(agents=['coded'])", errors.InvalidManifest, "need each other"),
    ],
)
async def test_an_agent_built_in_code_is_checked_like_one_in_a_manifest(registry, write, agent, error, cause):
    file = write("agents.py", f"from hotplug import Agent\ncoded = {agent}")
    await registry.register_model("default", Scripted(replies=["Hi"]))
    await registry.register_tool(lambda: None, "helper")
    await registry.register_agent("helper", Agent())

    with pytest.raises(error, match=f"agent:coded.*{cause}"):
        await registry.register_agent("coded", {"type": "python", "target": f"{file}:coded"})


async def test_a_negative_revision_is_not_found(registry):
    await registry.register_model("default", Scripted(replies=["Hi"]))

    with pytest.raises(errors.NotFound, match="no revision -2"):
        await registry.rollback(-2)


async def test_closing_in_the_middle_of_a_change_leaves_nothing_open(registry):
    opening, states = asyncio.Event(), []

    async def pool():
        opening.set()
        for _ in range(50):
            await asyncio.sleep(0)
        states.append("open")
        yield object()
        states.append("closed")

    change = asyncio.create_task(registry.register("resource:pool", pool))
    await opening.wait()
    await registry.aclose()
    await change

    assert states == ["open", "closed"]
