from typing import Literal

import pytest
import yaml
from pydantic import BaseModel

from hotplug import Graph, Manifest, errors
from hotplug.testkit import TestRegistry, fake_tool
from hotplug_cli.drawing import mermaid


class Folder(BaseModel):
    name: str
    inside: list["Folder"] = []


def search(q: str, limit: int = 5, order: Literal["new", "old"] = "new") -> list[str]: ...
def count() -> int: ...
def browse(folder: Folder | None = None) -> Folder: ...


class Forge:
    def tools(self):
        return [fake_tool("open", "opened"), fake_tool("close", "closed")]


PLAN = {"type": "object", "properties": {"query": {"type": "string"}, "pages": {"type": "integer"}}}


def with_nodes(nodes):
    manifest = {
        "chat_providers": {"default": {"type": "scripted", "replies": ["Hello"]}},
        "agents": {"writer": {}, "planner": {"output_schema": PLAN}},
        "graphs": {
            "g": {"nodes": yaml.safe_load(f"{{{nodes}}}")},
            "typed": {"nodes": {"a": {"ask": "?"}}, "input_schema": {"type": "integer"}},
        },
    }
    builder = TestRegistry().with_manifest(manifest).with_tool(search).with_tool(count).with_tool(browse)
    return builder.with_tool(Forge(), "forge").build()


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ("", "at least one node"),
        ("a: {tool: serch}", r"nodes.a.tool: It needs tool:serch.*Did you mean 'search'"),
        ("a: {tool: forge}", "offers 2 tools, so write forge.NAME"),
        ("a: {tool: forge.opn}", "Did you mean 'open'"),
        ("a: {graph: g}", "need each other"),
        ("plan: {ask: x}, b: {ask: =plam.query}", r"nodes.b.ask: Unknown name 'plam'.*Did you mean 'plan'"),
        ("a: {ask: '=length(nope) || input'}", "Unknown name 'nope'"),
        ("a: {ask: =item}", "only under `each`"),
        ("a: {ask: x, each: [1], if: =item}", "Unknown name 'item'"),
        ("a: {ask: '=@'}", "name them"),
        ("a: {ask: '=input.n > 3'}", "not valid JMESPath"),
        ("a: {ask: '='}", "not valid JMESPath"),
        ("a: {ask: '=lenght(input)'}", "Did you mean 'length'"),
        ("a: {ask: '=join(input)'}", "takes 2"),
        ("a: {ask: =b}, b: {ask: x, after: a}", "wait for each other: . → . → ."),
        ("a: {ask: x, after: [z]}", "no node 'z'"),
        ("input: {ask: x}", "graph's input"),
        ("a/b: {ask: x}", "not a valid name"),
        ("a: {tool: count, agent: writer}", "has tool and agent"),
        ("a: {input: 1}", "has none"),
        ("a: {tool: count, retyr: 1}", "Did you mean 'retry'"),
        ("a: {tool: count, until: =result}", "only with `max`"),
        ("a: {tool: count, limit: 2}", "only with `each`"),
        ("a: {ask: x, retry: 2}", "only with `tool`"),
        ("a: {tool: count, if: input.ok}", "Start it with ="),
        ("a: {ask: x, schema: {type: nothing}}", "Not a valid JSON Schema"),
    ],
)
async def test_a_faulty_graph_is_refused_with_its_fault(nodes, complaint):
    with pytest.raises(errors.HotplugError, match=complaint):
        await with_nodes(nodes)


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ("a: {tool: search}", "lacks the required key 'q'"),
        ("a: {tool: search, input: {q: x, page: 2}}", r"input.page: .*no such key"),
        ("a: {tool: search, input: {q: 7}}", r"input.q: .*integer, where string"),
        ("a: {tool: search, input: {q: x, order: best}}", "not one of"),
        ("n: {tool: count}, a: {tool: search, input: {q: =n}}", "integer, where string"),
        ("w: {agent: writer}, a: {tool: search, input: =w}", "string, where object"),
        ("w: {agent: writer}, a: {tool: search, input: {q: =w.query}}", "unless it has an output_schema"),
        ("p: {agent: planner}, a: {tool: search, input: {q: =p.pages}}", "integer, where string"),
        ("n: {tool: count}, a: {ask: x, each: =n}", "integer, where array"),
        ("s: {tool: search, input: {q: x}}, a: {graph: typed, each: =s}", "string, where integer"),
        ("f: {tool: browse}, a: {graph: typed, input: '=f.inside[0].name'}", "string, where integer"),
        ("a: {tool: browse, input: {folder: {name: x, inside: [{name: 1}]}}}", r"folder.inside.0.name"),
        ("q: {ask: x, schema: {type: boolean}}, a: {graph: typed, input: =q}", "boolean, where integer"),
    ],
)
async def test_an_input_that_cannot_fit_is_refused(nodes, complaint):
    with pytest.raises(errors.TypeMismatch, match=complaint) as refusal:
        await with_nodes(nodes)
    assert "incompatible state type" in str(refusal.value)


