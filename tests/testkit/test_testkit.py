import subprocess
import sys
from importlib.resources import files

import pytest

from hotplug import Agent, Graph, errors
from hotplug.testkit import (
    EventRecorder,
    ScriptedModel,
    TestRegistry,
    fake_agent,
    fake_graph,
    fake_tool,
    fake_toolset,
    tool_call,
)

MANIFEST = """
chat_providers:
  default: {type: openai, model: big, api_key: "${ABSENT_KEY}", base_url: "http://127.0.0.1:1/v1"}
tools:
  greet: {type: python, target: "tools.py:greet"}
  refund: {type: python, target: "tools.py:refund", approval: true, options: {key: "${ABSENT_KEY}"}}
agents:
  support: {tools: [greet, refund]}
session_stores:
  default: {type: redis}
event_publishers:
  audit: {type: jetstream, stream: AUDIT, subject: audit}
"""


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "tools.py").write_text("def greet(name: str):\n    return f'Hello, {name}'\ndef refund(key): ...\n")
    (tmp_path / "hotplug.yaml").write_text(MANIFEST)
    return tmp_path / "hotplug.yaml"


async def support_run(output="ok"):
    recorder = EventRecorder()
    registry = await (
        TestRegistry()
        .with_listener(recorder)
        .with_tool(fake_tool("lookup_user", output))
        .with_agent(fake_agent("support_agent"))
        .build()
    )
    await registry.agent("support_agent").invoke("Hello")
    return recorder


async def test_a_fake_agent_calls_the_fake_tools():
    recorder = await support_run()
    recorder.saw("agent.started").saw("tool.started").saw("tool.completed").saw("agent.completed")


async def test_the_recorder_has_the_ending_as_soon_as_the_call_returns():
    assert (await support_run()).events[-1].kind == "run.completed"


async def test_a_second_run_gives_the_same_bytes():
    first, second = await support_run(), await support_run()
    assert [event.encode() for event in first.events] == [event.encode() for event in second.events]
    assert first.events[-1].id == "run-1.1.6"


async def test_parallel_branches_and_models_give_the_same_bytes_too():
    async def events():
        recorder = EventRecorder()
        graph = Graph().node("m", agent="writer", each=["a", "b"]).node("t", tool="lookup")
        builder = TestRegistry().with_listener(recorder).with_graph(graph, "g").with_tool(fake_tool("lookup"))
        async with builder.with_agent(Agent(), "writer").with_model("default", ScriptedModel("a b", "c")).build() as it:
            await it.graph("g").invoke(None)
        return [event.encode() for event in recorder.events]

    assert await events() == await events()


async def test_an_assertion_out_of_order_fails_and_shows_what_happened():
    recorder = await support_run()
    with pytest.raises(AssertionError) as failure:
        recorder.saw("tool.completed").saw("tool.started", "tool:*")
    lines = str(failure.value).splitlines()
    assert lines[0] == "Did not see tool.started tool:* after tool.completed. What happened:"
    assert [line.split()[:3] for line in lines if line.startswith(">")] == [[">", "tool.completed", "tool:lookup_user"]]
    assert any(line.startswith("  tool.started") for line in lines)


async def test_an_assertion_checks_payload_fields():
    recorder = await support_run({"tier": "gold"})
    recorder.saw("tool.completed", output={"tier": "gold"}).never_saw("tool.*")
    with pytest.raises(AssertionError, match="Did not see"):
        recorder.saw("tool.completed", output="other")
    with pytest.raises(AssertionError, match="should not have happened"):
        recorder.never_saw("tool.*")


async def test_a_snapshot_is_written_on_request_and_shows_a_difference(tmp_path, monkeypatch):
    file = tmp_path / "snapshots" / "support.txt"
    with pytest.raises(AssertionError, match="HOTPLUG_UPDATE_SNAPSHOTS=1"):
        (await support_run()).assert_snapshot(file)
    with monkeypatch.context() as patch:
        patch.setenv("HOTPLUG_UPDATE_SNAPSHOTS", "1")
        (await support_run()).assert_snapshot(file)
    (await support_run()).assert_snapshot(file)
    with pytest.raises(AssertionError, match=r'\+run-1 tool.completed .*"changed"'):
        (await support_run("changed")).assert_snapshot(file)


