"""The CPU that hosting adds to each step of another framework's agent, in process. BENCH_RUNS sets the size."""

import os
from statistics import median
from time import process_time

from agents import Runner

from hotplug import Registry
from tests.bench.common import Row
from tests.plugins.frameworks.apps import hosting_object, langgraph, openai_agents, pydantic_ai

RUNS = int(os.environ.get("BENCH_RUNS", 300))
PROMPT = "look charge"
STEPS = 4
"""Two model calls and two tool calls."""
GOAL_MS = 1.5
ROUNDS = 10
"""The two sides take turns, so that a change in the machine's load hits both."""


async def drain(stream):
    async for _ in stream:
        pass


# Each framework by itself streams too, as it does when it is hosted.
FRAMEWORKS = {
    "pydantic_ai": (
        pydantic_ai.make,
        lambda agent: agent.run(PROMPT, event_stream_handler=lambda _, events: drain(events)),
    ),
    "openai_agents": (openai_agents.make, lambda agent: drain(Runner.run_streamed(agent, PROMPT).stream_events())),
    "langgraph": (
        langgraph.make_with_langchain,
        lambda graph: drain(graph.astream({"messages": [("user", PROMPT)]}, stream_mode="messages")),
    ),
}


async def cpu_ms(run, argument):
    runs = max(RUNS // ROUNDS, 1)
    began = process_time()
    for _ in range(runs):
        await run(argument)
    return 1000 * (process_time() - began) / runs


async def measure():
    rows = []
    for type, (make, run_alone) in FRAMEWORKS.items():
        agent = make()
        async with Registry() as registry:
            await registry.apply(hosting_object(type, make()))
            run_hosted = registry.agent("main").invoke
            rounds = [(await cpu_ms(run_alone, agent), await cpu_ms(run_hosted, PROMPT)) for _ in range(ROUNDS)]
        alone, hosted = map(median, zip(*rounds, strict=True))
        added = (hosted - alone) / STEPS
        value = f"{added:.2f} ms ({alone:.1f} ms a run alone, {hosted:.1f} hosted)"
        rows.append(Row(f"CPU added to each step of {type}", value, f"under {GOAL_MS} ms", added < GOAL_MS))
    return rows
