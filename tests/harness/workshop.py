"""Agents whose tools a test can watch and hold: each call notes its start in a file, and waits at a gate."""

import json
from secrets import token_hex

from hotplug.nats import jetstream, queue
from tests.harness.processes import eventually

TOOLS = '''
import asyncio, json, os, pathlib, time
from hotplug import Completion, Context, ToolCall

VERSION = {version!r}
FOLDER = pathlib.Path({folder!r})

def note(ctx, what):
    with (FOLDER / f"{{ctx.run.root_run_id}}.effects").open("a") as file:
        place = {{"pid": os.getppid(), "worker": os.getpid()}}
        print(json.dumps({{"what": what, "key": ctx.idempotency_key}} | place), file=file)

def is_open(ctx):
    return (FOLDER / f"{{ctx.run.root_run_id}}.open").exists()

async def quick(ctx: Context):
    note(ctx, "quick")
    return VERSION

async def slow(ctx: Context):
    note(ctx, "slow")
    await asyncio.sleep(0.15)
    return VERSION

async def gate(ctx: Context):
    note(ctx, "gate")
    while not is_open(ctx):
        await asyncio.sleep(0.02)
    return VERSION

def in_thread(ctx: Context):
    note(ctx, "gate")
    while not is_open(ctx):
        time.sleep(0.02)
    return VERSION

async def blocking(ctx: Context):
    return in_thread(ctx)

async def poison(ctx: Context):
    note(ctx, "poison")
    os._exit(1)

async def large(ctx: Context):
    return "x" * ctx.context["size"]

async def keep(ctx: Context):
    await ctx.session.set("count", count := await ctx.session.get("count", 0) + 1)
    await ctx.artifacts.put("note.txt", "kept")
    return count

class Model:
    """Its input is a plan: a list of rounds, each a list of tools to call. It then says what they gave."""

    async def stream(self, request):
        asked = [index for index, message in enumerate(request.messages) if message.role == "user"][-1]
        text = request.messages[asked].text
        plan = json.loads(text) if text.startswith("[") else []
        if text == "ramble":
            yield "So far "
            await asyncio.Future()
        if request.index < len(plan):
            for name in plan[request.index]:
                yield ToolCall(name=name, arguments={{"input": '[["gate"]]'}} if name == "child" else {{}})
        else:
            yield " ".join(message.text for message in request.messages[asked:] if message.role == "tool") or text
'''


def _python(name, **options):
    return {"type": "python", "target": f"tools.py:{name}", **options}


SECTIONS = {
    "chat_providers": {"default": _python("Model")},
    "tools": {name: _python(name) for name in ("quick", "slow", "gate", "in_thread", "blocking", "large", "keep")}
    | {"safe_gate": _python("gate", idempotent=True), "poison": _python("poison", idempotent=True)}
    | {"safe_slow": _python("slow", idempotent=True), "refund": _python("quick", approval=True)},
}
SECTIONS["agents"] = {"child": {"tools": ["gate"]}, "worker": {"tools": list(SECTIONS["tools"]), "agents": ["child"]}}


class Workshop:
    def __init__(self, fleet):
        self.fleet, self.client = fleet, fleet.client

    async def install(self, version="v1"):
        self.fleet.write("tools.py", TOOLS.format(version=version, folder=str(self.fleet.folder)))
        await self.fleet.apply(SECTIONS)
        return self

    async def start(self, *rounds, **options):
        """Each round is a tool's name, or a list of names to call at once."""
        plan = [[each] if isinstance(each, str) else each for each in rounds]
        return await self.client.invoke("worker", plan or f"turn {token_hex(2)}", **options)

    def effects(self, run):
        file = self.fleet.folder / f"{run.run_id}.effects"
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def done(self, run):
        return [effect["what"] for effect in self.effects(run)]

    async def at_gate(self, run, times=1):
        """The runtime in which the run has reached a gate for that many times."""
        await eventually(lambda: self.done(run).count("gate") >= times)
        effect = self.effects(run)[-1]
        pids = (effect["pid"], effect["worker"])  # A runtime of the first release has no supervisor.
        return next(service for service in self.fleet.services if service.pid in pids)

    def open(self, run):
        (self.fleet.folder / f"{run.run_id}.open").touch()

    async def log(self, run):
        return [event async for event in self.client.run(run.run_id).events()]

    async def consumer(self):
        return await self.client.nats.jetstream(f"CONSUMER.INFO.{self.fleet.namespace}_invoke.runtimes")

    async def drained(self):
        """Waits until no invoke is in NATS, and no run is queued or running."""

        async def is_empty():
            stored = (await jetstream.stream_state(self.client.nats, "invoke"))["messages"]
            backlog = await queue.backlog(self.client.nats)
            return not (stored or backlog.queued or backlog.running)

        await eventually(is_empty, "the queue to be empty")


def kinds(events, prefix=""):
    return [event.kind for event in events if event.kind.startswith(prefix)]
