"""Each main feature through each interface that offers it, at a usual size and at ten times that."""

import asyncio
import os
import shutil
import statistics
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import aiohttp
from playwright.async_api import async_playwright

from hotplug import Manifest, Registry
from tests.bench import callers
from tests.bench.apply import Crowd
from tests.bench.common import PASSES, Row, bench_fleet, words
from tests.bench.growth import agent, typical
from tests.console.conftest import QUIET
from tests.gateway.support import TOKENS, launch
from tests.harness import Process, eventually, free_port
from tests.harness.fleet import HOTPLUG

TIMES = 2 * PASSES - 1
ROOM = 20_000
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FOREIGN = ["你好世界", "👩‍👩‍👧🚚", "مرحبا", "שלום", "안녕하세요"]
SECTIONS = agent("echo", ["{{result}}"]) | {
    "tools": {"add": {"type": "python", "target": "tools.py:add"}},
    "graphs": {
        "map": {
            "nodes": {"sums": {"tool": "add", "each": "=input", "input": {"a": "=item", "b": 1}}},
            "output": "=sums",
        }
    },
}


# Each of these readies the library or the fleet, and gives what to pass to the feature and what must come back.


async def ascii_text(caller, size):
    return (text := "".join(words(size)).strip()), text


async def foreign_text(caller, size):
    return (text := " ".join(f"{word}{n}" for n, word in zip(range(size), cycle(FOREIGN)))), text


async def items(caller, size):
    return list(range(size)), list(range(1, size + 1))


async def long_run(caller, size):
    run = await caller.runtime.invoke("echo", "".join(words(size)))
    return run.run_id, sum([1 async for _ in run.events()])


async def long_thread(caller, size):
    for turn in range(size):
        await (await caller.runtime.invoke("echo", f"Turn {turn}", thread_id="long")).result()
    return "long", [f"Turn {turn}" for turn in range(size) for _ in ("user", "assistant")]


async def many_runs(caller, size):
    made = []
    for _ in range(size):
        made.append((await (await caller.runtime.invoke("echo", "Hi")).wait()).run_id)
    return size, made[::-1]


async def tenants_runs(caller, size):
    """Each on a thread of its own, among as many that belong to other tenants."""
    for number in range(size):
        for tenant in ("acme", f"other-{number}"):
            await (await caller.runtime.invoke("echo", "Hi", tenant=tenant, thread_id=f"t{number}")).wait()
    return size, size


async def their_threads(caller, size):
    return size, size


async def their_tenants(caller, size):
    return None, size + 1


async def its_last_turn(caller, size):
    return (await caller.runtime.thread_runs("long", limit=1)).runs[0].run_id, size - 1


async def many_components(caller, size):
    before = await caller.components(None)
    await caller.apply(Crowd(caller.fleet, size))
    return None, before + size


async def their_manifest(caller, size):
    return Crowd(caller.fleet, size), True


async def one_of_them(caller, size):
    return "chat_provider:p0", True


FEATURES = [
    ("invoke, {} words", "invoke", ascii_text, 200),
    ("invoke, {} words of CJK, emoji and RTL", "invoke", foreign_text, 200),
    ("stream, {} words", "stream", ascii_text, 200),
    ("stream, {} words of CJK, emoji and RTL", "stream", foreign_text, 200),
    ("a graph that maps {} items", "graph", items, 100),
    ("a replay of {} events", "replay", long_run, 1000),
    ("the messages of {} turns", "messages", long_thread, 50),
    ("a fork of {} turns", "fork", its_last_turn, 50),
    ("a list of {} runs", "runs", many_runs, 50),
    ("a tenant's {} completed runs", "filtered", tenants_runs, 50),
    ("a tenant's {} threads", "threads", their_threads, 50),
    ("the usage of {} tenants", "usage", their_tenants, 50),
    ("a list of {} components", "components", many_components, 1000),
    ("apply of {} components, one changed", "apply", their_manifest, 1000),
    ("apply of one entry, among {}", "replace", one_of_them, 1000),
]


@asynccontextmanager
async def _interfaces():
    """A fleet's interfaces, of which `Client` is the first; and the library, with its stores in memory."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        fleet = await enter(bench_fleet(runtimes=2, max_components=ROOM))
        await fleet.ready(gateway := launch(fleet, open=True, admin_tokens=TOKENS["admin"]))
        with patch.dict(os.environ, HOTPLUG_MAX_COMPONENTS=str(ROOM)):
            registry = await enter(Registry())
        local = {"library": callers.InPython(registry.runtime, registry, fleet)}
        remote = {
            "Client": callers.InPython(fleet.client, fleet.client, fleet),
            "NATS": callers.OnNats(fleet.nats, fleet.namespace),
            "HTTP": callers.OnHttp(await enter(aiohttp.ClientSession(gateway.url))),
            "CLI": callers.OnCli(fleet),
        }
        if CHROMIUM:
            browser = await (await enter(async_playwright())).chromium.launch(executable_path=CHROMIUM, args=QUIET)
            remote["console"] = callers.InConsole(await (await enter(browser)).new_page(base_url=gateway.url))
        for caller in (local["library"], remote["Client"]):
            await caller.registry.apply(Manifest(SECTIONS, fleet.folder))
        yield remote, local  # The library last: its objects would slow the garbage collector for the other callers.


async def _seconds(call, given, expected):
    async def checked():
        found = await asyncio.wait_for(call(given), 180)
        assert found == expected, f"{call.__qualname__} gave {found!r:.300}, not {expected!r:.300}"

    await checked()
    return await typical(checked, TIMES)


async def _dev_to_ready():
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(__file__).parents[2] / "examples" / "demo" / "hotplug.yaml"
        env = {f"HOTPLUG_{name.upper()}_URL": f"{name}://127.0.0.1:{free_port()}" for name in ("nats", "redis")}
        began = perf_counter()
        dev = Process([*HOTPLUG, "dev", manifest, "--port", str(free_port())], Path(folder, "dev.log"), env, folder)
        try:
            await eventually(lambda: "Ready." in dev.log or not dev.alive, "`hotplug dev`")
            assert dev.alive, dev.log
            assert "Error" not in dev.log, dev.log
            return perf_counter() - began
        finally:
            await dev.stop()


def _row(title, size, cells):
    value = ", ".join(f"{name} {1000 * small:,.1f} → {1000 * large:,.1f}" for name, (small, large) in cells.items())
    met = all(large / small <= 12 for small, large in cells.values())
    return Row(title.format(f"{size:,} → {10 * size:,}"), f"ms: {value}", "12 times or less", met)


async def measure():
    times = defaultdict(partial(defaultdict, list))
    for scale in (1, 10):
        async with _interfaces() as groups:
            for group in groups:
                for title, method, ready, size in FEATURES:
                    case = await ready(next(iter(group.values())), scale * size)
                    for name, caller in group.items():
                        if call := getattr(caller, method, None):
                            times[title, size][name].append(await _seconds(call, *case))
    dev = statistics.median([await _dev_to_ready() for _ in range(PASSES)])
    skipped = [] if CHROMIUM else [Row("skipped: the console", "no chromium on PATH; install Debian's `chromium`")]
    rows = [_row(*feature, cells) for feature, cells in times.items()]
    return [*rows, *skipped, Row("`hotplug dev` to ready, with the demo's manifest", f"{dev:.1f} s")]
