"""A run is crashed before and after each store write and each publish in turn, and a successor carries it on."""

import asyncio
import json
from collections import Counter
from itertools import count
from secrets import token_hex

import pytest

from hotplug import Agent, Context, Extensions, Manifest, RuntimePolicy, Scripted
from hotplug.extensions.functions import FunctionTool
from hotplug.local.host import LocalHost
from hotplug.scheduler.jobs import job_of, new_record
from hotplug.types.base import utc_now
from hotplug.types.ids import Position
from hotplug.types.runs import Invoke

KINDS = ("run_store", "snapshot_store", "runtime_event_store", "session_store", "execution_store")
WRITES = {"swap", "append", "put", "open"}
CLOSING = {"model.completed", "tool.completed", "tool.failed", "agent.completed", "run.completed"}


class Life:
    """One process. At its n-th point it dies: nothing that it tries from then on has any effect."""

    def __init__(self, dies_at):
        self.dead, self._points, self._dies_at = asyncio.Event(), count(), dies_at
        self.released = asyncio.Event()

    async def point(self):
        if next(self._points) == self._dies_at:
            self.dead.set()
        if self.dead.is_set():
            await asyncio.Future()

    async def around(self, work, *args):
        await self.point()
        result = await work(*args)
        await self.point()
        return result


class Mortal:
    def __init__(self, store, life):
        self._store, self._life = store, life

    def __getattr__(self, name):
        method = getattr(self._store, name)
        return (lambda *args: self._life.around(method, *args)) if name in WRITES else method


class JointMortal(Mortal):
    """Lets stores that share a server take each commit at once, as they do when nothing wraps them."""

    def joint_writer(self, *others):
        write = self._store.joint_writer(*(other._store for other in others))
        return lambda commit: self._life.around(write, commit)


