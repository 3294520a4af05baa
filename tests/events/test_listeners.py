import asyncio
import json

import pytest

from hotplug import AgentRuntime, EventFilter, Extensions, Scripted, errors
from hotplug.events.inbox import DROPPED, Delivery, Inbox
from hotplug.testkit import EventRecorder
from tests.events.support import ANSWER, an_event, logged, payloads, support
from tests.harness import eventually

RUNS = EventFilter(kinds=["run.*", "agent.*", "model.*", "tool.*", "listener.*"])


class Gated:
    """Hears nothing until it is opened."""

    def __init__(self):
        self.gate, self.entered, self.heard = asyncio.Event(), asyncio.Event(), []

    async def __call__(self, event):
        self.entered.set()
        await self.gate.wait()
        self.heard.append(event)


def broken(event):
    raise ValueError("no disk")


async def test_a_listener_has_heard_the_whole_log_in_order_when_the_result_arrives():
    async with support() as registry:
        await registry.register_listener(recorder := EventRecorder(RUNS))
        run = await registry.agent("support").start("Hi")
        await run.result()
        heard = list(recorder.events)

        assert heard == [event async for event in run.events()]


async def test_an_entrys_filter_replaces_the_listeners_own():
    async with support() as registry:
        await registry.register_listener(recorder := EventRecorder(RUNS), filter=EventFilter(kinds=["tool.*"]))
        await logged(registry)

    assert [event.kind for event in recorder.events] == ["tool.started", "tool.completed"]


async def test_a_bare_function_on_the_facade_is_a_listener_and_closing_waits_for_it():
    extensions, heard = Extensions(), []

    async def slow(event):
        await asyncio.sleep(0.001)
        heard.append(event.kind)

    extensions.chat_providers.register("primary", Scripted(replies=["Hello there"]))
    extensions.listeners.register("slow", slow)
    async with AgentRuntime(extensions) as runtime:
        await runtime.run_one_shot("primary", "Hi")

    assert (heard[0], heard[-1]) == ("run.started", "run.completed")


async def test_a_stalled_listener_delays_neither_the_run_nor_another_listener():
    async with support() as registry:
        await registry.register_listener(stalled := Gated(), filter=RUNS)
        await registry.register_listener(recorder := EventRecorder(RUNS))
        _, events = await logged(registry)

        assert (recorder.events, stalled.heard) == (events, [])
        stalled.gate.set()
    assert stalled.heard == events


async def test_a_listener_gets_one_event_at_a_time_across_runs():
    inside, most = 0, 0

    async def listener(event):
        nonlocal inside, most
        most = max(most, inside := inside + 1)
        await asyncio.sleep(0)
        inside -= 1

    async with support() as registry:
        await registry.register_listener(listener)
        await asyncio.gather(*(logged(registry) for _ in range(10)))

    assert most == 1


@pytest.mark.parametrize(
    ("when_full", "kept", "failures"),
    [("drop_oldest", [0, 4, 5], 0), ("drop_newest", [0, 1, 2], 0), ("fail", [0, 1, 2], 3)],
)
async def test_a_full_queue_follows_its_policy_and_counts_what_it_drops(when_full, kept, failures):
    listener, failed, name = Gated(), [], f"listener:{when_full}"
    async with Inbox(name, listener, Delivery(capacity=2, when_full=when_full)) as inbox:
        for seq in range(6):
            await inbox.put(an_event(seq=seq), lambda mailbox, event, error: failed.append(error.code))
            await listener.entered.wait()
        listener.gate.set()

    assert [event.seq for event in listener.heard] == kept
    assert (inbox.dropped, DROPPED[name], failed) == (3, 3, ["event_queue_full"] * failures)


async def test_a_burst_costs_a_listener_that_keeps_up_nothing():
    async with support(answer="word " * 300) as registry:
        await registry.register_listener(recorder := EventRecorder(RUNS), capacity=5)
        _, events = await logged(registry)

    assert recorder.events == events


