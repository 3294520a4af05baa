"""The realistic turn: what it costs in CPU on a fleet, beside three libraries that run it in one process.

`turn/workload.py` says what the turn is. The model is a process of its own, whose CPU time counts for no one.
"""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

from tests.bench import peers
from tests.bench.common import PASSES, Row, at_most, bench_fleet, cpu_ms, itemised, medians
from tests.bench.turn import tools
from tests.bench.turn.workload import API_KEY, INSTRUCTIONS, MODEL, cpu_ms_a_turn
from tests.harness import Process, eventually, free_port
from tests.harness.processes import listening

VENVS = {"langgraph": "langchain_openai", "openai_agents": "openai_agents", "pydantic_ai": "pydantic_ai"}


async def measure():
    libraries = [library for library, venv in VENVS.items() if peers.python(venv)]
    fleet_passes, library_passes = [], []
    async with shop_fleet() as (fleet, url):
        for _ in range(PASSES):
            fleet_passes.append(await cpu_ms_a_turn(turn_on(fleet.client), lambda: cpu_ms(fleet)))
            library_passes.append({})
            for library in libraries:
                library_passes[-1] |= await peers.output_of(VENVS[library], "tests.bench.turn", library, url)
    spent, by_library = medians(fleet_passes), medians(library_passes)
    total = sum(spent.values())
    return [
        Row("CPU a realistic turn, on a fleet and its client", f"{total:.1f} ms: {itemised(spent)}"),
        *(Row(f"CPU a realistic turn, on {library}", f"{ms:.1f} ms") for library, ms in by_library.items()),
        *peers.skipped(VENVS, by_library),
        at_most("the fleet's CPU a turn, over the cheapest library's", total / min(by_library.values()), 1 / 3),
    ]


@asynccontextmanager
async def shop_fleet():
    """A fleet with the agent `shop`, and the URL of its model."""
    async with bench_fleet(env={"SHOP_API_KEY": API_KEY}) as fleet:
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        server = Process([sys.executable, "-m", "tests.bench.turn.model", str(port)], fleet.folder / "model.log")
        try:
            await eventually(lambda: listening(port))
            fleet.write("shop.py", Path(tools.__file__).read_text())
            await fleet.apply(sections(url))
            yield fleet, url
        finally:
            server.kill()


def sections(url):
    names = [tool.__name__ for tool in tools.TOOLS]
    return {
        "chat_providers": {"shop": {"type": "openai", "model": MODEL, "base_url": url, "api_key": "${SHOP_API_KEY}"}},
        "tools": {name: {"type": "python", "target": f"shop.py:{name}"} for name in names},
        "agents": {"shop": {"model": "shop", "instructions": INSTRUCTIONS, "tools": names}},
    }


def turn_on(caller):
    async def turn(thread_id, question):
        handle = await caller.invoke("shop", question, thread_id=thread_id)
        deltas = [event.payload["text"] async for event in handle.events() if event.kind == "model.delta"]
        return deltas, await handle.result()

    return turn
