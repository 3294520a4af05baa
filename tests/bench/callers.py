"""One class for each interface, with a method of the same name and result for each feature that it offers."""

import asyncio
import json
from itertools import count
from urllib.parse import urlencode
from uuid import uuid4

from hotplug.manifest.source import Source
from hotplug.support.gc_pause import in_bulk
from tests.bench.common import sse
from tests.gateway.support import SSE, bearer

VERSIONS = count()


def _new_provider():
    return {"type": "scripted", "replies": [f"Swapped {next(VERSIONS)}"]}


def _text(events):
    return "".join(event["payload"]["text"] for event in events if event["kind"] == "model.delta")


def _parsed(reply):
    """Plain parsing would set off full collections of this process, whose size is the harness's doing."""
    with in_bulk():
        return json.loads(reply)


def _tenants_in(usage):
    return sum(row["key"] is not None for row in usage["rows"])


class InPython:
    """A `Client`, or a `Registry` with its runtime. Both apply files from the folder of `fleet`."""

    def __init__(self, runtime, registry, fleet):
        self.runtime, self.registry, self.fleet = runtime, registry, fleet

    async def invoke(self, text):
        return await (await self.runtime.invoke("echo", text)).result()

    async def stream(self, text):
        run = await self.runtime.invoke("echo", text)
        return "".join([event.payload["text"] async for event in run.events() if event.kind == "model.delta"])

    async def graph(self, items):
        return await (await self.runtime.invoke("map", items)).result()

    async def replay(self, run_id):
        return sum([1 async for _ in self.runtime.run(run_id).events()])

    async def messages(self, thread):
        page = await self.runtime.thread_messages(thread, limit=1000)
        return [message.text for message in page.messages]

    async def runs(self, limit):
        return [run.run_id for run in (await self.runtime.runs(limit=limit)).runs]

    async def filtered(self, limit):
        return len((await self.runtime.runs(tenant="acme", status="completed", limit=limit)).runs)

    async def threads(self, limit):
        return len((await self.runtime.threads(tenant="acme", limit=limit)).threads)

    async def usage(self, _):
        return sum(row.key is not None for row in (await self.runtime.usage("tenant")).rows)

    async def fork(self, before):
        return await self.runtime.fork_thread("long", before, uuid4().hex)

    async def components(self, _):
        return len(await self.registry.components())

    async def apply(self, crowd):
        return (await self.registry.apply(crowd.edited())).committed

    async def replace(self, component):
        return (await self.registry.replace(component, _new_provider())).committed


class _InJson:
    """NATS and HTTP give the same pages, through `read`."""

    async def messages(self, thread):
        page = await self.read("threads.messages", f"threads/{thread}/messages", thread_id=thread, limit=1000)
        return [message["content"] for message in page["messages"]]

    async def runs(self, limit):
        return [run["run_id"] for run in (await self.read("runs.list", "runs", limit=limit))["runs"]]

    async def filtered(self, limit):
        return len((await self.read("runs.list", "runs", tenant="acme", status="completed", limit=limit))["runs"])

    async def threads(self, limit):
        return len((await self.read("threads.list", "threads", tenant="acme", limit=limit))["threads"])

    async def usage(self, _):
        return _tenants_in(await self.read("usage", "usage", by="tenant"))

    async def components(self, _):
        found, after = 0, {}
        while True:
            page = await self.read("registry.components", "registry/components", **after)
            found, after = found + len(page["components"]), {"after": page["next"]}
            if not page["next"]:
                return found


class OnNats(_InJson):
    """nats-py alone."""

    def __init__(self, nats, namespace):
        self.nats, self.namespace = nats, namespace

    async def _ask(self, subject, **body):
        return (await self.nats.request(f"{self.namespace}.{subject}", json.dumps(body).encode(), 60)).data

    async def read(self, request, route=None, **body):
        reply = _parsed(await self._ask(f"api.{request}", **body))
        if name := reply.get("$ref"):
            parts = [await self._ask("api.parts.get", name=name, index=index) for index in range(reply["parts"])]
            return _parsed(b"".join(parts))
        return reply

    async def _events(self, target, input, kinds):
        run_id, events = uuid4().hex, []
        subscription = await self.nats.subscribe(f"{self.namespace}.events.{run_id}.{kinds}")
        await self._ask(f"invoke.{target}", input=input, run_id=run_id)
        async for message in subscription.messages:
            events.append(json.loads(message.data))
            if events[-1]["kind"] in ("run.completed", "run.failed"):
                break
        await subscription.unsubscribe()
        return events

    async def invoke(self, text):
        return (await self._events("agent.echo", text, "run.*"))[-1]["payload"]["output"]

    async def stream(self, text):
        return _text(await self._events("agent.echo", text, ">"))

    async def graph(self, items):
        return (await self._events("graph.map", items, "run.*"))[-1]["payload"]["output"]

    async def replay(self, run_id):
        found, after = 0, None
        while True:
            page = await self.read("runs.events", run_id=run_id, after=after)
            found, after = found + len(page["events"]), page["events"][-1]["id"]
            if not page["more"]:
                return found

    async def fork(self, before):
        return (await self.read("threads.fork", thread_id="long", before=before, new_thread_id=uuid4().hex))["turns"]

    async def replace(self, component):
        return (await self.read("registry.change", put={component: _new_provider()}))["committed"]


