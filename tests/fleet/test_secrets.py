"""One made-up secret, forced through every error path of a fleet, and then looked for wherever anyone can look."""

import json
import re

import pytest
from aiohttp import web

from hotplug import HotplugError
from tests.events.collector import Collector
from tests.harness import Fleet, eventually, free_port
from tests.plugins.publishers.support import in_stream

SECRET = "sk-QZXJ/made+up/JXZQ"
"""Any spelling of it, and either half, holds one of `TELLTALES`."""
TELLTALES = "QZXJ|JXZQ"
CODE = """
import logging, os
from urllib.parse import quote
from hotplug import Context
from opentelemetry import trace

KEY = os.environ["MADE_UP"]

def fail(*given):
    raise PermissionError(f"https://example.com/?key={quote(KEY, safe='')} refused {KEY!r}")

async def middleware(call, proceed):
    fail()

async def agent(input, ctx):
    try:
        fail()
    except PermissionError as error:
        raise RuntimeError(KEY + "x" * int(input)) from error

def failing() -> None:
    with trace.get_tracer("crm").start_as_current_span(f"GET {KEY}", attributes={"url.full": f"/?key={KEY}"}):
        try:
            fail()
        except PermissionError:
            logging.getLogger("crm").exception("Refused %s", KEY, extra={"url": KEY})
            raise

def telling(ctx: Context) -> None:
    ctx.progress(KEY, detail={KEY: [KEY]})
    ctx.emit("crm.called", {"with": KEY})

async def asking(input, ctx):
    await ctx.ask({"use": KEY})

def described() -> None: ...
described.__doc__ = f"Uses {KEY}."

class Unhealthy:
    async def check(self):
        fail()

class Publisher:
    def __init__(self, key): ...

    async def publish(self, events):
        fail()
"""
MANIFEST = """
chat_providers:
  default: {type: scripted, replies: [Hello]}
  refused: {type: openai, model: refuse, base_url: "URL/model", api_key: "${MADE_UP}"}
  broken: {type: openai, model: break, base_url: "URL/model", api_key: "${MADE_UP}", retries: 1}
  leaking: {type: openai, model: leak, base_url: "URL/model", api_key: "${MADE_UP}", raw: true}
  caller: {type: scripted, replies: [{tool_calls: [{name: failing}, {name: telling}, {name: web}, {name: away}]}, Done]}
tools:
  failing: {type: python, target: "parts.py:failing"}
  telling: {type: python, target: "parts.py:telling"}
  described: {type: python, target: "parts.py:described"}
  web: {type: http, description: Refuses., url: "URL/api?key=${MADE_UP}"}
  away: {type: http, description: Is down., url: "http://127.0.0.1:CLOSED/api?key=${MADE_UP}"}
middleware:
  failing: {type: python, target: "parts.py:middleware"}
context_adapters:
  failing: {type: python, target: "parts.py:fail"}
agents:
  plain: {}
  refused: {model: refused}
  broken: {model: broken, limits: {outage_wait: 0}}
  leaking: {model: leaking}
  tools: {model: caller, tools: [failing, telling, web, away]}
  wrapped: {middleware: [failing]}
  adapted: {context_adapters: [failing]}
  code: {type: python, target: "parts.py:agent"}
  asking: {type: python, target: "parts.py:asking"}
graphs:
  node: {nodes: {one: {tool: failing, input: {}, retry: 1, backoff: 0}}}
  child: {nodes: {one: {agent: refused, input: =input}}}
listeners:
  out: {type: stdout, format: json, deltas: true, filter: {level: debug}}
  failing: {type: python, target: "parts.py:fail", filter: {tags: [listener]}, required: true}
redactors:
  failing: {type: python, target: "parts.py:fail", filter: {tags: [redactor]}}
transformers:
  text: {type: token_text}
  failing: {type: python, target: "parts.py:fail", filter: {tags: [transformer]}}
event_publishers:
  failing: {type: python, target: "parts.py:Publisher", options: {key: "${MADE_UP}"}}
  all: {type: jetstream, stream: STREAM, subject: STREAM, filter: {level: debug}}
"""
PATHS = {
    "refused": ("refused", "Hi", ()),
    "broken": ("broken", "Hi", ()),
    "tools": ("tools", "Hi", ()),
    "middleware": ("wrapped", "Hi", ()),
    "adapter": ("adapted", "Hi", ()),
    "code": ("code", "0", ()),
    "cut-traceback": ("code", "15990", ()),
    "node": ("node", "Hi", ()),
    "child": ("child", "Hi", ()),
    "interrupt": ("asking", "Hi", ()),
    "listener": ("plain", "Hi", ("listener",)),
    "transformer": ("plain", "Hi", ("transformer",)),
    "redactor": ("plain", SECRET, ("redactor", SECRET)),
}
"""By run id: what is invoked, its input, and its tags."""


async def model(request):
    said = f"Incorrect API key: {request.headers['Authorization']}"
    match (await request.json())["model"]:
        case "refuse":
            return web.json_response({"error": {"message": said}}, status=401)
        case "break":
            chunks = [{"choices": [{"delta": {"content": f"It is {SECRET[:12]}"}}]}, {"error": {"message": said}}]
        case _:
            chunks = [{"choices": [{"delta": {"content": piece}}]} for piece in (f"It is {SECRET[:9]}", SECRET[9:])]
    lines = [*map(json.dumps, chunks), "[DONE]"]
    return web.Response(text="".join(f"data: {line}\n\n" for line in lines), content_type="text/event-stream")


