"""The services of compose.yaml, each with its own command, environment and files."""

import asyncio
import json
import re
import socket
import subprocess
from contextlib import aclosing

import httpx
import yaml

from hotplug import Manifest
from tests.deploy.containers import ROOT, compose_services
from tests.harness import eventually

GREETING = f"Hello from {socket.gethostname()}."


async def test_every_service_is_ready_with_the_example_applied(compose):
    status = json.loads((await compose.containers["cli"][0].run("hotplug", "status", "--json")).stdout)

    ready = sorted(each["service"] for each in status["replicas"] if each["ready"])
    assert ready == ["gateway", "publisher", "registry", "runtime", "runtime"]
    assert status["revision"] >= 1


async def test_a_callers_plain_publish_streams_a_run_over_tls(caller):
    nats = caller.nats.driver
    events = await nats.subscribe("hotplug.events.plain.>")

    await nats.publish("hotplug.invoke.agent.demo", b'{"input": "Hi", "run_id": "plain"}')

    kinds = []
    while "run.completed" not in kinds:
        kinds.append(json.loads((await events.next_msg(30)).data)["kind"])
    assert {"tool.completed", "model.delta"} <= set(kinds)
    assert (await caller.get_run("plain")).output == GREETING


async def test_the_gateway_serves_only_those_with_a_token(compose):
    token = (compose.volume("gateway-secrets") / "invoke-tokens").read_text().strip()
    url = f"http://127.0.0.1:{compose.ports['gateway:8700']}/agents/demo/invoke"

    async with httpx.AsyncClient(timeout=30, trust_env=False) as http:
        without = await http.post(url, json={"input": "Hi"})
        answered = await http.post(url, json={"input": "Hi"}, headers={"Authorization": f"Bearer {token}"})

    assert (without.status_code, answered.json()["output"]) == (401, GREETING)


async def test_the_gateway_may_keep_idempotency_keys(compose):
    token = (compose.volume("gateway-secrets") / "invoke-tokens").read_text().strip()
    url = f"http://127.0.0.1:{compose.ports['gateway:8700']}/agents/demo/invoke"
    headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": "once"}

    async with httpx.AsyncClient(timeout=30, trust_env=False, headers=headers) as http:
        first, again = [(await http.post(url, json={"input": "Hi"})).json() for _ in range(2)]

    assert first["run_id"] == again["run_id"]


async def test_an_operators_swap_reaches_runs_artifacts_and_publishers(compose, operator, caller, tmp_path):
    (tmp_path / "tools.py").write_text(
        "from hotplug import Context\n"
        "async def keep(ctx: Context):\n"
        "    await ctx.artifacts.put('note', 'kept')\n"
        "    await ctx.session.set('seen', True)\n"
        "    return 'swapped'\n"
    )
    replies = [{"tool_calls": [{"name": "keep"}]}, {"text": "{{result}}"}]
    sections = {
        "chat_providers": {"keeper": {"type": "scripted", "replies": replies}},
        "tools": {"keep": {"type": "python", "target": "tools.py:keep"}},
        "agents": {"keeper": {"model": "keeper", "tools": ["keep"]}},
        "event_publishers": {"audit": {"type": "redis_stream", "stream": "hotplug:audit"}},
    }
    await operator.apply(Manifest(sections, tmp_path))

    run = await caller.invoke("keeper", "Hi", thread_id="t 1")

    assert await run.result() == "swapped"
    assert await caller.artifact(run.run_id, "note") == b"kept"
    assert len((await caller.thread_messages("t 1")).messages) == 4
    async with aclosing(compose.redis()) as redis:
        await eventually(lambda: redis.xlen("hotplug:audit"))


async def test_the_alerts_name_metrics_that_a_runtime_has(compose, caller):
    await asyncio.gather(*[(await caller.invoke("demo", "Hi")).result() for _ in range(4)])
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"][0]["rules"]

    async with httpx.AsyncClient(trust_env=False) as http:
        pages = [await http.get(each.local("http://0.0.0.0:8080/metrics")) for each in compose.containers["runtime"]]

    names = set(re.findall(r"hotplug_\w+", " ".join(rule["expr"] for rule in rules)))
    assert names - set(re.findall(r"hotplug_\w+", " ".join(page.text for page in pages))) == set()


async def test_a_registry_shows_the_metric_that_keda_asks_for(compose):
    trigger = yaml.safe_load((ROOT / "deploy/kubernetes/keda/scaler.yaml").read_text())["spec"]["triggers"][0]

    async with httpx.AsyncClient(trust_env=False) as http:
        page = await http.get(compose.containers["registry"][0].local("http://0.0.0.0:8080/metrics"))

    assert re.search(rf"^{trigger['metadata']['valueLocation']}\b.* \d", page.text, re.MULTILINE)


def test_ports_are_published_on_loopback_only():
    ports = [port for service in compose_services().values() for port in service.get("ports", ())]

    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


def secrets(folder):
    subprocess.run([ROOT / "deploy/secrets.sh", folder], check=True, capture_output=True)
    return {file.name: file.read_bytes() for file in (folder / "originals").iterdir()}


def test_two_fleets_have_no_secret_in_common(tmp_path):
    assert not set(secrets(tmp_path / "one").values()) & set(secrets(tmp_path / "two").values())


def test_only_a_secret_that_was_deleted_is_made_anew(tmp_path):
    before = secrets(tmp_path)
    (tmp_path / "originals/hotplug-caller-password").unlink()

    after = secrets(tmp_path)

    assert [name for name in before if before[name] != after[name]] == ["hotplug-caller-password"]
