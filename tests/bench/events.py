"""What a publisher, tracing, metrics and all five transformers cost the tool run. Default redaction is always on."""

import statistics
from time import perf_counter

from tests.bench.common import PASSES, SECONDS, SHORT, Row, bench_fleet, closed_loop, cpu_ms, cpu_ms_each, tool_run
from tests.events.collector import Collector
from tests.harness import eventually

FIVE = ("tool_timeline", "agent_tree", "token_text", "graph_diff", "usage")
PLAIN = "nothing added"
PRODUCTION = "tracing and a publisher of run.* and tool.*"


def variants_for(collector):
    """The sections to apply, and the services' environment."""
    audit = {"type": "jetstream", "stream": "AUDIT", "subject": "audit"}
    steps = {"event_publishers": {"audit": audit | {"filter": {"kinds": ["run.*", "tool.*"]}}}}
    tracing = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/v1/traces"}
    return {
        PLAIN: ({}, {}),
        "a JetStream publisher of run.* and tool.*": (steps, {}),
        "a JetStream publisher of every event": ({"event_publishers": {"audit": audit}}, {}),
        "tracing over OTLP": ({}, tracing),
        PRODUCTION: (steps, tracing),
        "metrics over OTLP": ({}, {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{collector.url}/v1/metrics"}),
        "all five transformers": ({"transformers": {name: {"type": name} for name in FIVE}}, {}),
    }


async def measure():
    """Passes alternate, so that noise hits all alike."""
    async with Collector() as collector:
        variants = variants_for(collector)
        passes = {name: [] for name in variants}
        for _ in range(PASSES):
            for name, variant in variants.items():
                passes[name].append(await one_pass(*variant))
        assert collector.bodies["traces"], "no span was exported"
    found = {name: [statistics.median(each) for each in zip(*results, strict=True)] for name, results in passes.items()}
    return [
        Row(
            f"with {name}",
            f"{rate:.0f} runs/s ({rate / found[PLAIN][0] - 1:+.0%}), "
            f"{cpu:.2f} ms of CPU a run in the fleet ({cpu - found[PLAIN][1]:+.2f})",
        )
        for name, (rate, cpu) in found.items()
    ]


async def one_pass(sections, env, runtimes=1):
    """Runs a second, and the CPU time of each. Both include what publishers do after the last run has ended."""
    async with bench_fleet(runtimes=runtimes, publishers=1, env=env) as fleet:
        if sections:
            await fleet.apply(sections)

        async def caught_up():
            return not any(each["lag"] for each in (await fleet.client.status()).publishers.values())

        run = tool_run(fleet.client)
        await closed_loop(run, SHORT, 32, SECONDS / 4)
        await eventually(caught_up)
        before, began = cpu_ms(fleet), perf_counter()
        latencies, _ = await closed_loop(run, SHORT, 32, SECONDS)
        await eventually(caught_up)
        seconds = perf_counter() - began
        spent = cpu_ms_each(before, cpu_ms(fleet), len(latencies))
    return len(latencies) / seconds, sum(spent.values()) - spent["client"]
