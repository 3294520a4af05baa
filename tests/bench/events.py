"""What a publisher, tracing, metrics and all five transformers cost the tool run. Default redaction is always on."""

import statistics

from tests.bench.common import PASSES, SECONDS, SHORT, Row, bench_fleet, closed_loop, cpu_ms, tool_run
from tests.events.collector import Collector
from tests.harness import eventually

FIVE = ("tool_timeline", "agent_tree", "token_text", "graph_diff", "usage")
PLAIN = "nothing added"


def _variants(collector):
    """The sections to apply, and the services' environment."""
    audit = {"type": "jetstream", "stream": "AUDIT", "subject": "audit"}
    steps = {"filter": {"kinds": ["run.*", "tool.*"]}}
    return {
        PLAIN: ({}, {}),
        "a JetStream publisher of run.* and tool.*": ({"event_publishers": {"audit": audit | steps}}, {}),
        "a JetStream publisher of every event": ({"event_publishers": {"audit": audit}}, {}),
        "tracing over OTLP": ({}, {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/v1/traces"}),
        "metrics over OTLP": ({}, {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{collector.url}/v1/metrics"}),
        "all five transformers": ({"transformers": {name: {"type": name} for name in FIVE}}, {}),
    }


async def measure():
    """Passes alternate, so that noise hits all alike."""
    async with Collector() as collector:
        variants = _variants(collector)
        passes = {name: [] for name in variants}
        for _ in range(PASSES):
            for name, variant in variants.items():
                passes[name].append(await _pass(*variant))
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


async def _pass(sections, env):
    """Runs a second, and the CPU time of each, which includes what publishers do after the run has ended."""
    async with bench_fleet(publishers=1, env=env) as fleet:
        if sections:
            await fleet.apply(sections)

        async def caught_up():
            return not any(each["lag"] for each in (await fleet.client.status()).publishers.values())

        run = tool_run(fleet.client)
        await closed_loop(run, SHORT, 32, SECONDS / 4)
        await eventually(caught_up)
        before = cpu_ms(fleet)
        latencies, seconds = await closed_loop(run, SHORT, 32, SECONDS)
        await eventually(caught_up)
        spent = sum(now - before[name] for name, now in cpu_ms(fleet).items() if name != "client")
    return len(latencies) / seconds, spent / len(latencies)
