"""uvicorn, inside a service that has its own event loop and signals."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from math import ceil

import uvicorn
from starlette.types import ASGIApp

from hotplug.types.errors import Unavailable

MAX_HEAD_BYTES = 64 * 1024


class WebServer(uvicorn.Server):
    """Serves the app on a socket of its own, and leaves signals to the service around it."""

    def __init__(self, app: ASGIApp, grace: float) -> None:
        """Once it is told to stop, requests have `grace` seconds to end."""
        logging.getLogger("uvicorn").setLevel(logging.WARNING)  # Below that, it logs URLs and headers.
        config = uvicorn.Config(
            app,
            # httptools takes headers of any size, and drops the body of a request that offers to upgrade to HTTP/2.
            http="h11",
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,  # Longer than a load balancer's, so that it is the one to close.
            timeout_graceful_shutdown=ceil(grace),
            ws_max_size=4096,  # Readers have nothing to say.
            ws_per_message_deflate=False,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[None]:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            raise Unavailable(f"Cannot listen on {host}, port {port} ({error}). Choose another --port.") from None
        self._serving = asyncio.create_task(self.serve([listener]))
        try:
            yield
        finally:
            await self.stop()

    async def check(self) -> None:
        """Raises if the server has ended by itself, which makes the gateway unready."""
        if self._serving.done():
            self._serving.result()
            raise Unavailable("The web server has stopped. Restart the gateway.")

    async def stop(self) -> None:
        self.should_exit = True
        await self._serving
