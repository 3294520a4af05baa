"""Malformed and very large messages."""

import asyncio
import json

import pytest

from hotplug import errors
from tests.harness import Fleet, eventually
from tests.harness.workshop import Workshop

MAX_PAYLOAD = 2**20


@pytest.fixture(scope="module")
async def shop(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet")) as fleet:
        yield await Workshop(fleet).install()


@pytest.mark.parametrize(
    ("subject", "body", "cause"),
    [
        ("agent.worker", b"", "empty"),
        ("agent.worker", b"hello", "not valid JSON"),
        ("agent.worker", b'"hello"', "JSON object"),
        ("agent.worker", b'{"input": "\xff"}', "not UTF-8"),
        ("agent.worker", b'{"input": "\\ud800"}', "not valid JSON"),
        ("agent.worker", b'{"input": ' + b"[" * 101 + b"]" * 101 + b"}", "max_nesting"),
        ("agent.worker", b'{"input": ' + b"[" * 5000 + b"]" * 5000 + b"}", "too deep"),
        ("agent.worker", b'{"inptu": "x"}', "Did you mean 'input'?"),
        ("agent.worker", b'{"input": "x", "config": {"if_bussy": "wait"}}', "Did you mean 'if_busy'?"),
        ("agent.worker", b'{"input": "x", "run_id": "a.b"}', "not a valid run id"),
        ("agent.worker", b'{"input": "x", "run_id": 7}', "run_id"),
        ("agent.worker", b'{"input": "x", "thread_id": "a b"}', "invoke.agent.worker.a%20b"),
        ("agent.worker", b'{"$ref": "missing", "parts": 2}', "not stored"),
        ("agent.worker.caf%c3%a9", b'{"input": "x"}', "invoke.agent.worker.caf%C3%A9"),
        ("agent.worker.a.b", b'{"input": "x"}', "invoke.agent.worker.a%2Eb"),
        ("agent.worker." + "t" * 257, b'{"input": "x"}', "256"),
        ("agent.wroker", b'{"input": "x"}', "Did you mean 'worker'?"),
        ("agent.Worker", b'{"input": "x"}', "not a valid name"),
        ("tool.quick", b'{"input": "x"}', "<agent|graph>"),
        ("agent", b'{"input": "x"}', "<agent|graph>"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_invoke_ends_in_one_failure_that_names_the_cause_and_is_kept(shop, subject, body, cause):
    subscription = await shop.fleet.nats.subscribe(f"{shop.fleet.namespace}.events.>")
    await shop.fleet.nats.request(f"{shop.fleet.namespace}.invoke.{subject}", body, 10)

    event = json.loads((await subscription.next_msg(30)).data)
    await subscription.unsubscribe()
    await shop.drained()

    assert event["kind"] == "run.failed"
    assert cause in event["payload"]["error"]["message"]
    assert [each.id for each in (await shop.client.read_events(event["run"]["run_id"])).events] == [event["id"]]
    (letter,) = await shop.client.dead_letters(limit=1)
    assert (letter.run_id, letter.size) == (event["run"]["run_id"], len(body))


async def publish_bytes(shop, subject, body, headers=b"NATS/1.0\r\n\r\n", reply=b""):
    """As a client in C or Go can, whose strings are bytes."""
    reader, writer = await asyncio.open_connection("127.0.0.1", shop.fleet.servers.nats_port)
    line = b"%s.%s %s %d %d" % (shop.fleet.namespace.encode(), subject, reply, len(headers), len(headers + body))
    writer.write(b'CONNECT {"verbose":false,"headers":true}\r\nHPUB %s\r\n%s%s\r\nPING\r\n' % (line, headers, body))
    await reader.readuntil(b"PONG")
    writer.close()


async def test_a_subject_that_is_not_utf8_fails_its_run_and_silences_no_runtime(shop):
    await publish_bytes(shop, b"api.runs.get", b"{}", reply=b"caf\xe9")
    await publish_bytes(shop, b"invoke.agent.worker.caf\xe9", b'{"input": "x", "run_id": "latin"}')

    assert "not UTF-8" in (await eventually(lambda: shop.client.run("latin").wait())).error.message
    await shop.drained()
    assert "nats: encountered error" not in shop.fleet.runtimes[0].log


@pytest.mark.parametrize(
    "headers",
    [
        b"NATS/1.0",
        b"NATS/1.0 \xff\xff\xff \xff\r\n\r\n",
        b"NATS/1.0 408 Request Timeout\r\n\r\n",
        b"NATS/1.0\r\ntraceparent: \xff\r\n\r\n",
        b"NATS/1.0\r\nHotplug-Ticket: passed-along\r\n\r\n",
    ],
)
async def test_an_invoke_runs_whatever_its_headers(shop, headers):
    run_id = f"h{headers.hex()[-60:]}"
    await publish_bytes(shop, b"invoke.agent.worker", b'{"input": "x", "run_id": "%s"}' % run_id.encode(), headers)

    assert await eventually(lambda: shop.client.run(run_id).result()) == "x"


async def test_the_cli_lists_dead_letters_and_fails_with_the_cause(shop):
    invoked = await shop.fleet.cli("invoke", "nobody", "Hello")
    await shop.drained()

    assert (invoked.returncode, "No agent named 'nobody'" in invoked.stderr) == (1, True)
    assert "invoke.agent.nobody" in (await shop.fleet.cli("dead-letters")).stdout


async def test_a_body_with_a_byte_order_mark_is_read(shop):
    body = '\ufeff{"input": "Hello", "run_id": "bom", "tags": null}\r\n'.encode()
    await shop.fleet.nats.publish(f"{shop.fleet.namespace}.invoke.agent.worker", body)

    assert await eventually(lambda: shop.client.run("bom").result()) == "Hello"


@pytest.mark.parametrize("size", [MAX_PAYLOAD - 1500, MAX_PAYLOAD - 100, MAX_PAYLOAD + 1, 10 * MAX_PAYLOAD])
async def test_inputs_tool_results_and_outputs_around_max_payload_arrive_whole(shop, size):
    echo = await shop.client.invoke("worker", "y" * size)
    tool = await shop.start("large", context={"size": size})

    assert [event.payload["output"] async for event in echo.events() if event.kind == "run.completed"] == ["y" * size]
    assert await echo.result() == (await echo.info()).output == "y" * size
    assert [event.payload["output"] async for event in tool.events() if event.kind == "tool.completed"] == ["x" * size]
    assert len(await tool.result()) <= 50 * 1024
    (name,) = await shop.client.artifacts(tool.run_id)
    assert await shop.client.artifact(tool.run_id, name) == b"x" * size
    assert "NATS at" not in shop.fleet.runtimes[0].log


async def test_a_plain_publish_that_fills_a_message_to_the_last_byte_runs(shop):
    frame = b'{"run_id": "full", "input": "%s"}'
    await shop.fleet.nats.publish(
        f"{shop.fleet.namespace}.invoke.agent.worker", frame % (b"z" * (size := MAX_PAYLOAD - len(frame) + 2))
    )

    assert await eventually(lambda: shop.client.run("full").result()) == "z" * size


async def test_values_past_the_limit_are_refused_by_name(shop):
    with pytest.raises(errors.LimitExceeded, match="max_value_bytes"):
        await shop.client.invoke("worker", "y" * 33 * 2**20)

    assert "max_value_bytes" in await (await shop.start("large", context={"size": 33 * 2**20})).result()
