"""Turns on a thread, cancels and approvals, on three replicas."""

import asyncio
import json
import os
import pty
import subprocess
from itertools import pairwise

import pytest

from hotplug import Client, errors
from tests.harness import Fleet, eventually
from tests.harness.fleet import HOTPLUG
from tests.harness.workshop import Workshop, kinds


@pytest.fixture(scope="module")
async def shop(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), runtimes=3, slots=4) as fleet:
        yield await Workshop(fleet).install()


async def history(shop, thread_id):
    return [
        (message.role, message.text) for message in (await shop.client.thread_messages(thread_id, limit=1000)).messages
    ]


async def test_200_turns_run_in_order_take_no_slot_and_delay_no_other_thread(shop):
    first = await shop.start("gate", thread_id="busy")
    for number in range(200):
        body = json.dumps({"input": f"n{number}", "run_id": f"turn{number}"}).encode()
        await shop.fleet.nats.publish(f"{shop.fleet.namespace}.invoke.agent.worker.busy", body)
    await eventually(lambda: shop.client.get_run("turn199"))

    assert await (await shop.start("quick", thread_id="other")).result() == "v1"
    assert {
        run.status for run in (await shop.client.thread_runs("busy", limit=200)).runs if run.run_id != first.run_id
    } == {"queued"}
    shop.open(first)
    await shop.client.run("turn199").result()

    assert [text for role, text in await history(shop, "busy") if role == "user"][1:] == [
        f"n{number}" for number in range(200)
    ]
    logs = [(await shop.client.read_events(f"turn{number}")).events for number in range(200)]
    assert all(earlier[-1].time <= later[0].time for earlier, later in pairwise(logs))


async def test_a_flood_on_one_thread_past_the_servers_default_cap_starves_no_other(servers, tmp_path):
    async with Fleet(servers, tmp_path, slots=100) as fleet:
        shop = await Workshop(fleet).install()
        await shop.start("gate", thread_id="flood")
        for _ in range(1100):
            await fleet.nats.publish(f"{fleet.namespace}.invoke.agent.worker.flood", b'{"input": "x"}')
        await fleet.nats.flush()

        other = await shop.start("quick", thread_id="other")

        assert await asyncio.wait_for(other.result(), 60) == "v1"


async def test_a_turn_can_ask_to_be_rejected_while_the_thread_is_busy(shop):
    first = await shop.start("gate", thread_id="reject")
    with pytest.raises(errors.ThreadBusy, match=first.run_id):
        await (await shop.start(thread_id="reject", config={"if_busy": "reject"})).result()
    shop.open(first)
    await first.result()

    for _ in range(10):
        assert await (await shop.start("quick", thread_id="reject", config={"if_busy": "reject"})).result() == "v1"
    assert len(await history(shop, "reject")) == 4 * 11


async def test_a_turn_can_cancel_the_one_in_progress_whose_text_stays_marked_incomplete(shop):
    first = await shop.client.invoke("worker", "ramble", thread_id="barge")
    async for event in first.events():
        if event.kind == "model.delta":
            break

    await (await shop.client.invoke("worker", "Stop", thread_id="barge", config={"if_busy": "cancel"})).result()

    assert (await first.info()).status == "cancelled"
    messages = (await shop.client.thread_messages("barge")).messages
    assert [(each.text, each.incomplete) for each in messages] == [
        ("ramble", False),
        ("So far ", True),
        ("Stop", False),
        ("Stop", False),
    ]


async def test_sending_a_run_id_again_starts_nothing_and_disturbs_nothing(shop):
    run = await shop.start("gate", thread_id="twice")
    await shop.at_gate(run)
    again = await shop.start("quick", thread_id="twice", run_id=run.run_id, config={"if_busy": "cancel"})
    later = await shop.start("quick", thread_id="twice")
    await eventually(later.info)
    shop.open(run)

    assert (await run.result(), await again.result(), await later.result()) == ("v1", "v1", "v1")
    assert await (await shop.start("quick", thread_id="twice", run_id=run.run_id)).result() == "v1"
    with pytest.raises(errors.Conflict, match="another target, thread or owner"):
        await shop.start("quick", run_id=run.run_id)
    await shop.drained()
    assert shop.done(run) == ["gate"]
    assert kinds(await shop.log(run), "run.") == ["run.started", "run.completed"]