class OnHttp(_InJson):
    def __init__(self, http):
        self.http = http

    async def _json(self, method, route, **options):
        async with self.http.request(method, f"/{route}", raise_for_status=True, **options) as response:
            return await response.json()

    async def read(self, request, route, thread_id=None, **query):
        return await self._json("GET", route, params=query)

    async def invoke(self, text):
        return (await self._json("POST", "agents/echo/invoke", json={"input": text}))["output"]

    async def stream(self, text):
        request = self.http.post("/agents/echo/invoke", json={"input": text}, headers=SSE)
        return _text([event async for event in sse(request)])

    async def graph(self, items):
        return (await self._json("POST", "graphs/map/invoke", json={"input": items}))["output"]

    async def replay(self, run_id):
        return sum([1 async for _ in sse(self.http.get("/events/stream", params={"run_id": run_id}))])

    async def fork(self, before):
        body = {"before": before, "new_thread_id": uuid4().hex}
        return (await self._json("POST", "threads/long/fork", json=body))["turns"]

    async def _change(self, **body):
        return (await self._json("POST", "registry/apply", json=body, headers=bearer("admin")))["committed"]

    async def apply(self, crowd):
        file = crowd.edited()
        files = {each.name: each.read_text() for each in file.parent.glob("tools[0-9]*.py")}
        return await self._change(manifest=Source(file.read_bytes()).value, files=files)

    async def replace(self, component):
        return await self._change(manifest={"chat_providers": {component.partition(":")[2]: _new_provider()}})


class OnCli:
    """A process for each command, printing for a person."""

    def __init__(self, fleet):
        self.fleet = fleet

    async def _lines(self, *arguments, stdin=""):
        done = await self.fleet.cli(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    async def stream(self, text):
        return "\n".join(await self._lines("invoke", "echo", "-", stdin=text))

    async def graph(self, items):
        return json.loads("".join(await self._lines("invoke", "map", "-", stdin=json.dumps(items))))

    async def replay(self, run_id):
        return len(await self._lines("events", run_id))

    async def messages(self, thread):
        return [line.partition(": ")[2] for line in await self._lines("threads", "messages", thread, "--limit", 1000)]

    async def runs(self, limit):
        return [line.split()[0] for line in (await self._lines("runs", "--limit", limit))[1 : limit + 1]]

    async def _json(self, *arguments):
        return json.loads("".join(await self._lines(*arguments, "--json")))

    async def filtered(self, limit):
        return len((await self._json("runs", "--tenant", "acme", "--status", "completed", "--limit", limit))["runs"])

    async def threads(self, limit):
        return len((await self._json("threads", "list", "--tenant", "acme", "--limit", limit))["threads"])

    async def usage(self, _):
        return _tenants_in(await self._json("usage"))

    async def fork(self, before):
        return (await self._json("threads", "fork", "long", uuid4().hex, "--before", before))["turns"]

    async def components(self, _):
        return len(await self._lines("components")) - 1

    async def apply(self, crowd):
        return "chat_provider:p0" in "".join(await self._lines("apply", crowd.edited()))

    async def replace(self, component):
        sections = {"chat_providers": {component.partition(":")[2]: _new_provider()}}
        return component in "".join(await self._lines("apply", self.fleet.write("one.yaml", json.dumps(sections))))


class InConsole:
    """From loading the page to the frame that shows the whole result. `console.py` times the lists of runs."""

    SHOWN = """async ([selector, pattern]) => {
      const texts = () => Array.from(document.querySelectorAll(selector), (each) => each.textContent);
      do await new Promise(requestAnimationFrame); while (!texts().some((text) => text.match(pattern)));
      await new Promise(requestAnimationFrame);
      return texts();
    }"""

    def __init__(self, page):
        self.page = page

    async def _open(self, route, **query):
        await self.page.goto(f"/?{uuid4().hex}#/{route}?{urlencode(query)}")  # A new address, so that it loads anew.

    async def _shown(self, selector, pattern=""):
        return await asyncio.wait_for(self.page.evaluate(self.SHOWN, [selector, pattern]), 120)

    async def stream(self, text):
        await self._open("playground", agent="echo")
        await self._shown(".composer button")
        await self.page.get_by_label("Message").fill(text)
        await self.page.keyboard.press("Enter")
        return (await self._shown(".bubble[data-role=assistant]", f"{text.split()[-1]}$"))[-1]

    async def replay(self, run_id):
        await self._open(f"runs/{run_id}")
        await self._shown("[role=treeitem][aria-level='1'][data-status=completed]")
        (tally,) = await self._shown(".explorer > header > .muted")
        return int(tally.split()[0].replace(",", ""))

    async def messages(self, thread):
        await self._open("playground", agent="echo", thread=thread)
        return await self._shown(".bubble")

    async def components(self, _):
        await self._open("components")
        return sum(map(int, await self._shown(".group h2 small")))
