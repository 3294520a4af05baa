"""Each of the 13 points, swapped on two runtimes and two publishers while a run is in flight."""

import json
from secrets import token_hex

import pytest

from hotplug.types.ids import KIND_OF, POINTS
from tests.harness import Fleet, eventually

PARTS = """
import asyncio, inspect, json, os, pathlib, re
from contextlib import AsyncExitStack
from hotplug import Context, FactoryRegistry, Scripted
from hotplug.types.settings import Settings
from hotplug.extensions.factories import Host, BuildContext
from hotplug.extensions.functions import FunctionTool
from hotplug.registry.changes import FLEET_STORES, POSTGRES_STORES

FOLDER = pathlib.Path(os.environ["FOLDER"])

async def wait_at_gate(run: str):
    (FOLDER / f"{run}.waiting").write_text(str(os.getppid()))
    while not (FOLDER / f"{run}.open").exists():
        await asyncio.sleep(0.01)

async def job(input, ctx):
    if ctx.context.get("held"):
        await ctx.tool("gate", {"run": input})
    return await ctx.agent("worker", input)

async def work(ctx: Context):
    run = ctx.run.root_run_id
    await ctx.session.set("note", run)
    await ctx.artifacts.put("note", run)
    [vector] = await ctx.component("embedding_provider:default").embed([run])
    return await ctx.component("embedding_store:default").search("words", vector, 1, {"run": run})

class Others:
    model = "words"
    async def embed(self, texts):
        return [[1.0] for _ in texts]
    async def publish(self, events):
        if "held" in events[0].tags:
            await wait_at_gate(events[0].run.run_id)

class Spy:
    '''The real thing, with each start, call and close noted.'''

    def __init__(self, kind, version):
        self.kind, self.version, self.closing = kind, version, AsyncExitStack()

    def note(self, what, about=()):
        runs = re.findall("job[0-9a-f]{8}", repr(about))
        with (FOLDER / self.kind).open("a") as file:
            print(json.dumps([what, self.version, os.getppid(), runs[0] if runs else None]), file=file)

    async def real(self):
        stores = POSTGRES_STORES if Settings.load().postgres_url else FLEET_STORES
        if entry := stores.get(f"{self.kind}:default"):
            site = BuildContext(f"{self.kind}:default", Host(Settings.load(), None), self.closing)
            return await FactoryRegistry.installed().spec(self.kind, entry["type"])().build(site)
        model = Scripted(replies=[{"tool_calls": [{"name": "default"}]}, "Done."])
        return {"chat_provider": model, "tool": FunctionTool(work)}.get(self.kind, Others())

    async def __aenter__(self):
        real = await self.real()
        for name in ["stream"] if isinstance(real, Scripted) else [each for each in dir(real) if each[0] != "_"]:
            found = getattr(real, name)
            setattr(self, name, self.noting(name, found) if inspect.ismethod(found) else found)
        self.note("started")

    def noting(self, name, method):
        def call(*args, **named):
            self.note(name, [getattr(each, "run", each) for each in args])
            return method(*args, **named)
        return call

    async def __call__(self, messages, ctx):
        self.note("adapt", ctx.run)

    async def __aexit__(self, *exc_info):
        await self.closing.aclose()
        self.note("closed")
"""
READS = {"run_store": {"get"}, "runtime_event_store": {"read", "cursor", "advance"}}
"""Callers and publishers read a run through the latest revision."""


def spy(section, version):
    options = {"kind": KIND_OF[section], "version": version}
    only_endings = {"filter": {"kinds": ["run.completed"]}} if section == "event_publishers" else {}
    return {section: {"default": {"type": "python", "target": "parts.py:Spy", "options": options, **only_endings}}}


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    async with Fleet(servers, folder, runtimes=2, publishers=2, env={"FOLDER": str(folder)}) as fleet:
        fleet.write("parts.py", PARTS)
        manifest = {section: spy(section, "old")[section] for section in POINTS}
        manifest["tools"]["gate"] = {"type": "python", "target": "parts.py:wait_at_gate"}
        manifest["agents"] = {
            "job": {"type": "python", "target": "parts.py:job"},
            "worker": {"tools": ["default"], "context_adapters": ["default"]},
        }
        await fleet.apply(manifest)
        yield fleet


class Notes:
    def __init__(self, fleet, section):
        self.file = fleet.folder / KIND_OF[section]

    def all(self):
        return [json.loads(line) for line in self.file.read_text().splitlines(keepends=True) if line.endswith("\n")]

    def pids(self, step, version):
        return sorted(pid for what, of, pid, _ in self.all() if (what, of) == (step, version))

    def uses(self, run, start=0):
        reads = READS.get(self.file.name, ())
        return {(of, pid) for what, of, pid, about in self.all()[start:] if about == run.run_id and what not in reads}


async def start(fleet, **options):
    run_id = f"job{token_hex(4)}"
    return await fleet.client.invoke("job", run_id, run_id=run_id, thread_id=run_id, **options)


async def waiting_at_gate(fleet, run):
    """The pid of the replica that waits."""
    file = fleet.folder / f"{run.run_id}.waiting"
    return int(await eventually(lambda: file.exists() and file.read_text()))


async def next_runs_use_the_new_one(fleet, notes, services):
    unseen = {service.pid for service in services}

    async def one_more():
        run = await start(fleet)
        assert await run.result() == "Done."
        uses = await eventually(lambda: notes.uses(run))
        assert {version for version, _ in uses} == {"new"}
        unseen.difference_update(pid for _, pid in uses)
        return not unseen

    await eventually(one_more)


async def each_old_one_is_closed_once(notes):
    started = notes.pids("started", "old")
    await eventually(lambda: len(notes.pids("closed", "old")) >= len(started))
    assert notes.pids("closed", "old") == started == notes.pids("started", "new") == sorted(set(started))
    assert notes.pids("closed", "new") == []


@pytest.mark.parametrize("section", [section for section in POINTS if section != "event_publishers"])
async def test_a_swap_reaches_the_next_run_everywhere_while_one_in_flight_ends_on_the_old_instance(fleet, section):
    notes, held = Notes(fleet, section), await start(fleet, context={"held": True})
    holder = await waiting_at_gate(fleet, held)

    await fleet.apply(spy(section, "new"))
    await next_runs_use_the_new_one(fleet, notes, fleet.runtimes)

    assert holder not in notes.pids("closed", "old")
    draining = {each.id: each.draining for each in (await fleet.client.status()).replicas}
    assert f"{KIND_OF[section]}:default" in draining[(await fleet.owner(held.run_id)).id]
    so_far = len(notes.all())
    fleet.write(f"{held.run_id}.open", "")
    assert await held.result() == "Done."
    await each_old_one_is_closed_once(notes)
    assert notes.uses(held, so_far) == {("old", holder)}


async def test_a_swap_reaches_the_next_event_everywhere_while_a_delivery_in_flight_ends_on_the_old_publisher(fleet):
    notes, held = Notes(fleet, "event_publishers"), await start(fleet, tags=["held"])
    holder = await waiting_at_gate(fleet, held)

    await fleet.apply(spy("event_publishers", "new"))
    await next_runs_use_the_new_one(fleet, notes, fleet.live("publisher"))

    assert holder not in notes.pids("closed", "old")
    fleet.write(f"{held.run_id}.open", "")
    await each_old_one_is_closed_once(notes)
    assert notes.uses(held) == {("old", holder)}
