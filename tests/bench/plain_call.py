"""The plain call: the tool run over HTTP with only its final answer, on Hotplug's gateway and on Restate."""

from contextlib import AsyncExitStack
from uuid import uuid4

import aiohttp

from tests.bench.common import (
    PASSES,
    SECONDS,
    SHORT,
    Row,
    at_least,
    bench_fleet,
    closed_loop,
    cpu_ms,
    cpu_ms_each,
    itemised,
    medians,
    words,
)
from tests.bench.peers import restate, skipped
from tests.gateway.support import launch


async def measure():
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession(raise_for_status=True))
        fleet = await stack.enter_async_context(bench_fleet())
        await fleet.ready(gateway := launch(fleet))
        systems = {"Hotplug": (plain_call(http, f"{gateway.url}/agents/tool-{SHORT}/invoke"), lambda: cpu_ms(fleet))}
        if restate.installed():
            url, restate_cpu_ms = await stack.enter_async_context(restate.serving(http))
            systems["Restate"] = (plain_call(http, url), restate_cpu_ms)
        for run, _ in systems.values():  # Restate holds its first calls for seconds, while its partitions start.
            await closed_loop(run, SHORT, 32, seconds=60, most=500)
        passes = [{name: await _pass(*system) for name, system in systems.items()} for _ in range(PASSES)]
    rows, rates = [], {}
    for name in systems:
        spent = medians([each[name] for each in passes])
        rates[name] = spent.pop("rate")
        value = f"{rates[name]:.0f} runs/s; {sum(spent.values()):.2f} ms of server CPU a run: {itemised(spent)}"
        rows.append(Row(f"the plain call on {name}", value))
    if "Restate" in rates:
        rows.append(at_least("plain calls/s, over Restate's", rates["Hotplug"] / rates["Restate"], 2))
    return [*rows, *skipped(["Restate"], rates)]


def plain_call(http, url):
    """`url` may have a place for the thread's id. No deltas are streamed, so only the answer is left to check."""

    async def run(count):
        thread_id = uuid4().hex
        body = {"input": str(count), "thread_id": thread_id}
        async with http.post(url.format(thread_id=thread_id), json=body) as response:
            return words(count), (await response.json())["output"]

    return run


async def _pass(run, read_cpu_ms):
    """Runs a second as `rate`, beside the CPU time that each server spent on a run."""
    await closed_loop(run, SHORT, 32, SECONDS / 4)
    before = read_cpu_ms()
    latencies, seconds = await closed_loop(run, SHORT, 32, SECONDS)
    spent = cpu_ms_each(before, read_cpu_ms(), len(latencies))
    spent.pop("client", None)
    return spent | {"rate": len(latencies) / seconds}
