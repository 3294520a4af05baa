"""The server behind `/healthz`, `/readyz` and `/metrics`."""

import aiohttp
import pytest

from hotplug.support.health_server import CannotListen, health_server
from hotplug_cli.servers import free_port


def giving(value):
    async def probe():
        return value

    return probe


async def answers(*probes):
    port = free_port()
    found = []
    with health_server("127.0.0.1", port, *map(giving, probes)):
        for path in ("healthz", "readyz?from=probe", "metrics"):
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/{path}") as response:
                found.append((response.status, await response.text()))
    return found


async def test_each_path_gives_what_its_probe_says():
    assert await answers((True, b"{}"), b"up 1") == [(200, '{"alive": true}'), (200, "{}"), (200, "up 1")]


async def test_a_probe_that_says_no_changes_the_status():
    assert [status for status, _ in await answers((False, b"{}"), None, False)] == [503, 503, 404]


async def test_a_port_that_is_taken_is_reported_with_the_remedy():
    arguments = "127.0.0.1", free_port(), giving((True, b"{}")), giving(None)
    with (
        health_server(*arguments),
        pytest.raises(CannotListen, match="Choose another HOTPLUG_HEALTH_PORT"),
        health_server(*arguments),
    ):
        pass
