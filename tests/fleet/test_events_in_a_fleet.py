"""Listeners, redactors and transformers from a manifest, on real runtimes."""

import json

import pytest

from hotplug import errors
from tests.events.support import payloads
from tests.harness import Fleet, eventually

CODE = """
import asyncio
from pathlib import Path
from hotplug import Completion, ToolCall, Usage

def lookup(user: str) -> dict:
    return {"name": "Ada", "email": "ada@example.com", "card": "4111"}

def to_file(event, path):
    with Path(path).open("a") as file:
        print(event.model_dump_json(), file=file)

def broken(event):
    "Always fails."
    raise OSError("no disk")

async def stalled(event):
    await asyncio.Event().wait()

def without_cards(event):
    "Drops the card."
    event.payload["output"].pop("card")
    return event.payload

class Stalling:
    "Stalls once."

    prices = {"input": 1_000_000, "output": 0}

    async def stream(self, request):
        if request.index == 0:
            yield ToolCall(name="lookup", arguments={"user": "u7"})
        else:
            yield "Once upon a time. The"
            if not Path("stalled").exists():
                Path("stalled").touch()
                await asyncio.Event().wait()
            yield " end."
        yield Completion(usage=Usage(input_tokens=10, output_tokens=3))

class Calls:
    "Counts calls."

    id = "calls"
    count = 0

    async def transform(self, event):
        self.count += 1
        return [{"count": self.count}]
"""
MANIFEST = """
chat_providers:
  default: {type: scripted, replies: [{tool_calls: [{name: lookup, arguments: {user: u7}}]}, "{{result}}"]}
  stalling: {type: python, target: "parts.py:Stalling"}
tools:
  lookup: {type: python, target: "parts.py:lookup", emits: [user.found]}
agents:
  support: {tools: [lookup]}
  teller: {model: stalling, tools: [lookup]}
graphs:
  flow:
    nodes:
      who: {tool: lookup, input: {user: =input}}
      story: {agent: teller, input: =who.name}
listeners:
  safe: {type: python, target: "parts.py:to_file", options: {path: ../heard.jsonl}, redact: summary}
  out: {type: stdout, filter: {kinds: [tool.*]}}
  flaky: {type: python, target: "parts.py:broken", filter: {tags: [flaky]}}
  audit: {type: python, target: "parts.py:broken", filter: {tags: [audited]}, required: true}
  stalled: {type: python, target: "parts.py:stalled", filter: {tags: [stalled]}, capacity: 2}
redactors:
  emails: {type: rules, keys: [email], filter: {tags: [private]}}
  cards: {type: python, target: "parts.py:without_cards", filter: {kinds: [tool.completed], tags: [private]}}
transformers:
  tools: {type: tool_timeline}
  agents: {type: agent_tree}
  text: {type: token_text}
  state: {type: graph_diff}
  usage: {type: usage}
  counter: {type: python, target: "parts.py:Calls", filter: {kinds: [model.completed]}}
"""


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), runtimes=2) as fleet:
        fleet.write("parts.py", CODE)
        await fleet.apply(MANIFEST)
        yield fleet


async def logged(fleet, **options):
    run = await fleet.client.invoke("support", "Who is u7?", **options)
    return run, [event async for event in run.events()]


def heard(fleet, **fields):
    lines = (fleet.folder / "heard.jsonl").read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if fields.items() <= (event | event["run"]).items()]


async def test_a_listener_hears_the_log_in_order_under_its_own_redaction(fleet):
    run, events = await logged(fleet)

    await eventually(lambda: heard(fleet, run_id=run.run_id, kind="run.completed"))
    assert [event["id"] for event in heard(fleet, run_id=run.run_id)] == [event.id for event in events]
    assert "Ada" not in str(heard(fleet))
    assert f"{run.run_id} tool.completed   tool:lookup" in (await fleet.owner(run.run_id)).log


async def test_every_runtimes_listeners_hear_the_registry(fleet):
    await logged(fleet)
    await fleet.apply({"agents": {"extra": {}}})

    await eventually(lambda: len(heard(fleet, kind="registry.component_registered", component="agent:extra")) == 2)


async def test_discovery_gives_each_components_docstring_and_the_kinds_of_its_events(fleet):
    found = {each.id: each for each in await fleet.client.components()}

    assert {each.id: each.description for each in found.values() if each.description} == {
        "chat_provider:stalling": "Stalls once.",
        "listener:audit": "Always fails.",
        "listener:flaky": "Always fails.",
        "redactor:cards": "Drops the card.",
        "transformer:counter": "Counts calls.",
    }
    assert found["transformer:counter"].events == ("view.calls", "listener.failed")
    assert {"tool.completed", "user.found"} <= set(found["tool:lookup"].events)
    assert await fleet.client.component("tools:lookup") == found["tool:lookup"]
    assert await fleet.client.populated_categories() == 10
    with pytest.raises(errors.ComponentNotFound, match=r"Known: graph:flow\.$"):
        await fleet.client.component("graph:nothing_like_it_at_all")


async def test_only_a_required_listener_fails_its_run(fleet):
    _, events = await logged(fleet, tags=["flaky"])
    run, _ = await logged(fleet, tags=["audited"])

    assert [event.component for event in events if event.kind == "listener.failed"] == ["listener:flaky"]
    assert events[-1].kind == "run.completed"
    with pytest.raises(errors.ListenerFailure, match="no disk"):
        await run.result()


async def test_drops_show_in_the_fleets_status(fleet):
    _, events = await logged(fleet, tags=["stalled"])

    async def dropped():
        replicas = (await fleet.client.status()).replicas
        return sum(each.details.get("dropped_events", {}).get("listener:stalled", 0) for each in replicas)

    assert 0 < await eventually(dropped) <= len(events) - 3


async def test_redactors_change_the_stored_events_and_not_the_result(fleet):
    run, _ = await logged(fleet, tags=["private"])

    [shown] = payloads((await fleet.client.read_events(run.run_id)).events, "tool.completed")
    assert (shown["output"], shown["redacted"]) == ({"name": "Ada", "email": "[redacted]"}, True)
    assert json.loads(await run.result()) == {"name": "Ada", "email": "ada@example.com", "card": "4111"}


async def test_every_view_is_right_after_a_takeover(fleet):
    run = await fleet.client.invoke("flow", "u7")
    owner = await eventually(lambda: fleet.owner(run.run_id))
    async for event in run.events():
        if event.kind == "view.text":
            owner.kill()
    events = (await fleet.client.read_events(run.run_id)).events

    assert (events[-1].kind, events[-1].attempt) == ("run.completed", 2)
    assert [row["status"] for row in payloads(events, "view.tools")] == ["running", "completed"] * 2
    assert [row["path"][-1] for row in payloads(events, "view.agents")] == ["flow", "teller", "teller", "flow"]
    assert [each["patch"][0]["path"] for each in payloads(events, "view.state")] == ["/input", "/who", "/story"]
    assert [each["count"] for each in payloads(events, "view.calls")] == [1, 2]
    total, used = payloads(events, "view.usage")[-1], events[-1].payload["usage"]
    assert (total["usage"], total["cost"]) == (used, used["input_tokens"])
    pieces = payloads(events, "view.text")
    [lost] = [each["call_id"] for each in pieces if each["status"] == "discarded"]
    assert "".join(each["text"] for each in pieces if each["call_id"] != lost) == "Once upon a time. The end."
