"""Traces, metrics and logs from real services, set up by `OTEL_*` variables alone."""

import json

import aiohttp
import pytest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families

from tests.events.collector import Collector, attributes
from tests.harness import Fleet, eventually, free_port

CODE = """
import asyncio, logging
from hotplug import Context
from opentelemetry import trace

def lookup(user: str) -> str:
    with trace.get_tracer("crm").start_as_current_span("SELECT"):
        logging.getLogger("crm").info("Looking up")
    return "Ada"

async def hang_once(ctx: Context) -> None:
    if not await ctx.session.get("hung"):
        await ctx.session.set("hung", True)
        ctx.progress("hanging")
        await asyncio.Event().wait()

class Down:
    async def publish(self, events):
        raise OSError("down")
"""
MANIFEST = """
chat_providers:
  default: {type: scripted, replies: [{tool_calls: [{name: lookup, arguments: {user: u-4711}}]}, "It is {{result}}."]}
tools:
  lookup: {type: python, target: "parts.py:lookup"}
  hang_once: {type: python, target: "parts.py:hang_once", idempotent: true}
agents:
  support: {tools: [lookup]}
graphs:
  flow: {nodes: {ask: {agent: support, input: =input}}}
  hanging: {nodes: {first: {agent: support, input: =input}, then: {tool: hang_once, input: {}, after: [first]}}}
event_publishers:
  down: {type: python, target: "parts.py:Down"}
"""
TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class ScrapedFleet(Fleet):
    def start(self, name, env=None):
        return super().start(name, env={"HOTPLUG_HEALTH_PORT": str(free_port())} | (env or {}))


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    async with (
        Collector() as collector,
        ScrapedFleet(servers, folder, runtimes=2, publishers=1, env=collector.env) as fleet,
    ):
        fleet.collector = collector
        fleet.write("parts.py", CODE)
        await fleet.apply(MANIFEST)
        yield fleet


@pytest.fixture(scope="module")
async def trace(fleet):
    """That of the run `traced`, which a plain NATS caller started with a header."""
    body = json.dumps({"input": "Who is u-4711?", "run_id": "traced"}).encode()
    headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
    await fleet.nats.publish(f"{fleet.namespace}.invoke.graph.flow.thread-77", body, headers=headers)
    return await eventually(lambda: fleet.collector.trace_of("traced"))


async def scrape(service):
    async with aiohttp.request("GET", f"http://127.0.0.1:{service.env['HOTPLUG_HEALTH_PORT']}/metrics") as response:
        return [sample for family in text_string_to_metric_families(await response.text()) for sample in family.samples]


def total(samples, name, **labels):
    found = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    return sum(found) if found else None


def family(spans):
    names = {span.span_id: span.name for span in spans}
    return {span.name: names.get(span.parent_span_id, span.parent_span_id.hex()) for span in spans}


async def test_one_trace_runs_from_the_caller_through_the_queue_children_models_and_tools(trace):
    assert {span.trace_id.hex() for span in trace} == {TRACE}
    assert family(trace) == {
        "run flow": CALLER,
        "queue flow": "run flow",
        "invoke_workflow flow": "run flow",
        "node ask": "invoke_workflow flow",
        "invoke_agent support": "node ask",
        "chat default": "invoke_agent support",
        "execute_tool lookup": "invoke_agent support",
        "SELECT": "execute_tool lookup",
    }


async def test_spans_have_the_genai_attributes_and_no_content(fleet, trace):
    chat, tool = (
        {span.name: attributes(span) for span in trace}[name] for name in ("chat default", "execute_tool lookup")
    )

    assert (chat["gen_ai.operation.name"], chat["gen_ai.response.model"]) == ("chat", "scripted")
    assert (chat["gen_ai.usage.output_tokens"], chat["gen_ai.conversation.id"]) == (3, "thread-77")
    assert (tool["gen_ai.operation.name"], tool["gen_ai.tool.name"]) == ("execute_tool", "lookup")
    assert "u-4711" not in str(trace)
    assert "It is" not in str(trace)


