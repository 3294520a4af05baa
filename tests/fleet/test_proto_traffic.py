"""Everything that a busy fleet sends is on a subject that AsyncAPI describes, and fits that subject's schemas."""

import json
import re
from contextlib import suppress

import pytest
from jsonschema import Draft202012Validator

from hotplug.nats import api
from hotplug.types.errors import HotplugError
from hotplug.types.events import Event
from hotplug.types.payloads import PAYLOADS, parse
from hotplug.types.revisions import Change
from hotplug_cli.proto.files import generated
from tests.harness import Fleet, eventually

MANIFEST = """
chat_providers:
  default:
    type: scripted
    replies: [{tool_calls: [{name: report}, {name: fail}, {name: refund}]}, "All done."]
  mute: {type: scripted, replies: [{tool_calls: [{name: report}]}]}
aliases: {helper: "agent:broken"}
tools:
  report: {type: python, target: "parts.py:report"}
  fail: {type: python, target: "parts.py:fail"}
  hang: {type: python, target: "parts.py:hang"}
  refund: {type: python, target: "parts.py:report", approval: true}
agents:
  support: {tools: [report, fail, refund], agents: [helper]}
  broken: {model: mute, tools: [report]}
  stepper: {type: python, target: "parts.py:take_steps"}
graphs:
  works: {nodes: {a: {tool: report}, b: {tool: fail, on_error: 0}, c: {tool: report, if: "=`false`"}}, output: =a}
  fails: {nodes: {a: {agent: broken, input: Hi}}, output: =a}
  naps: {nodes: {a: {signal: go}}, output: =a}
  hangs: {nodes: {a: {tool: hang}}, output: =a}
listeners:
  deaf: {type: python, target: "parts.py:refuse", filter: {kinds: [tool.failed]}}
event_publishers:
  audit: {type: jetstream, stream: TRAFFIC, subject: traffic, filter: {level: debug}}
  picky: {type: python, target: "parts.py:refuse", filter: {kinds: [run.failed]}}
"""
CODE = """
import asyncio
from hotplug import Context
from hotplug.types.errors import EventRefused

async def report(ctx: Context) -> str:
    ctx.progress("Halfway")
    return "x" * 60_000

def fail() -> None:
    raise ValueError("No.")

async def hang() -> None:
    await asyncio.Event().wait()

async def take_steps(input, ctx):
    await ctx.step("works", lambda: 1)
    await ctx.step("fails", fail)

def refuse(given) -> None:
    raise EventRefused("No.")
"""
UNREACHED = {"agent.compacted", "agent.handoff", "agent.withheld", "model.reasoning", "retrieval.completed"} | {
    f"registry.resolve_{each}" for each in ("started", "completed", "declined")
}
SEVERAL_TOKENS = ("event_kind", "artifact")


class Description:
    """Knows only the generated files, as a client's author would."""

    def __init__(self):
        self._files = {path: json.loads(text) for path, text in generated().items()}
        self._document = self._files["asyncapi.json"]

    def channel(self, subject, namespace):
        for name, channel in self._document["channels"].items():
            address = (channel["address"] or "").replace("{namespace}", namespace).replace("{subject}", "traffic")
            pattern = re.sub(
                r"{(\w+)}", lambda each: ".+" if each[1] in SEVERAL_TOKENS else "[^.]+", address.replace(".", r"\.")
            )
            if re.fullmatch(pattern, subject):
                return name
        raise AssertionError(f"No channel describes {subject}")

    def faults(self, channel, data):
        found = []
        for name in self._document["channels"][channel]["messages"]:
            if not (path := self._document["components"]["messages"][name]["payload"].get("$ref")):
                return []
            with suppress(ValueError):
                errors = Draft202012Validator(self._files[path.removeprefix("./")]).iter_errors(json.loads(data))
                if not (messages := [f"{channel} as {name}: {error.message[:300]}" for error in errors]):
                    return []
                found += messages
        return found or [f"{channel} carried no JSON"]


async def roll_out(client):
    for end in (client.abort, client.promote):
        await client.apply({"agents": {"fresh": {"model": "mute"}}}, canary=5)
        await client.promote(50)
        await (await client.invoke("fresh", "Hi")).wait()
        await client.rollout()
        await end()


