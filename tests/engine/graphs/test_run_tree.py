import io

from rich.console import Console

from hotplug import Agent, Graph
from hotplug.events.tree import RunTree, build_tree
from hotplug.testkit import EventRecorder, ScriptedModel, TestRegistry, fake_tool, tool_call
from hotplug_cli import drawing


async def events_of(name, *, cancel=False):
    recorder = EventRecorder()
    graph = Graph().node("off", tool="pay", if_=False).node("work", agent="boss").node("review", ask="=work")
    builder = (
        TestRegistry()
        .with_listener(recorder)
        .with_model("default", ScriptedModel(tool_call("clerk", input="Pay"), tool_call("pay"), "No luck", "Sorry"))
        .with_tool(fake_tool("pay", ValueError("[bold]no\x1b[2J funds")))
        .with_agent(Agent(tools=("pay",)), "clerk")
        .with_agent(Agent(agents=("clerk",)), "boss")
        .with_graph(graph, "flow")
    )
    async with builder.build() as registry:
        run = await registry.runtime.invoke(name, "Go")
        await run.wait()
        if cancel:
            await run.cancel()
            await run.wait()
    return recorder.events


async def test_the_tree_holds_nodes_children_model_calls_and_tool_calls():
    assert build_tree(await events_of("flow")).outline().splitlines() == [
        "root run: flow",
        "  node: off",
        "  node: work",
        "    child run: boss",
        "      model: default",
        "      tool: clerk",
        "        child run: clerk",
        "          model: default",
        "          tool: pay",
        "          model: default",
        "      model: default",
        "  node: review",
    ]


async def test_what_is_open_pauses_with_the_root_and_is_cancelled_with_it():
    for cancel, status in ((False, "interrupted"), (True, "cancelled")):
        root = build_tree(await events_of("flow", cancel=cancel))
        assert [span.status for span in (root, *root.children)] == [status, "skipped", "completed", status]


async def test_a_growing_tree_tells_which_span_each_event_changed():
    tree = RunTree()
    changes = [(span.label, span.status) for event in await events_of("boss") if (span := tree.add(event))]
    assert changes[2:4] == [("model: default", "running"), ("model: default", "completed")]
    assert tree.root.usage["output_tokens"] == 3


async def test_a_childs_own_events_give_its_tree():
    events = await events_of("boss")
    child = next(event.run.run_id for event in events if event.run.parent_run_id)
    assert [span.name for span in build_tree(each for each in events if each.run.run_id == child).walk()] == [
        "clerk",
        "default",
        "pay",
        "default",
    ]


async def test_the_drawing_shows_an_error_as_plain_text():
    console = Console(file=io.StringIO(), width=200)
    console.print(drawing.tree(await events_of("boss")))
    (line,) = [line for line in console.file.getvalue().splitlines() if "tool: pay  failed" in line]
    assert line.endswith("tool_error: ValueError: [bold]no [2J funds")
