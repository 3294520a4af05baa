"""A map of one instant tool over 1,000 and 10,000 items in a fleet, beside LangGraph's 1,000-way `Send` in process."""

import operator
import os
import statistics
from time import perf_counter
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Send

from tests.bench.common import PASSES, Row, bench_fleet

WAYS = int(os.environ.get("BENCH_WAYS", 1000))
MAP = {"nodes": {"sums": {"tool": "add", "each": "=input", "input": {"a": "=item", "b": 1}}}, "output": "=sums"}


class State(TypedDict):
    items: list[int]
    sums: Annotated[list[int], operator.add]


def on_langgraph():
    """With no checkpointer, which is LangGraph at its fastest."""

    async def add(item):
        return {"sums": [item + 1]}

    async def fan_out(state):
        return [Send("add", item) for item in state["items"]]

    graph = StateGraph(State).add_node(add).add_conditional_edges(START, fan_out, ["add"]).compile()

    async def run(items):
        return (await graph.ainvoke({"items": items}))["sums"]

    return run


async def seconds(run, ways):
    began = perf_counter()
    sums = await run(list(range(ways)))
    took = perf_counter() - began
    assert sums == list(range(1, ways + 1)), "the map gave the wrong results"
    return took


async def measure():
    async with bench_fleet(runtimes=2, publishers=1) as fleet:
        await fleet.apply({"graphs": {"map": MAP}})

        async def on_fleet(items):
            return await (await fleet.client.invoke("map", items)).result()

        cases = [(on_fleet, WAYS), (on_fleet, 10 * WAYS), (on_langgraph(), WAYS)]
        for run, _ in cases:
            await seconds(run, 100)
        passes = [[await seconds(*case) for case in cases] for _ in range(PASSES)]
    small, large, peer = map(statistics.median, zip(*passes, strict=True))
    return [
        Row(f"a {WAYS:,}-way map", f"fleet {1000 * small:.0f} ms, LangGraph in process {1000 * peer:.0f} ms"),
        Row("LangGraph's time for it, over the fleet's", f"{peer / small:.2f}", "2 or more", peer / small >= 2),
        Row(f"{10 * WAYS:,} ways, over {WAYS:,}", f"{large / small:.1f}", "12 or less", large / small <= 12),
    ]