async def test_cancel_stops_children_starts_no_further_tool_and_leaves_a_whole_history(shop):
    run = await shop.start("child", "quick", thread_id="cancel")
    await shop.at_gate(run)

    await run.cancel()
    shop.open(run)

    with pytest.raises(errors.Cancelled):
        await run.result()
    log = await shop.log(run)
    child = next(event.run.run_id for event in log if event.run.parent_run_id)
    assert (kinds(log, "run."), shop.done(run)) == (["run.started", "run.cancelled"], ["gate"])
    assert (await shop.client.get_run(child)).status == "cancelled"
    assert {event.run.run_id for event in (await shop.client.read_events(child)).events} == {child}
    assert [role for role, _ in await history(shop, "cancel")] == ["user", "assistant", "tool"]


async def test_closing_a_client_ends_its_readers_with_an_error_and_not_the_run(shop):
    async def read(events):
        return [event async for event in events]

    async with Client(settings=shop.client.settings) as client:
        run = await client.invoke("worker", [["gate"]])
        readers = [asyncio.create_task(read(events)) for events in (run.events(), client.events())]
        await shop.at_gate(run)

    for reader in readers:
        with pytest.raises(errors.InvalidRequest, match="client"):
            await asyncio.wait_for(reader, 30)
    shop.open(run)
    assert await shop.client.run(run.run_id).result() == "v1"


async def test_a_waiting_turn_and_a_paused_run_are_cancelled_at_once(shop):
    paused = await shop.start("refund", thread_id="line")
    await paused.wait()
    first, waiting = await shop.start("gate", thread_id="line"), await shop.start("quick", thread_id="line")
    await eventually(waiting.info)

    for run in (waiting, paused):
        await run.cancel()
        assert (await run.wait()).status == "cancelled"
    shop.open(first)
    await first.result()
    await shop.drained()

    assert shop.done(waiting) == shop.done(paused) == []
    assert kinds(await shop.log(waiting)) == ["run.cancelled"]
    assert "Pending" not in str(await history(shop, "line"))


async def test_a_cancel_that_comes_before_its_invoke_is_found_by_it(shop):
    await shop.client.cancel("early")

    run = await shop.start("quick", run_id="early")

    assert ((await run.wait()).status, shop.done(run)) == ("cancelled", [])


async def test_all_runs_of_a_revision_can_be_cancelled(shop):
    old = [await shop.start("gate"), await shop.start("refund")]
    await asyncio.gather(shop.at_gate(old[0]), old[1].wait())
    revision = (await old[0].info()).revision
    await shop.client.reload("tool:quick")
    new = await shop.start("gate")
    await shop.at_gate(new)

    assert (await shop.fleet.cli("cancel", "--revision", revision)).returncode == 0

    shop.open(new)
    assert [(await run.wait()).status for run in (*old, new)] == ["cancelled", "cancelled", "completed"]


async def test_approvals_come_in_parts_in_any_order_and_twice(shop):
    run = await shop.start(["refund", "refund", "quick"])
    first, second = (await run.wait()).interrupts
    assert (first.payload["tool"], shop.done(run)) == ("refund", ["quick"])
    await shop.drained()

    denial = {"approved": False, "by": "ada", "reason": "Too large"}
    await run.resume({second.id: denial})
    await run.resume({second.id: denial})
    assert [each.id for each in (await run.wait()).interrupts] == [first.id]
    with pytest.raises(errors.Conflict):
        await run.resume({second.id: True})
    with pytest.raises(errors.InvalidRequest, match="true, false"):
        await run.resume({first.id: "yes"})
    with pytest.raises(errors.NotFound, match=first.id):
        await run.resume({"nope": True})
    await run.resume({first.id: True})

    assert await run.result() == "v1 Error (denied): The call was denied by ada, and did not run. Reason: Too large v1"
    assert shop.done(run) == ["quick", "quick"]
    assert (await run.resume({first.id: True})).answers[second.id] == denial


