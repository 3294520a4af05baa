"""Each type of publisher in a fleet with two publisher replicas, and changes to their entries."""

import json
from itertools import count

import pytest
from nats.js.errors import NotFoundError
from redis.asyncio import Redis

from hotplug import Manifest
from hotplug.types.errors import ChangeRefused
from hotplug.types.revisions import Change
from tests.harness import Fleet, eventually, free_port
from tests.plugins.publishers.support import SECRET, Receiver, in_redis, in_stream, logged, made_up, messages, of_run

AGENTS = """
chat_providers:
  default:
    type: scripted
    replies: [{tool_calls: [{name: add, arguments: {a: 2, b: 3}}]}, {text: "The sum is {{result}}."}]
  echo: {type: scripted, replies: [Done]}
tools:
  add: {type: python, target: "parts.py:add"}
agents:
  adder: {tools: [add]}
  echo: {model: echo}
"""
CODE = """
import asyncio, os
from hotplug.types.errors import EventRefused

def add(a: int, b: int) -> int:
    return a + b

FAILURES = [SystemExit(1), asyncio.CancelledError(), ValueError("No.")]

async def flaky(events):
    if FAILURES:
        raise FAILURES.pop()

def leaky(events, key):
    raise ValueError(f"{key} was refused")

async def held(events, path):
    with open(path, "a") as file:
        file.writelines(f"{event.kind}\\n" for event in events)
    while not os.path.exists(f"{path}.go"):
        await asyncio.sleep(0.01)

def picky(events, path):
    if any(event.kind == "tool.started" for event in events):
        raise EventRefused("No tools, please.")
    with open(path, "a") as file:
        file.writelines(f"{event.kind}\\n" for event in events)
"""
ENDINGS = {"kinds": ["run.completed"]}
_NUMBERS = count()


@pytest.fixture(scope="module")
async def shared(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), publishers=2, env={"HOOK_SECRET": SECRET}) as fleet:
        fleet.write("parts.py", CODE)
        await fleet.apply(AGENTS)
        yield fleet


@pytest.fixture
async def fleet(shared):
    yield shared
    if names := (await shared.client.status()).publishers:
        await shared.client.change(Change(remove=[f"event_publisher:{name}" for name in names]))


@pytest.fixture
def stream(shared):
    """A name for a stream, and for its subject."""
    return f"{shared.namespace}-{next(_NUMBERS)}"


def jetstream(stream, **entry):
    return {"type": "jetstream", "stream": stream, "subject": stream} | entry


def webhook(url, **entry):
    return {"type": "webhook", "url": url, "secret": "${HOOK_SECRET}"} | entry


async def publishers(fleet, *, dry_run=False, **entries):
    return await fleet.apply({"event_publishers": entries}, dry_run=dry_run)


async def facts(fleet, name):
    return (await fleet.client.status()).publishers[name]


async def drained(fleet):
    async def idle():
        status = await fleet.client.status()
        return not status.in_flight and not any(each["lag"] for each in status.publishers.values())

    await eventually(idle)


async def run(fleet, agent="adder", input="2 + 3?"):
    await (started := await fleet.client.invoke(agent, input)).result()
    return started.run_id


async def delivered(fleet, agent="adder", input="2 + 3?"):
    run_id = await run(fleet, agent, input)
    await drained(fleet)
    return run_id


async def test_a_stream_exists_when_apply_returns_and_gets_the_filtered_events(fleet, stream):
    await publishers(fleet, audit=jetstream(stream, filter={"kinds": ["tool.*", "run.*"]}))
    assert await messages(fleet.nats, stream) == []

    run_id = await delivered(fleet)

    stored, kinds = (
        await messages(fleet.nats, stream),
        ["run.started", "tool.started", "tool.completed", "run.completed"],
    )
    wanted = [event for event in await logged(fleet.client, run_id) if event["kind"] in kinds]
    assert [json.loads(each.data) for each in stored] == wanted
    assert [each.subject for each in stored] == [f"{stream}.{run_id}.{kind}" for kind in kinds]