async def test_a_log_line_is_json_with_its_run_and_its_span(fleet, trace):
    lines = map(json.loads, (await fleet.owner("traced")).log.splitlines())

    [line] = [line for line in lines if line["logger"] == "crm" and line["run_id"] == "traced"]
    [span] = [span for span in trace if span.name == "SELECT"]
    assert (line["trace_id"], line["span_id"], line["service"]) == (TRACE, span.span_id.hex(), "runtime")


async def test_metrics_are_scraped_and_no_label_holds_a_run_or_a_thread(fleet, trace):
    samples = await scrape(owner := await fleet.owner("traced"))

    assert total(samples, "hotplug_runs_total", hotplug_component="graph:flow", hotplug_outcome="completed") == 1
    assert total(samples, "hotplug_revision", hotplug_replica=owner.id) == 1
    assert total(samples, "gen_ai_client_token_usage_sum", gen_ai_token_type="output") >= 3
    assert total(samples, "gen_ai_client_operation_time_to_first_chunk_seconds_count") >= 1
    assert total(samples, "gen_ai_execute_tool_duration_seconds_sum", gen_ai_tool_name="lookup") > 0
    assert total(samples, "hotplug_publisher_lag", hotplug_publisher="down") >= 1
    assert not [each for each in samples if "traced" in str(each.labels) or "thread-77" in str(each.labels)]


async def test_the_same_metrics_go_out_over_otlp(fleet, trace):
    wanted = {"hotplug.runs", "hotplug.runs.active", "hotplug.takeovers", "hotplug.revision", "hotplug.publisher.lag"}
    wanted |= {"hotplug.queue.depth", "hotplug.queue.age", "gen_ai.client.token.usage", "gen_ai.execute_tool.duration"}

    await eventually(lambda: wanted <= fleet.collector.metrics.keys())


async def test_the_client_passes_on_the_current_span(fleet):
    with TracerProvider(shutdown_on_exit=False).get_tracer("caller").start_as_current_span("request") as span:
        run = await fleet.client.invoke("support", "Hi")

    spans = await eventually(lambda: fleet.collector.trace_of(run.run_id))
    assert family(spans)["run support"] == f"{span.context.span_id:016x}"


async def test_a_trace_is_whole_after_a_takeover_which_is_counted(fleet):
    run = await fleet.client.invoke("hanging", "Hi")
    async for event in run.events():
        if event.kind == "tool.progress":
            await eventually(lambda: [span for span in fleet.collector.spans if span.name == "node first"])
            owner = await fleet.owner(run.run_id)
            assert total(await scrape(owner), "hotplug_runs_active") == 1
            owner.kill()

    spans = await eventually(lambda: fleet.collector.trace_of(run.run_id))
    parents = family(spans)
    assert len({span.span_id for span in spans}) == len(spans) == 11
    assert (parents.pop("run hanging"), parents["execute_tool hang_once"]) == ("", "node then")
    assert set(parents.values()) <= {span.name for span in spans}
    assert total(await scrape(await fleet.owner(run.run_id)), "hotplug_takeovers_total") == 1


async def test_a_stopping_runtime_flushes_its_spans_and_the_queue_it_leaves_is_measured(fleet):
    run = await fleet.client.invoke("support", "Hi")
    await run.result()
    for runtime in fleet.runtimes:
        assert await runtime.stop() == 0
    assert fleet.collector.trace_of(run.run_id)

    for _ in range(3):
        await fleet.client.submit("agent:support", "Hi")

    samples = await scrape(fleet.live("registry")[0])
    assert total(samples, "hotplug_queue_depth") == 3
    assert total(samples, "hotplug_queue_age_seconds") > 0


async def test_an_exporter_that_is_not_installed_stops_the_service_with_the_remedy(fleet):
    service = fleet.start("registry", env={"OTEL_TRACES_EXPORTER": "nowhere"})

    await eventually(lambda: not service.alive)
    assert "OTEL_TRACES_EXPORTER" in service.log
    assert "Traceback" not in service.log