async def test_answers_that_race_are_all_taken(shop):
    run = await shop.start(["refund"] * 6)

    await asyncio.gather(*(run.resume({each.id: True}) for each in (await run.wait()).interrupts))

    assert await run.result() == " ".join(["v1"] * 6)
    assert len(shop.done(run)) == 6


async def test_a_paused_turn_does_not_block_its_thread_and_joins_the_history_on_its_own_revision(shop):
    paused = await shop.start("refund", thread_id="pause")
    (interrupt,) = (await paused.wait()).interrupts
    await (await shop.client.invoke("worker", "Hello?", thread_id="pause")).result()
    assert (await history(shop, "pause"))[2][1].startswith("Pending")
    assert paused.run_id in (await shop.fleet.cli("runs", "--status", "interrupted")).stdout
    await shop.install("v2")

    await paused.resume({interrupt.id: True})

    assert await paused.result() == "v1"
    assert (await history(shop, "pause"))[2:] == [
        ("tool", "v1"),
        ("assistant", "v1"),
        ("user", "Hello?"),
        ("assistant", "Hello?"),
    ]
    await shop.install("v1")


async def test_the_cli_asks_for_approval_at_a_terminal_and_resumes_from_a_script(shop):
    terminal, stdin = pty.openpty()
    os.write(terminal, b"n\nNot today\n")
    options = {"stdin": stdin, "capture_output": True, "text": True, "env": os.environ | shop.fleet.env, "timeout": 60}
    asked = await asyncio.to_thread(subprocess.run, [*HOTPLUG, "invoke", "worker", '[["refund"]]'], **options)
    os.close(terminal), os.close(stdin)
    assert "Approve?" in asked.stderr
    assert "Not today" in asked.stdout

    paused = await shop.fleet.cli("invoke", "worker", '[["refund"]]', "--run-id", "scripted")
    assert "hotplug resume scripted" in paused.stderr
    assert (await shop.fleet.cli("resume", "scripted", "--approve")).stdout == "v1\n"


async def test_the_cli_does_not_offer_approval_as_the_answer_to_a_question(shop):
    await shop.fleet.apply({"graphs": {"asking": {"nodes": {"colour": {"ask": "Which colour?"}}}}})
    run = await shop.client.invoke("asking", {})
    (question,) = (await run.wait()).interrupts

    refused = await shop.fleet.cli("resume", run.run_id, "--approve")

    assert f"Pass --answer ID=VALUE. Open interrupts: {question.id}." in refused.stderr
    await run.cancel()
    await run.wait()


async def test_deleting_a_thread_removes_its_history_runs_events_data_and_artifacts(shop):
    runs = [await shop.start("keep", thread_id="gone"), await shop.start("keep", "gate", thread_id="gone")]
    await shop.at_gate(runs[1])
    with pytest.raises(errors.ThreadBusy):
        await shop.client.delete_thread("gone")
    shop.open(runs[1])
    assert await runs[1].result() == "2 v1"
    assert await shop.client.artifact(runs[0].run_id, "note.txt") == b"kept"
    page = await shop.client.thread_runs("gone", limit=1)
    assert len((await shop.client.thread_runs("gone", after=page.next)).runs) == 1
    assert (await shop.client.thread_messages("gone", limit=1)).next == 1
    assert "tool: 2" in (await shop.fleet.cli("threads", "messages", "gone")).stdout
    await shop.drained()

    assert json.loads((await shop.fleet.cli("threads", "delete", "gone", "--json")).stdout) == {"runs": 2}

    assert (await history(shop, "gone"), (await shop.client.thread_runs("gone")).runs) == ([], [])
    with pytest.raises(errors.NotFound):
        await shop.log(runs[0])
    fresh = await shop.start(thread_id="gone")
    await fresh.result()
    assert await shop.client.artifacts(fresh.run_id) == []
    assert await (await shop.start("keep", thread_id="gone")).result() == "1"
