"""What a gateway without tokens turns away before it asks the fleet anything."""

import asyncio
import re
import shutil

import httpx
import pytest

from hotplug.service.service import Service
from hotplug.types.settings import Settings
from hotplug_gateway.app import create_app
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.routes import console
from hotplug_gateway.server import MAX_HEAD_BYTES, WebServer
from hotplug_gateway.settings import GatewaySettings
from tests.gateway.support import refusal
from tests.harness import free_port

LIMIT = 2**20


@pytest.fixture(scope="module")
async def http():
    app, port = create_app(Gateway(Service("gateway", Settings()), GatewaySettings(max_body_bytes=LIMIT))), free_port()
    async with (
        WebServer(app, grace=1).listening("127.0.0.1", port),
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):
        yield http


@pytest.mark.parametrize(
    "unfinished",
    [
        b"content-length: %d\r\n\r\n" % (LIMIT + 1),
        b"transfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (LIMIT + 1, b" " * (LIMIT + 1)),
    ],
    ids=["declared", "chunked"],
)
async def test_a_body_past_the_limit_is_refused_before_its_end(http, unfinished):
    reader, writer = await asyncio.open_connection("127.0.0.1", http.base_url.port)

    writer.write(b"POST /agents/adder/invoke HTTP/1.1\r\nhost: localhost\r\n" + unfinished)

    assert (await reader.readuntil(b"HOTPLUG_GATEWAY_MAX_BODY_BYTES")).startswith(b"HTTP/1.1 413")
    writer.close()


async def test_headers_without_end_are_refused(http):
    reader, writer = await asyncio.open_connection("127.0.0.1", http.base_url.port)

    writer.write(b"GET /auth HTTP/1.1\r\nhost: localhost\r\nlong: ".ljust(MAX_HEAD_BYTES + 1, b"a"))

    assert (await reader.read()).startswith(b"HTTP/1.1 400")
    writer.close()


@pytest.mark.parametrize(
    "headers",
    [{"host": "other.test"}, {"host": "localhost.other.test"}, {"origin": "null"}, {"origin": "http://localhost:1"}],
    ids=str,
)
async def test_without_tokens_a_foreign_host_or_origin_is_refused(http, headers):
    assert refusal(await http.post("/agents/adder/invoke", json={"input": 1}, headers=headers)) == (
        403,
        "permission_denied",
    )


async def test_the_consoles_files_are_kept_for_good_at_addresses_that_change_with_them(http, tmp_path):
    page = await http.get("/")
    assert "no-cache" in page.headers["cache-control"]

    address = "/" + re.search(r'src="(.*main\.js)"', page.text)[1]
    script = await http.get(address)
    assert script.headers["content-type"].startswith("text/javascript")
    assert script.headers["cache-control"] == "public, max-age=31536000, immutable"

    other_release = await http.get("/console/0123456789ab/main.js")
    assert other_release.status_code == 404
    assert "no-cache" in other_release.headers["cache-control"]

    copy = shutil.copytree(console.FOLDER, tmp_path / "console")
    assert f"/{console.ConsoleFiles(copy).digest}/" in address
    (copy / "lib" / "dom.js").write_text("// Changed")
    assert f"/{console.ConsoleFiles(copy).digest}/" not in address


async def test_the_console_is_served_under_a_strict_policy(http):
    response = await http.get("/")

    assert response.headers["content-type"].startswith("text/html")
    assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