class World:
    """What outlives a process: the stores, the tools' effects, and what was published."""

    input = "Go"

    def __init__(self, stores, wrapper=Mortal):
        self.wrapper = wrapper
        self.stores, self.run_id = stores, f"r{token_hex(6)}"
        self.effects, self.keys, self.live, self.repeated = Counter(), set(), [], []
        self.sent = utc_now()

    def process(self, life):
        world = self

        class Host(LocalHost):
            async def publish(self, events, lines):
                for line in lines:
                    await life.around(world._publish, json.loads(line))

            async def before_release(self, run_id, record):
                life.released.set()

        extensions = Extensions()
        for kind in KINDS:
            extensions.point(kind).register("default", self.wrapper(self.stores.default(kind), life))
        self.register(extensions)
        return Host(extensions, RuntimePolicy(max_takeovers=10), utc_now).worker

    def register(self, extensions):
        async def charge() -> str:
            self._effect("charge")
            return "charged"

        async def look(ctx: Context) -> str:
            self._effect("look")
            self.keys.add(ctx.idempotency_key)
            return "seen"

        both = {"text": "One moment. ", "tool_calls": [{"name": "charge"}, {"name": "look"}]}
        child = {"tool_calls": [{"name": "helper", "arguments": {"input": "go"}}]}
        extensions.chat_providers.register("default", Scripted(replies=[both, child, "All done."]))
        extensions.chat_providers.register("small", Scripted(replies=["Helped."]))
        extensions.tools.register("charge", charge)
        extensions.tools.register("look", FunctionTool(look, idempotent=True))
        extensions.agents.register("helper", Agent(model="small"))
        extensions.agents.register("main", Agent(tools=["charge", "look"], agents=["helper"]))

    def _effect(self, tool):
        self.effects[tool] += 1
        if any(event["kind"] == "tool.completed" and event["payload"]["name"] == tool for event in self.live):
            self.repeated.append(tool)

    async def _publish(self, event):
        if event["kind"] != "model.delta":
            batches = await self.stores.default("runtime_event_store").read(
                self.run_id, Position(event["attempt"], event["seq"] - 1), 1
            )
            assert json.loads(batches[0].lines[0]) == event, "it was published before it was stored"
        self.live.append(event)

    async def deliver(self, dies_at=None):
        """What a runtime does with the run's message and its lease. True if it lived to release the run."""
        life = Life(dies_at)
        worker = self.process(life)

        async def handle():
            new = new_record(
                self.run_id, "agent:main", None, Invoke(input=self.input, thread_id=self.run_id), self.sent
            )
            await worker.scheduler.restore(job_of(new, worker.extensions), "dead")
            with worker.queries() as queries:
                await queries.states.create(new)
            await worker.scheduler.retire("dead")
            worker.look_for_work()
            await life.released.wait()

        tasks = [asyncio.create_task(handle()), asyncio.create_task(life.dead.wait())]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await worker.aclose()
        return not life.dead.is_set() and (tasks[0].result() or True)

    async def check(self):
        with self.process(Life(None)).queries() as queries:
            record = await queries.get(self.run_id)
            log = [json.loads(line) for line in (await queries.events(self.run_id, Position())).lines]
            history = (await queries.messages(self.run_id, 0, 10)).messages
            executions = await queries.executions(self.run_id)
            children = [await queries.states.get(each.run_id) async for each in queries.each(f"root:{self.run_id}")]
        assert [(child.status, child.output) for child in children] == [("completed", "Helped.")]
        assert (record.status, record.output) == ("completed", "All done.")
        assert [event["kind"] for event in log if event["kind"].startswith("run.c")] == ["run.completed"]
        assert [event["kind"] for event in log].count("run.started") == 1
        assert self.live[-1] == log[-1]
        assert all(event in log for event in self.live if event["kind"] != "model.delta")
        for attempt in {event["attempt"] for event in log}:
            seqs = [event["seq"] for event in log if event["attempt"] == attempt]
            assert seqs == list(range(1, len(seqs) + 1))

        closed = Counter(event["kind"].replace("failed", "completed") for event in log if event["kind"] in CLOSING)
        assert closed == {"model.completed": 4, "tool.completed": 3, "agent.completed": 2, "run.completed": 1}
        failures = [
            (event["payload"]["name"], event["payload"]["error"]["code"])
            for event in log
            if event["kind"] == "tool.failed"
        ]
        assert failures in ([], [("charge", "outcome_unknown")])
        assert self.effects["charge"] <= 1 if failures else self.effects["charge"] == 1
        assert (self.repeated, len(self.keys)) == ([], 1)
        assert sorted(execution.tool for execution in executions) == ["charge", "look"]

        assert [message.role for message in history] == [
            "user",
            "assistant",
            "tool",
            "tool",
            "assistant",
            "tool",
            "assistant",
        ]
        calls = [call.id for message in history for call in message.tool_calls]
        assert [message.tool_call_id for message in history if message.role == "tool"] == calls
        assert ("outcome_unknown" in history[2].text) == bool(failures)
        return bool(failures)


@pytest.fixture(params=["memory", "redis"])
async def stores(request, servers, monkeypatch):
    monkeypatch.setenv("HOTPLUG_REDIS_URL", servers.redis_url)
    manifest = Manifest({f"{kind}s": {"default": {"type": request.param}} for kind in KINDS})
    async with await manifest.into_extensions() as extensions:
        yield extensions


@pytest.mark.parametrize(
    ("stores", "wrapper"), [("memory", Mortal), ("redis", Mortal), ("redis", JointMortal)], indirect=["stores"]
)
async def test_the_promises_hold_after_a_crash_at_any_point(stores, wrapper):
    unknown = []
    for point in count():
        world = World(stores, wrapper)
        if await world.deliver(dies_at=point):
            break
        assert await world.deliver()
        unknown.append(await world.check())

    assert point > 60
    assert any(unknown)
    assert not all(unknown)


@pytest.mark.parametrize("stores", ["memory"], indirect=True)
async def test_the_promises_hold_when_the_successor_crashes_while_it_recovers(stores):
    checked = 0
    for first in range(0, 100, 3):
        for second in range(24):
            world = World(stores)
            if not await world.deliver(dies_at=first) and not await world.deliver(dies_at=second):
                assert await world.deliver()
                await world.check()
                checked += 1

    assert checked > 300