@pytest.mark.parametrize(
    "nodes",
    [
        "a: {tool: search, input: =input}",
        "p: {agent: planner}, a: {tool: search, input: {q: =p.query, limit: =p.unlisted}}",
        "n: {tool: count, if: =input}, a: {graph: typed, input: =n}",
        "n: {tool: count, on_error: none}, a: {tool: search, input: {q: =n}}",
        "n: {tool: count}, a: {tool: search, input: {q: =to_string(n)}}",
        "f: {tool: browse}, a: {tool: browse, input: {folder: =f}}",
        "a: {ask: '=input.rows[?size > `1`].name | sort_by(@, &key)[0:2]'}",
        "my-node: {ask: x}, result: {ask: '=\"my-node\"'}, b: {ask: =result}",
        "a: {ask: {password: '${NOT_A_REFERENCE}'}}",
    ],
)
async def test_what_may_fit_is_accepted(nodes):
    async with with_nodes(nodes) as registry:
        assert (await registry.component("graph:g")).topology["nodes"]


async def test_a_tool_cannot_change_under_a_graph_that_it_would_break():
    def count() -> str: ...

    async with with_nodes("n: {tool: count}, a: {graph: typed, input: =n}") as registry:
        with pytest.raises(errors.TypeMismatch, match="graph:g"):
            await registry.replace("tool:count", count)


async def test_a_node_picks_one_tool_of_a_set():
    async with with_nodes("a: {tool: forge.close}") as registry:
        assert await registry.graph("g").invoke(None) == {"a": "closed"}


def test_the_builder_yields_the_manifests_data():
    written = {
        "nodes": {
            "review": {"ask": "=input", "schema": {"type": "object"}},
            "post": {"tool": "publish", "if": "=review.ok", "after": ["review"], "on_error": None},
        },
        "output": "=post",
    }
    graph = Graph().node("review", ask="=input", schema={"type": "object"})
    graph = graph.node("post", tool="publish", if_="=review.ok", after=["review"], on_error=None).returns("=post")
    assert Manifest({"graphs": {"g": graph}}).entries["graph:g"] == written
    assert graph == Graph.model_validate(written)


def test_the_builder_refuses_a_second_node_of_one_name():
    with pytest.raises(errors.DuplicateComponent):
        Graph().node("a", ask=1).node("a", ask=2)


async def test_discovery_gives_the_topology_and_mermaid_draws_it():
    async with with_nodes("""end: {agent: writer}, b: {tool: count, if: "=end == '\\"<b>'"}""") as registry:
        descriptor = await registry.component("graph:g")
    assert descriptor.dependencies == ("agent:writer", "tool:count")
    assert descriptor.topology["edges"] == [["end", "b"]]
    assert descriptor.topology["nodes"][0] == {"name": "end", "kind": "agent", "target": "writer"}
    assert mermaid(descriptor).splitlines() == [
        "flowchart TD",
        '    n0(["end<br>agent writer"])',
        """    n1["b<br>tool count<br>if: =end == '#34;#60;b#62;'"]""",
        "    n0 -.-> n1",
    ]


async def test_mermaid_draws_the_nodes_that_wait():
    async with with_nodes("a: {ask: Why}, b: {sleep: 1h}, c: {signal: paid}") as registry:
        lines = mermaid(await registry.component("graph:g")).splitlines()
    assert lines[1:] == ['    n0{{"a<br>ask"}}', '    n1{{"b<br>sleep"}}', '    n2{{"c<br>signal"}}']