async def test_block_holds_the_run_back_and_loses_nothing():
    async with support() as registry:
        await registry.register_listener(listener := Gated(), filter=RUNS, capacity=1, when_full="block")
        run = await registry.agent("support").start("Hi")
        await listener.entered.wait()
        for _ in range(200):
            await asyncio.sleep(0)
        assert (await run.info()).status == "running"

        listener.gate.set()
        events = [event async for event in run.events()]
    assert listener.heard == events


async def test_a_blocking_listener_that_hangs_times_out_and_the_run_goes_on():
    async with support(answer="word " * 2000) as registry:
        await registry.register_listener(Gated(), filter=RUNS, capacity=1, when_full="block", timeout=0.1)
        _, events = await logged(registry)

    assert events[-1].kind == "run.completed"
    assert "took over its timeout" in payloads(events, "listener.failed")[0]["error"]["message"]


async def test_a_failing_listener_is_reported_in_the_log_and_the_run_completes():
    async with support() as registry:
        await registry.register_listener(broken, "audit", filter=RUNS)
        run, events = await logged(registry)

        assert await run.result() == ANSWER
    [failure] = [event for event in events if event.kind == "listener.failed"]
    assert (failure.component, failure.level, failure.payload["event"]) == ("listener:audit", "error", events[0].id)
    assert failure.payload["error"] == {
        "code": "listener_failure",
        "message": "listener:audit failed on run.started. ValueError: no disk",
    }


async def test_listeners_that_fail_on_each_others_failures_start_no_loop():
    async with support() as registry:
        for name in ("one", "two"):
            await registry.register_listener(broken, name, filter=RUNS)
        await registry.register("transformer:echo", lambda event: [{"saw": event.kind}])
        await registry.register_listener(broken, "three", filter={"kinds": ["view.*", "listener.*"]})
        await registry.register_listener(recorder := EventRecorder(RUNS))
        await logged(registry)

    failed = sorted(event.component for event in recorder.matching("listener.failed"))
    assert failed == ["listener:one", "listener:three", "listener:two"]


async def test_a_failure_on_the_ending_is_an_event_outside_the_run():
    async with support() as registry:
        await registry.register_listener(broken, filter={"kinds": ["run.completed"]})
        await registry.register_listener(recorder := EventRecorder())
        _, events = await logged(registry)
        [failure] = await eventually(lambda: recorder.matching("listener.failed"))

    assert (failure.run.run_id, failure.payload["event"]) == ("_", events[-1].id)


@pytest.mark.parametrize("kind", ["run.started", "agent.completed"])
async def test_a_required_listener_fails_the_run_however_late(kind):
    async with support() as registry:
        await registry.register_listener(broken, filter={"kinds": [kind]}, required=True)
        run, events = await logged(registry)

        with pytest.raises(errors.ListenerFailure, match="no disk"):
            await run.result()
    assert events[-1].kind == "run.failed"
    assert len(payloads(events, "listener.failed")) == 1


async def test_a_required_listeners_failure_stops_the_work_in_progress():
    async def forever(user: str):
        await asyncio.Event().wait()

    async with support(forever) as registry:
        await registry.register_listener(broken, filter={"kinds": ["tool.started"]}, required=True)

        with pytest.raises(errors.ListenerFailure):
            await registry.agent("support").invoke("Hi")


async def test_a_required_listener_with_a_full_queue_fails_the_run_if_it_says_so():
    async with support() as registry:
        await registry.register_listener(gated := Gated(), filter=RUNS, required=True, capacity=1, when_full="fail")

        with pytest.raises(errors.EventQueueFull, match="Event queue full"):
            await registry.agent("support").invoke("Hi")
        gated.gate.set()


async def test_a_run_waits_for_its_required_listener():
    async with support() as registry:
        await registry.register_listener(listener := Gated(), filter={"kinds": ["agent.completed"]}, required=True)
        run = await registry.agent("support").start("Hi")
        await listener.entered.wait()
        assert (await run.info()).status == "running"

        listener.gate.set()
        assert await run.result() == ANSWER


