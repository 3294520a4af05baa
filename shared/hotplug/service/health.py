"""`/healthz`, `/readyz` and `/metrics`, where `HOTPLUG_HEALTH_PORT` asks for them."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from hotplug.service.telemetry import Scrape
from hotplug.types.errors import Unavailable
from hotplug.types.revisions import Replica
from hotplug.types.settings import Settings

_PROMETHEUS = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


@asynccontextmanager
async def health_server(
    settings: Settings, alive: Callable[[], bool], state: Callable[[], Replica], scrape: Scrape | None = None
) -> AsyncIterator[None]:
    if settings.health_port is None:
        yield
        return
    from aiohttp import web

    async def healthz(request: web.Request) -> web.Response:
        return web.json_response({"alive": alive()}, status=200 if alive() else 503)

    async def readyz(request: web.Request) -> web.Response:
        replica = state()
        return web.json_response(body=replica.encode(), status=200 if replica.ready else 503)

    async def metrics(request: web.Request) -> web.Response:
        if scrape is None:
            return web.Response(status=404, text="There are no metrics while OTEL_SDK_DISABLED is true.")
        return web.Response(body=await scrape(), headers=_PROMETHEUS)

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.health_host, settings.health_port).start()
        except OSError as error:
            raise Unavailable(
                f"Cannot listen on port {settings.health_port}: {error.strerror}. Choose another HOTPLUG_HEALTH_PORT."
            ) from None
        yield
    finally:
        await runner.cleanup()
