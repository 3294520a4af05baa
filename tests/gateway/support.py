"""Gateways for tests, and SSE as a caller reads it."""

import json

import httpx

from tests.harness import free_port

TOKENS = {role: f"{role}-token-for-tests" for role in ("read", "invoke", "admin")}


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