async def api(request):
    return web.Response(status=403, text=f"{request.url} is forbidden to {request.query['key']}")


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    """A fleet in which every path has been taken. `seen` has all that a subscriber to everything public saw."""
    env = {"MADE_UP": SECRET, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    async with (
        Collector(web.post("/model/chat/completions", model), web.get("/api", api)) as collector,
        Fleet(servers, tmp_path_factory.mktemp("fleet"), publishers=1, env=env | collector.env) as fleet,
    ):
        fleet.collector, fleet.seen = collector, []

        async def note(message):
            fleet.seen.append(message.data.decode())

        await fleet.nats.subscribe(f"{fleet.namespace}.events.>", cb=note)
        await fleet.nats.flush()
        fleet.write("parts.py", CODE)
        manifest = MANIFEST.replace("URL", collector.url).replace("CLOSED", str(free_port()))
        await fleet.apply(manifest.replace("STREAM", f"{fleet.namespace}-all"))
        for run_id, (name, input, tags) in (PATHS | {"split": ("leaking", "Hi", ())}).items():
            await (await fleet.client.invoke(name, input, run_id=run_id, tags=tags, metadata={"a": SECRET})).wait()
        yield fleet


def assert_masked(found):
    """The secret came this way, and was masked."""
    assert re.findall(f"(?:{TELLTALES}).{{0,80}}", str(found)) == []
    assert "[redacted]" in str(found)


@pytest.mark.parametrize("run_id", PATHS)
async def test_it_is_in_no_stored_event_record_or_execution(fleet, run_id):
    events = (await fleet.client.read_events(run_id)).events
    records = [await fleet.client.get_run(each) for each in {event.run.run_id for event in events}]

    assert_masked([[(event.payload, event.tags) for event in events], records, await fleet.client.executions(run_id)])
    assert_masked(events)


async def test_split_across_deltas_it_is_in_no_event_and_the_caller_gets_the_true_output(fleet):
    events = (await fleet.client.read_events("split")).events

    assert_masked(events)
    assert "".join(event.payload["text"] for event in events if event.kind == "model.delta") == "It is [redacted]"
    assert await fleet.client.run("split").result() == f"It is {SECRET}"


async def test_a_failed_runs_record_has_the_replica_and_a_masked_traceback(fleet):
    record = await fleet.client.get_run("code")

    assert record.replica == fleet.runtimes[0].id
    assert "in fail\n" in record.traceback
    assert_masked(record.traceback)


@pytest.mark.parametrize("target", ["fail", "Unhealthy"])
async def test_it_is_in_no_refusal_of_a_change(fleet, target):
    with pytest.raises(HotplugError) as refusal:
        await fleet.apply({"resources": {"db": {"type": "python", "target": f"parts.py:{target}"}}})

    assert_masked(refusal.value.info)


async def test_it_is_in_no_dead_letter_and_no_word_of_a_malformed_invoke(fleet):
    body = json.dumps({"input": SECRET, "run_id": "malformed", SECRET: 1}).encode()
    await fleet.nats.publish(f"{fleet.namespace}.invoke.agent.plain", body)

    assert_masked([await eventually(fleet.client.dead_letters), await fleet.client.get_run("malformed")])


async def test_it_is_in_no_discovery_history_list_or_status(fleet):
    client = fleet.client

    async def failing_status():
        return "PermissionError" in str(status := await client.status()) and status

    assert_masked([await client.components(), await client.history()])
    assert_masked(await client.runs())
    assert_masked(await eventually(failing_status))


async def test_it_is_in_no_event_that_a_publisher_passes_on_as_it_is(fleet):
    async def caught_up():
        return not (await fleet.client.status()).publishers["all"]["lag"]

    await eventually(caught_up)

    assert_masked(events := await in_stream(fleet.nats, f"{fleet.namespace}-all"))
    assert {event["run"]["root_run_id"] for event in events} >= {*PATHS, "split", "_"}


async def test_a_listeners_failure_on_a_runs_ending_reaches_a_publisher_masked(fleet):
    late = {"type": "python", "target": "parts.py:fail", "filter": {"tags": ["late"], "kinds": ["run.completed"]}}
    await fleet.apply({"listeners": {"late": late}})
    await (await fleet.client.invoke("plain", "Hi", tags=["late"])).result()

    async def reported():
        events = await in_stream(fleet.nats, f"{fleet.namespace}-all")
        return [each for each in events if (each["kind"], each["component"]) == ("listener.failed", "listener:late")]

    assert_masked(await eventually(reported))


async def test_it_is_in_no_span_or_metric(fleet):
    await eventually(lambda: fleet.collector.trace_of("split") and "hotplug.runs" in fleet.collector.metrics)

    assert "GET [redacted]" in [span.name for span in fleet.collector.spans]
    assert_masked(fleet.collector.bodies)


async def test_it_is_in_no_live_event_and_no_log(fleet):
    await eventually(lambda: "PermissionError" in fleet.live("publisher")[0].log)

    assert_masked(fleet.seen)
    assert_masked([service.log for service in fleet.services])