async def test_a_fake_graph_passes_through_its_nodes():
    recorder, graph = EventRecorder(), fake_graph("retrieval", str.upper, nodes=["search", "rerank"])
    async with TestRegistry().with_listener(recorder).with_graph(graph).build() as registry:
        assert await registry.graph("retrieval").invoke("q") == "Q"
    assert graph.calls == ["q"]
    assert recorder.tree().outline() == "root run: retrieval\n  node: search\n  node: rerank"


async def test_a_manifest_runs_with_its_own_tools_and_no_servers_or_secrets(manifest):
    model = ScriptedModel(tool_call("greet", name="Ada"), "{{result}}")
    async with TestRegistry().with_manifest(manifest).with_model("default", model).build() as registry:
        assert await registry.agent("support").invoke("Hi", thread_id="t") == "Hello, Ada"
    assert [tool.name for tool in model.requests[0].tools] == ["greet", "refund"]


async def test_a_model_that_was_not_replaced_says_how_to(manifest):
    async with TestRegistry().with_manifest(manifest).build() as registry:
        with pytest.raises(errors.ProviderError, match=r"with_model\('default'"):
            await registry.agent("support").invoke("Hi")


async def test_a_replaced_tool_still_needs_its_approval(manifest):
    refund, model = fake_tool("refund"), ScriptedModel(tool_call("refund", amount=5), "Done")
    builder = TestRegistry().with_manifest(manifest).with_model("default", model).with_tool(refund)
    async with builder.build() as registry:
        run = await registry.agent("support").start("Refund me")
        (approval,) = (await run.wait()).interrupts
        assert refund.calls == []
        await run.resume({approval.id: True})
        await run.result()
    assert refund.calls == [{"amount": 5}]


async def test_embeddings_stand_in_by_shared_words():
    manifest = {"embedding_providers": {"default": {"type": "openai", "model": "e", "api_key": "${ABSENT_KEY}"}}}
    async with TestRegistry().with_manifest(manifest).build() as registry:
        vectors = await registry.extensions.get("embedding_provider:default").embed(["Red fox.", "red", "blue"])
    assert [sum(a * b for a, b in zip(vectors[0], other, strict=True)) for other in vectors] == [2, 1, 0]


@pytest.mark.parametrize(("replies", "complaint"), [((), "0 replies and 1 calls"), (("a", "b"), r"Unused: \['b'\]")])
async def test_a_surprise_call_or_a_leftover_reply_fails_the_test(replies, complaint):
    builder = TestRegistry().with_model("default", ScriptedModel(*replies)).with_agent(Agent(), "a")
    with pytest.raises(AssertionError, match=complaint):
        async with builder.build() as registry:
            await (await registry.agent("a").start("Hi")).wait()


def test_the_starter_projects_test_passes(tmp_path):
    for source in files("hotplug_cli").joinpath("starter").iterdir():
        if source.is_file():
            (tmp_path / source.name).write_bytes(source.read_bytes())
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "1 passed" in done.stdout, done.stdout


FILES = {
    "tools": {"files": {"type": "mcp", "command": "./absent"}},
    "graphs": {"show": {"nodes": {"text": {"tool": "files.read"}}, "output": "=text"}},
}


@pytest.mark.parametrize("fields", [{}, {"only": ["ad", "move"], "prefix": "re"}])
async def test_a_manifest_whose_graph_calls_an_mcp_server_loads_and_says_how_to_fake_it(fields):
    manifest = FILES | {"tools": {"files": FILES["tools"]["files"] | fields}}
    async with TestRegistry().with_manifest(manifest).build() as registry:
        with pytest.raises(errors.ToolError, match=r"fake_toolset\('files'"):
            await registry.graph("show").invoke({})


async def test_a_fake_toolset_replaces_an_mcp_server():
    files = fake_toolset("files", fake_tool("read", "Dear Ada"), fake_tool("write"))
    async with TestRegistry().with_manifest(FILES).with_tool(files).build() as registry:
        assert await registry.graph("show").invoke({}) == "Dear Ada"