async def test_a_dry_run_creates_no_stream(fleet, stream):
    applied = await publishers(fleet, dry_run=True, audit=jetstream(stream))

    assert [each.service for each in applied.verdicts].count("publisher") == 2
    with pytest.raises(NotFoundError):
        await messages(fleet.nats, stream)


async def test_a_changed_entry_updates_its_stream_and_filters_the_next_run(fleet, stream):
    await publishers(fleet, audit=jetstream(stream, filter=ENDINGS, max_msgs=50))
    await delivered(fleet)

    await publishers(fleet, audit=jetstream(stream, filter={"kinds": ["run.started"]}, max_age=90, max_bytes="1MiB"))

    config = (await fleet.nats.jetstream().stream_info(stream)).config
    assert (config.max_age, config.max_bytes, config.max_msgs) == (90, 2**20, -1)
    await delivered(fleet)
    assert [event["kind"] for event in await in_stream(fleet.nats, stream)] == ["run.completed", "run.started"]


async def test_a_stream_outlives_its_entry_and_gets_nothing_more(fleet, stream):
    await publishers(fleet, audit=jetstream(stream, filter=ENDINGS))
    before = await delivered(fleet)

    await fleet.client.change(Change(remove=["event_publisher:audit"]))
    await delivered(fleet)
    await publishers(fleet, audit=jetstream(stream, filter=ENDINGS))
    after = await delivered(fleet)

    assert [event["run"]["run_id"] for event in await in_stream(fleet.nats, stream)] == [before, after]


async def test_two_publishers_on_one_stream_do_not_drop_each_others_events(fleet, stream):
    await publishers(fleet, **{name: jetstream(stream, subject=f"{stream}.{name}", filter=ENDINGS) for name in "ab"})

    run_id = await delivered(fleet)

    subjects = sorted(each.subject for each in await messages(fleet.nats, stream))
    assert subjects == [f"{stream}.{name}.{run_id}.run.completed" for name in "ab"]


async def test_a_deleted_stream_is_made_again(fleet, stream):
    await publishers(fleet, audit=jetstream(stream, filter=ENDINGS))
    await fleet.nats.jetstream().delete_stream(stream)

    await delivered(fleet)

    assert len(await messages(fleet.nats, stream)) == 1


async def test_events_outside_any_run_are_published_too(fleet, stream):
    await publishers(fleet, audit=jetstream(stream, filter={"kinds": ["registry.*"]}))
    await drained(fleet)

    (message,) = await messages(fleet.nats, stream)
    assert message.subject == f"{stream}._.registry.component_registered"


@pytest.mark.parametrize("rest", ["", ".events", ".api.runs", ".invoke", ".outbox.log", ".refused"])
async def test_a_subject_that_overlaps_the_fleets_is_refused(fleet, stream, rest):
    with pytest.raises(ChangeRefused, match="overlaps"):
        await publishers(fleet, audit=jetstream(stream, subject=fleet.namespace + rest))


async def test_a_free_subject_within_the_namespace_works(fleet, stream):
    await publishers(fleet, audit=jetstream(stream, subject=f"{fleet.namespace}.audit", filter=ENDINGS))

    await delivered(fleet)

    assert len(await messages(fleet.nats, stream)) == 1


async def test_someone_elses_stream_is_refused_and_left_alone(fleet, stream):
    before = await fleet.nats.jetstream().add_stream(name=stream, subjects=[f"{stream}.orders.*"])

    with pytest.raises(ChangeRefused, match="no publisher of this fleet made it"):
        await publishers(fleet, audit=jetstream(stream))
    with pytest.raises(ChangeRefused, match=f"overlaps the subjects of the stream {stream}"):
        await publishers(fleet, audit=jetstream(stream + "x", subject=stream))

    assert (await fleet.nats.jetstream().stream_info(stream)).config == before.config


