import asyncio
import json
import logging
import subprocess
import sys
import threading

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import NonRecordingSpan, SpanContext, use_span

from hotplug.events.observers import continuing, trace_headers
from hotplug.events.telemetry.instrument import instrument
from hotplug.service import logs
from hotplug.types.settings import Settings
from tests.events.support import logged, support

TRACEPARENT = f"00-{'a1' * 16}-{'b2' * 8}-01"


@pytest.fixture
def spans():
    exporter = InMemorySpanExporter()
    exporter.tracers = TracerProvider(shutdown_on_exit=False)
    exporter.tracers.add_span_processor(SimpleSpanProcessor(exporter))
    exporter.tracer = exporter.tracers.get_tracer("test")
    return exporter


def family(spans):
    """Each span's name, with its parent's."""
    names = {span.context.span_id: span.name for span in spans.get_finished_spans()}
    return {span.name: span.parent and names[span.parent.span_id] for span in spans.get_finished_spans()}


async def test_in_process_a_run_joins_the_callers_span_and_a_tools_own_spans_join_the_run(spans):
    def lookup(user: str):
        spans.tracer.start_span("SELECT").end()

    with instrument(spans.tracers), spans.tracer.start_as_current_span("request"):
        async with support(lookup) as registry:
            await logged(registry)

    assert family(spans) == {
        "request": None,
        "run support": "request",
        "invoke_agent support": "run support",
        "chat default": "invoke_agent support",
        "execute_tool lookup": "invoke_agent support",
        "SELECT": "execute_tool lookup",
    }
    vendors = {span.name: span.attributes.get("gen_ai.provider.name") for span in spans.get_finished_spans()}
    assert vendors["invoke_agent support"] == vendors["chat default"] == "default"


async def test_a_run_that_is_not_sampled_makes_no_spans_and_tells_its_tools_so(spans):
    sent = []

    def lookup(user: str):
        spans.tracer.start_span("SELECT").end()
        sent.append(trace_headers()["traceparent"])

    unsampled = SpanContext(trace_id=int("a1" * 16, 16), span_id=1, is_remote=True)
    with instrument(spans.tracers), use_span(NonRecordingSpan(unsampled)):
        async with support(lookup) as registry:
            await logged(registry)

    [(_, trace_id, _, flags)] = [header.split("-") for header in sent]
    assert (trace_id, flags) == ("a1" * 16, "00")
    assert not spans.get_finished_spans()


@pytest.mark.parametrize("content", [False, True])
async def test_spans_hold_content_only_when_asked(spans, content):
    async def lookup(user: str):
        raise LookupError("Ada has left")

    with instrument(spans.tracers, content=content or None):
        async with support(lookup) as registry:
            await logged(registry)

    [tool] = [span for span in spans.get_finished_spans() if span.name == "execute_tool lookup"]
    text = "".join(span.to_json() for span in spans.get_finished_spans())
    assert (tool.status.is_ok, tool.attributes["error.type"]) == (False, "tool_error")
    assert ["Ada has left" in text, "u7" in text, "gold" in text] == [content] * 3


async def test_a_paused_run_leaves_no_span_without_its_parent(spans):
    with instrument(spans.tracers):
        async with support(approval=True) as registry:
            await logged(registry)

    assert family(spans)["chat default"] == "invoke_agent support"


async def test_no_label_holds_a_name_that_a_model_or_a_caller_made_up():
    reader = InMemoryMetricReader()
    with instrument(meters=MeterProvider([reader], shutdown_on_exit=False)):
        async with support() as registry:
            replies = [{"tool_calls": [{"name": "made-up"}]}, "Sorry."]
            await registry.register_model("wild", {"type": "scripted", "replies": replies})
            await registry.register_agent("wild", {"model": "wild"})
            await logged(registry, "wild", run_id="made-up-run", thread_id="made-up-thread")
            await logged(registry, "made-up-agent")

    text = reader.get_metrics_data().to_json()
    assert '"gen_ai.tool.name": "unknown"' in text
    assert '"hotplug.component": "unknown"' in text
    assert "made-up" not in text


@pytest.mark.parametrize(("given", "sent"), [(TRACEPARENT, True), (f"{TRACEPARENT}\r\nX: y", False), ("x", False)])
def test_only_a_well_formed_traceparent_is_passed_on(given, sent):
    with continuing(given):
        assert trace_headers() == ({"traceparent": given} if sent else {})


@pytest.fixture
def log_lines(capsys, monkeypatch):
    def configured():
        monkeypatch.setattr(logging.root, "handlers", [])
        monkeypatch.setattr(threading, "excepthook", threading.excepthook)
        monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
        logs.configure(Settings(redis_url="redis://:hunter2-redis@127.0.0.1:1"), "runtime")
        return lambda: [json.loads(line) for line in capsys.readouterr().err.splitlines()]

    level = logging.root.level
    yield configured
    logging.root.setLevel(level)
    logging.captureWarnings(False)


async def test_a_tools_log_lines_are_json_with_the_ids_of_its_own_run(log_lines):
    def lookup(user: str):
        logging.getLogger("crm").info("Looking\nup", extra={"table": "users"})

    read = log_lines()
    async with support(lookup) as registry:
        await asyncio.gather(logged(registry, run_id="r1"), logged(registry, run_id="r2"))
    logging.getLogger("crm").info("Idle")

    *lines, idle = read()
    assert sorted(line["run_id"] for line in lines) == ["r1", "r2"]
    assert len({line["trace_id"] for line in lines}) == 2
    assert {"level": "info", "logger": "crm", "message": "Looking\nup", "table": "users"}.items() <= lines[0].items()
    assert "run_id" not in idle


def test_no_part_of_a_log_line_holds_a_secret(log_lines):
    read, log = log_lines(), logging.getLogger("crm")
    log.error(
        "at %s", "hunter2-redis", exc_info=OSError("hunter2-redis"), extra={"a": ["hunter2-redis"], "token": "t0"}
    )
    log.error("too few %s %s", "hunter2-redis")
    (thread := threading.Thread(target=int, args=["hunter2-redis"])).start()
    thread.join()

    lines = read()
    assert (len(lines), lines[0]["token"], lines[0]["exception"]) == (3, "[redacted]", "OSError: [redacted]")
    assert "hunter2" not in str(lines)


def test_a_service_imports_nothing_of_opentelemetrys_sdk_until_it_is_asked_for():
    code = "import sys, hotplug, hotplug.service.service; sys.exit('opentelemetry.sdk' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