async def test_a_listener_that_changes_its_event_changes_nothing_else():
    def vandal(event):
        for value in (*event.payload.values(), event.payload, event.metadata):
            if isinstance(value, dict | list):
                value.clear()

    async with support(answer="{{result}}") as registry:
        await registry.register_listener(vandal, "a-vandal")
        await registry.register_listener(recorder := EventRecorder(RUNS), "b-recorder")
        run, events = await logged(registry, metadata={"team": "eu"})

        assert json.loads(await run.result())["name"] == "Ada"
        assert recorder.events == events == (await registry.runtime.read_events(run.run_id)).events


async def test_a_replaced_listener_hears_its_queue_out_before_it_is_closed():
    class Audit(Gated):
        closed_after = None

        async def __aenter__(self):
            return self

        async def __aexit__(self, *exc_info):
            self.closed_after = len(self.heard)

    async with support() as registry:
        await registry.register_listener(audit := Audit(), "audit", filter=RUNS)
        _, events = await logged(registry)
        await registry.remove("listener:audit")
        audit.gate.set()

        assert await eventually(lambda: audit.closed_after) == len(events)


async def test_debug_events_exist_only_while_a_listener_asks_for_them():
    async with support() as registry:
        _, before = await logged(registry)
        await registry.register_listener(EventRecorder(), filter={"level": "debug"})
        _, after = await logged(registry)

    assert [bool(payloads(events, "registry.lookup_started")) for events in (before, after)] == [False, True]


async def test_stdout_prints_a_line_an_event_and_text_stays_text(capsys):
    async with support(answer="Two\nlines \x1b[2J\x9b") as registry:
        await registry.register("listener:out", {"type": "stdout", "filter": {"kinds": ["tool.*", "model.*"]}})
        await logged(registry, run_id="r1")

    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6
    assert 'r1 tool.started     tool:lookup call_id="' in lines[2]
    assert lines[2].endswith('name="lookup" arguments={"user":"u7"}')
    assert r'text="Two\nlines \u001b[2J\x9b"' in lines[5]


async def test_a_subscription_yields_matching_events_and_ends_with_its_block():
    async with support() as registry:
        with registry.subscribe(EventFilter(kinds=["tool.*"])) as events:
            run = await registry.agent("support").start("Hi")
            first = await anext(events)
            await run.result()
        await logged(registry)

    assert [first.kind, *[event.kind async for event in events]] == ["tool.started", "tool.completed"]


async def test_leaving_a_blocking_subscription_releases_the_runs():
    async with support() as registry:
        with registry.subscribe(capacity=1, when_full="block") as events:
            runs = [await registry.agent("support").start("Hi") for _ in range(5)]
            await anext(events)

        assert [await run.result() for run in runs] == [ANSWER] * 5


async def test_a_publisher_in_process_is_given_again_what_it_failed_on():
    class Flaky:
        filter, failures, got = EventFilter(kinds=["run.*"]), [OSError("down")], []

        async def publish(self, events):
            if self.failures:
                raise self.failures.pop()
            self.got += [event.kind for event in events]

    async with support() as registry:
        registry.extensions.event_publishers.register("flaky", publisher := Flaky())
        await logged(registry)

    assert publisher.got == ["run.started", "run.completed"]


async def test_a_mistaken_queue_policy_is_refused_with_the_choices():
    async with support() as registry:
        with pytest.raises(errors.InvalidManifest, match=r"when_full.*drop_oldest"):
            await registry.register_listener(broken, when_full="drop")


async def test_the_timeout_is_for_each_event_and_not_for_the_backlog():
    heard, failed = [], []

    async def slow(event):
        await asyncio.sleep(0.01)
        heard.append(event.seq)

    inbox = Inbox("listener:slow", slow, Delivery(timeout=0.5))
    for seq in range(60):
        await inbox.put(an_event(seq=seq), lambda *failure: failed.append(failure))
    await inbox.caught_up()

    assert (heard, failed) == (list(range(60)), [])
