"""Gateways for tests, and SSE as a caller reads it."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import httpx

from hotplug import Manifest
from tests.harness import Fleet, free_port

TOKENS = {role: f"{role}-token-for-tests" for role in ("read", "invoke", "admin")}

SSE = {"accept": "text/event-stream"}
ASYNC = {"prefer": "respond-async"}


def bearer(role):
    return {"authorization": f"Bearer {TOKENS[role]}"} if role else {}


def launch(fleet, **settings):
    """Starts a gateway without waiting. `settings` are `HOTPLUG_GATEWAY_*` variables in lower case."""
    port = free_port()
    env = {f"HOTPLUG_GATEWAY_{name.upper()}": str(value) for name, value in settings.items()}
    gateway = fleet.start("gateway", "--port", str(port), env=env)
    gateway.port, gateway.url = port, f"http://127.0.0.1:{port}"
    gateway.http = httpx.AsyncClient(base_url=gateway.url, timeout=60, trust_env=False)
    return gateway


@asynccontextmanager
async def served(servers, folder, fleet_options=None, *, runtimes=1, **settings):
    """A fleet that runs sample/hotplug.yaml, with a gateway as `fleet.gateway`."""
    async with Fleet(servers, folder, registries=0, runtimes=0, **fleet_options or {}) as fleet:
        fleet.gateway = launch(fleet, **settings)  # The slowest to start, so it starts beside the others.
        await fleet.ready(*map(fleet.start, ["registry", *["runtime"] * runtimes]))
        await fleet.client.apply(Manifest.load(Path(__file__).parent / "sample" / "hotplug.yaml"))
        await fleet.ready(fleet.gateway)
        async with fleet.gateway.http:
            yield fleet


def data_of(text):
    """The JSON of each whole message in a piece of SSE."""
    lines = [line for message in text.split("\n\n")[:-1] for line in message.split("\n")]
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


async def messages(response):
    rest = ""
    async for text in response.aiter_text():
        whole, mark, rest = (rest + text).rpartition("\n\n")
        for data in data_of(whole + mark):
            yield data


def script(*tries):
    """An input for the `puppet` agent."""
    return json.dumps(tries)


def gate(path):
    """A step at which the puppet waits until the file exists."""
    return {"gate": str(path)}


def refusal(response):
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


async def stored(http, run_id):
    events, more = [], True
    while more:
        page = (await http.get(f"/runs/{run_id}/events", params={"after": events[-1]["id"]} if events else {})).json()
        events, more = events + page["events"], page["more"]
    return events
