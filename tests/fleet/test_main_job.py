"""One published message, and what follows from it, for a caller who has only a NATS client."""

import json

import pytest

from tests.harness import Fleet, eventually

MANIFEST = """
chat_providers:
  default:
    type: scripted
    replies: [{tool_calls: [{name: add, arguments: {a: 2, b: 3}}]}, {text: "The sum is {{result}}."}]
tools:
  add: {type: python, target: "tools.py:add"}
agents:
  adder: {tools: [add]}
event_publishers:
  audit: {type: jetstream, stream: AUDIT_NAME, subject: audit-NAME, filter: {kinds: ["tool.*", "run.*"]}}
"""


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), runtimes=2, publishers=1) as fleet:
        fleet.write("tools.py", "def add(a: int, b: int) -> int:\n    return a + b\n")
        await fleet.apply(MANIFEST.replace("NAME", fleet.namespace))
        yield fleet


async def ask(fleet, name, **body):
    return json.loads((await fleet.nats.request(f"{fleet.namespace}.api.{name}", json.dumps(body).encode(), 10)).data)


async def watch(fleet, run_id, subject, body):
    """Publishes an invoke, and returns the live events up to the run's ending."""
    subscription = await fleet.nats.subscribe(f"{fleet.namespace}.events.{run_id}.>")
    await fleet.nats.publish(f"{fleet.namespace}.invoke.{subject}", json.dumps(body).encode())
    events = []
    while not events or events[-1]["kind"] not in ("run.completed", "run.failed"):
        message = await subscription.next_msg(30)
        events.append(json.loads(message.data))
        assert message.subject == f"{fleet.namespace}.events.{events[-1]['run']['root_run_id']}.{events[-1]['kind']}"
    await subscription.unsubscribe()
    return events


async def audited(fleet, run_id):
    """What the publisher's stream has of a run, up to its ending."""
    subscription = await fleet.nats.jetstream().subscribe(f"audit-{fleet.namespace}.{run_id}.>", ordered_consumer=True)
    events = []
    while not events or events[-1]["kind"] != "run.completed":
        events.append(json.loads((await subscription.next_msg(30)).data))
    await subscription.unsubscribe()
    return events


async def test_the_publishers_stream_gets_the_events_that_its_filter_matches(fleet):
    events = await watch(fleet, "r0", "agent.adder", {"input": "2 + 3?", "run_id": "r0"})

    assert await audited(fleet, "r0") == [event for event in events if event["kind"].startswith(("tool.", "run."))]


async def test_a_plain_publish_streams_the_tool_call_and_each_token(fleet):
    events = await watch(fleet, "r1", "agent.adder", {"input": "2 + 3?", "run_id": "r1"})

    by_kind = {event["kind"]: event for event in events}
    assert by_kind["tool.started"]["payload"]["arguments"] == {"a": 2, "b": 3}
    assert by_kind["tool.completed"]["payload"]["output"] == 5
    assert by_kind["tool.completed"]["component"] == "tool:add"
    assert [event["payload"]["text"] for event in events if event["kind"] == "model.delta"] == [
        "The ",
        "sum ",
        "is ",
        "5.",
    ]
    assert [event["id"] for event in events] == [f"r1.1.{seq}" for seq in range(1, len(events) + 1)]


async def test_replay_gives_what_live_gave_and_the_record_has_the_output(fleet):
    events = await watch(fleet, "r2", "agent.adder.t9", {"input": "2 + 3?", "run_id": "r2", "tags": ["x"]})

    assert (await ask(fleet, "runs.events", run_id="r2"))["events"] == events
    page = await ask(fleet, "runs.events", run_id="r2", after="r2.1.2", limit=3)
    assert (page["events"], page["more"]) == (events[2:5], True)
    record = await ask(fleet, "runs.get", run_id="r2")
    assert (record["status"], record["output"], record["error"], record["thread_id"]) == (
        "completed",
        "The sum is 5.",
        None,
        "t9",
    )


async def test_a_run_with_no_id_gets_one_from_its_message(fleet):
    events = await watch(fleet, "*", "agent.adder", {"input": "2 + 3?"})

    assert (await ask(fleet, "runs.get", run_id=events[0]["run"]["run_id"]))["status"] == "completed"


async def test_a_request_confirms_that_the_invoke_is_stored(fleet):
    reply = await fleet.nats.request(f"{fleet.namespace}.invoke.agent.adder", b'{"input": "", "run_id": "r3"}', 10)

    assert json.loads(reply.data)["seq"] > 0
    assert await eventually(lambda: fleet.client.run("r3").result()) == "The sum is 5."


async def test_an_unknown_run_is_a_refusal_with_no_run_id(fleet):
    reply = await ask(fleet, "runs.get", run_id="nope")

    assert list(reply) == ["error"]
    assert reply["error"]["code"] == "not_found"


async def test_the_client_gives_the_events_and_the_output(fleet):
    run = await fleet.client.invoke("adder", "2 + 3?", thread_id="a thread.with * odd > characters é")

    events = [event async for event in run.events()]
    assert (events[0].kind, events[-1].kind) == ("run.started", "run.completed")
    assert events[0].run.thread_id == "a thread.with * odd > characters é"
    assert await run.result() == "The sum is 5."
    assert [event async for event in fleet.client.run(run.run_id).events()] == events


async def test_a_late_replica_takes_up_the_revision_with_its_code(fleet):
    first = fleet.runtimes
    late = await fleet.add("runtime")
    for runtime in first:
        assert await runtime.stop() == 0

    run = await fleet.client.invoke("adder", "2 + 3?")

    assert await run.result() == "The sum is 5."
    assert await fleet.owner(run.run_id) is late


async def test_a_caller_who_meant_only_to_wait_can_still_read_every_event(fleet):
    waited_for = await fleet.client.invoke("adder", "2 + 3?", endings_only=True)
    followed = await fleet.client.invoke("adder", "2 + 3?", endings_only=True)

    assert await waited_for.result() == "The sum is 5."
    deltas = [event.payload["text"] async for event in followed.events() if event.kind == "model.delta"]
    assert "".join(deltas) == "The sum is 5."