@pytest.mark.parametrize(
    ("entry", "cause"), [({"retention": "workqueue"}, "cannot be changed"), ({"replicas": 3}, "cluster")]
)
async def test_a_change_that_the_server_would_not_take_is_refused(fleet, stream, entry, cause):
    await publishers(fleet, audit=jetstream(stream))

    with pytest.raises(ChangeRefused, match=cause):
        await publishers(fleet, audit=jetstream(stream, **entry))


async def test_an_event_too_large_for_nats_goes_there_by_reference_and_whole_to_redis(fleet, servers, stream):
    wanted = {"kinds": ["agent.started"]}
    to_redis = {"type": "redis_stream", "stream": stream, "filter": wanted}
    await publishers(fleet, audit=jetstream(stream, filter=wanted, format="cloudevents"), copy=to_redis)

    await delivered(fleet, "echo", large := "x" * 2**21)

    assert [each["data"]["payload"] for each in await in_stream(fleet.nats, stream)] == [{"$ref": "runs.events"}]
    async with Redis.from_url(servers.redis_url) as redis:
        assert [event["payload"]["input"] == large for event in await in_redis(redis, stream)] == [True]


async def test_a_redis_stream_keeps_its_newest_entries(fleet, servers, stream):
    await publishers(fleet, copy={"type": "redis_stream", "stream": stream, "max_length": 3})
    await drained(fleet)

    run_id = await delivered(fleet)

    async with Redis.from_url(servers.redis_url) as redis:
        assert await in_redis(redis, stream) == (await logged(fleet.client, run_id))[-3:]


async def test_a_redis_that_is_down_or_a_key_of_another_type_is_refused(fleet, servers, stream):
    entry = {"type": "redis_stream", "stream": stream}
    async with Redis.from_url(servers.redis_url) as redis:
        await redis.set(stream, "text")

    with pytest.raises(ChangeRefused, match="holds a string"):
        await publishers(fleet, copy=entry)
    with pytest.raises(ChangeRefused, match="Redis at"):
        await publishers(fleet, copy=entry | {"url": f"redis://127.0.0.1:{free_port()}"})


async def test_two_healthy_replicas_send_a_webhook_each_event_once_and_in_order(fleet):
    async with Receiver() as receiver:
        await publishers(fleet, hook=webhook(receiver.url))

        run_ids = [await run(fleet) for _ in range(10)]
        await drained(fleet)

    for run_id in run_ids:
        assert of_run(receiver.accepted, run_id) == await logged(fleet.client, run_id)


async def test_a_failed_delivery_is_repeated_without_those_before_it(fleet):
    statuses = [503, 500]
    async with Receiver(
        lambda event: statuses.pop() if event["kind"] == "tool.started" and statuses else 200
    ) as receiver:
        await publishers(fleet, hook=webhook(receiver.url))

        run_id = await delivered(fleet)

    assert not statuses
    assert of_run(receiver.accepted, run_id) == await logged(fleet.client, run_id)


async def test_a_run_that_the_target_keeps_failing_holds_up_no_other(fleet):
    async with Receiver(lambda event: 500 if event["run"]["run_id"] == "stuck" else 200) as receiver:
        await publishers(fleet, hook=webhook(receiver.url, filter=ENDINGS))
        await (await fleet.client.invoke("adder", "", run_id="stuck")).result()
        await eventually(lambda: receiver.deliveries)

        run_id = await run(fleet)

        await eventually(lambda: of_run(receiver.accepted, run_id))