async def run_agents(client):
    run = await client.invoke("support", "Hi", thread_id="a thread", tags=["x"], metadata={"a": 1})
    await run.resume({each.id: True for each in (await run.wait()).interrupts})
    await client.run(run.run_id).result()
    for name in ("works", "fails", "stepper", "nobody"):
        with suppress(HotplugError):
            await (await client.submit(name if name != "nobody" else "agent:nobody", "Hi", admit=True)).result()
    hung = await client.invoke("hangs", "x" * 2**21)
    async for event in hung.events():
        if event.kind == "tool.started":
            await hung.cancel()
    return run.run_id


async def ask_about_waits_and_changes(client, run_id, manifest):
    waiting = await client.invoke("naps", None)
    async for event in waiting.events():
        if event.kind == "run.waiting":
            await client.signal(waiting.run_id, "go")
    failed = (await client.runs("failed", component="graph:fails")).runs[0]
    await client.run((await client.retry(failed.run_id)).run_id).wait()
    await client.score(run_id, "polite", 1)
    for ask in (client.schedules, client.usage, client.traffic, client.budgets, client.threads, client.export):
        await ask()
    await client.case(run_id)
    await client.diff(manifest)
    await client.backtest(manifest, component="agent:support")


async def ask_everything(client, run_id):
    for ask in (client.get_run, client.read_events, client.executions):
        await ask(run_id)
    await client.artifact(run_id, (await client.artifacts(run_id))[0])
    for ask in (client.thread_runs, client.thread_messages):
        await ask("a thread")
    await client.fork_thread("a thread", run_id, "a fork")
    await client.rewind_thread("a thread", run_id)
    for ask in (client.runs, client.components, client.history, client.status, client.dead_letters):
        await ask()
    await client.component("agent:support")
    await client.target("fails")
    await roll_out(client)
    await client.cancel_revision(1)
    await client.change(Change(remove=["graph:hangs"], reload=["tool:fail"]))
    with suppress(HotplugError):
        await client.change(Change(remove=["tool:report"]))
    await client.delete_run((await client.thread_runs("a thread")).runs[0].run_id)
    await client.delete_thread("a thread")
    await client.forget("a tenant")


@pytest.fixture(scope="module")
async def traffic(servers, tmp_path_factory):
    """The description, and each body with the name of its channel."""
    heard = []

    async def hear(message):
        heard.append(message)

    async def all_published():
        return not any(each["lag"] for each in (await fleet.client.status()).publishers.values())

    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), publishers=2) as fleet:
        everything = await fleet.nats.subscribe(">", cb=hear)
        await fleet.nats.flush()
        fleet.write("parts.py", CODE)
        await fleet.apply(MANIFEST)
        run_id = await run_agents(fleet.client)
        await ask_about_waits_and_changes(fleet.client, run_id, fleet.folder / "hotplug.yaml")
        await ask_everything(fleet.client, run_id)
        await eventually(all_published)
        await everything.drain()

    description, awaited, bodies = Description(), {}, []
    for message in heard:
        if message.subject.startswith((f"{fleet.namespace}.", "traffic.")):
            bodies.append((channel := description.channel(message.subject, fleet.namespace), message.data))
            awaited[message.reply] = f"{channel}.reply"
        elif message.subject in awaited and not message.subject.startswith("$JS.ACK."):
            bodies.append((awaited[message.subject], message.data))
    return description, bodies


def test_every_message_and_reply_fits_its_channel(traffic):
    description, bodies = traffic

    assert [fault for channel, data in bodies for fault in description.faults(channel, data)] == []


def test_every_payload_parses_as_its_type_and_has_no_field_that_the_type_lacks(traffic):
    events = [Event.decode(data) for channel, data in traffic[1] if channel == "events"]
    undeclared = {
        (event.kind, field)
        for event in events
        if (typed := parse(event))
        for field in event.payload.keys() - type(typed).model_fields.keys() - {"redacted"}
    }

    assert undeclared == set()


def test_that_traffic_has_a_reply_from_every_endpoint(traffic):
    assert {f"{each.name}.reply" for each in api.ENDPOINTS} - {channel for channel, _ in traffic[1]} == set()


def test_that_traffic_has_the_kinds_of_event_that_are_described_and_no_other(traffic):
    kinds = {json.loads(data)["kind"] for channel, data in traffic[1] if channel == "events"}

    assert kinds == {kind for kinds in PAYLOADS.values() for kind in kinds} - UNREACHED
