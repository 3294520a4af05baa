"""The gateway service. It keeps nothing of its own, so any number may run, and it needs NATS alone."""

import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from hotplug.client.client import ServiceClient
from hotplug.nats.connection import retry
from hotplug.nats.revision_log import RevisionLog
from hotplug.service.service import Service
from hotplug.types.revisions import RevisionInfo
from hotplug.types.settings import Settings
from hotplug_gateway.app import create_app
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.server import WebServer
from hotplug_gateway.settings import GatewaySettings

log = logging.getLogger(__name__)


async def serve(settings: Settings, host: str, port: int) -> None:
    """Serves until SIGTERM or SIGINT. The port opens at once, and answers 503 until NATS is there."""
    gateway = Gateway(Service("gateway", settings), GatewaySettings.load())
    gateway.access.check_address(host)
    server = WebServer(create_app(gateway), settings.grace)

    @asynccontextmanager
    async def lifespan(service: Service) -> AsyncIterator[None]:
        async with aclosing(await retry(ServiceClient(settings=settings).__aenter__)) as gateway.connected:
            service.checks.append(server.check)
            _report(service, gateway)
            yield
            await server.stop()

    async with server.listening(host, port):
        log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        await gateway.service.run(lifespan)


def _report(service: Service, gateway: Gateway) -> None:
    """A gateway builds nothing, so it is on whatever revision is the latest. Reading that also shows NATS to work."""
    revisions = RevisionLog(service.nats)
    head = RevisionInfo()

    async def check() -> None:
        nonlocal head
        if not await revisions.is_head(head):
            head = (await revisions.head()).info()

    service.checks.append(check)
    service.reports.append(lambda: {"revision": head.number, "details": {"streams": gateway.streams}})