async def test_status_shows_a_failing_target_until_a_change_mends_it(fleet):
    async def problem():
        return (await facts(fleet, "hook"))["problem"]

    async def mended():
        return await facts(fleet, "hook") == {"lag": 0, "refused": 0, "last_refusal": None, "problem": None}

    async with Receiver(lambda event: 404) as wrong, Receiver() as right:
        await publishers(fleet, hook=webhook(wrong.url, filter=ENDINGS))
        run_id = await run(fleet)
        assert await eventually(problem) == "The endpoint answered 404."
        assert (await facts(fleet, "hook"))["lag"] >= 1

        await publishers(fleet, hook=webhook(right.url, filter=ENDINGS))

        await eventually(mended)
    assert [event["run"]["run_id"] for event in right.accepted] == [run_id]


async def test_a_function_that_refuses_one_event_of_a_batch_gets_the_rest(fleet, tmp_path):
    entry = {"type": "python", "target": "parts.py:picky", "options": {"path": str(tmp_path / "kinds")}}
    await publishers(fleet, picky=entry | {"filter": {"kinds": ["tool.*", "run.*"]}})

    await delivered(fleet)

    assert (tmp_path / "kinds").read_text().split() == ["run.started", "tool.completed", "run.completed"]
    shown = (await fleet.cli("status", "--json")).stdout
    assert json.loads(shown)["publishers"]["picky"]["refused"] == 1
    assert "(tool.started): No tools, please." in shown


async def test_whatever_a_function_raises_it_is_tried_again_and_the_service_lives(fleet):
    await publishers(fleet, flaky={"type": "python", "target": "parts.py:flaky", "filter": ENDINGS})

    await delivered(fleet)

    logs = "".join(service.log for service in fleet.live("publisher"))
    assert all(f"will try again. {name}" in logs for name in ("ValueError", "CancelledError", "SystemExit"))
    assert len(fleet.live("publisher")) == 2


async def test_a_secret_in_a_functions_failure_reaches_neither_status_nor_the_log(fleet):
    entry = {"type": "python", "target": "parts.py:leaky", "options": {"key": "${HOOK_SECRET}"}, "filter": ENDINGS}
    await publishers(fleet, leaky=entry)

    async def problem():
        return (await facts(fleet, "leaky"))["problem"]

    await run(fleet)

    assert await eventually(problem) == "ValueError: [redacted] was refused"
    assert not any(SECRET in service.log for service in fleet.services)


async def test_a_jetstream_publisher_works_in_process(fleet, stream, monkeypatch):
    monkeypatch.setenv("HOTPLUG_NATS_URL", fleet.servers.nats_url)
    event = made_up()

    async with await Manifest({"event_publishers": {"audit": jetstream(stream)}}).into_extensions(queue=True) as built:
        await built.event_publishers.get("audit").publish([event, event])

    assert await in_stream(fleet.nats, stream) == [event.model_dump(mode="json")]


async def test_a_delayed_runs_wait_is_published_before_it_starts(fleet):
    async with Receiver() as receiver:
        await publishers(fleet, hook=webhook(receiver.url))
        run = await fleet.client.invoke("echo", "Hi", delay="1h")

        def kinds():
            return [event["kind"] for event in of_run(receiver.accepted, run.run_id)]

        assert await eventually(kinds) == ["run.waiting"]
        await run.cancel()
        await eventually(lambda: "run.cancelled" in kinds())
        assert kinds().count("run.waiting") == 1


async def test_a_run_whose_id_was_reused_during_a_slow_delivery_is_published_too(fleet, tmp_path):
    got = tmp_path / "got"
    entry = {"type": "python", "target": "parts.py:held", "options": {"path": str(got)}, "filter": ENDINGS}
    await fleet.apply({"event_publishers": {"held": entry}})
    await (await fleet.client.invoke("echo", "First", run_id="reused")).result()
    await eventually(lambda: got.exists() and got.read_text())

    await fleet.client.delete_run("reused")
    await (await fleet.client.invoke("echo", "Second", run_id="reused")).result()
    (tmp_path / "got.go").touch()

    await eventually(lambda: got.read_text().count("run.completed") == 2)
