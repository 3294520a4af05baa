"""Serves `/healthz`, `/readyz` and `/metrics`, for a service or for the supervisor of its workers."""

import asyncio
import json
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Probe: TypeAlias = Callable[[], Coroutine[Any, Any, T]]
_Response: TypeAlias = tuple[int, str, bytes]
"""The status, the content type and the body."""

_JSON = "application/json; charset=utf-8"
_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class CannotListen(Exception):
    """The port is taken, or not allowed. The message gives the cause and the remedy."""


@contextmanager
def health_server(
    host: str,
    port: int,
    readiness: Probe[tuple[bool, bytes]],
    metrics: Probe[bytes | None],
    liveness: Probe[bool] | None = None,
) -> Iterator[None]:
    """Serves from threads, and runs the probes on the present event loop.

    `readiness` gives whether the replica is ready, and the body that says why. `metrics` gives None if they are off.
    Without `liveness`, a process that answers at all is alive.
    """
    loop = asyncio.get_running_loop()

    def run(probe: Probe[T]) -> T:
        return asyncio.run_coroutine_threadsafe(probe(), loop).result()

    def respond(path: str) -> _Response:
        if path == "/healthz":
            is_alive = liveness is None or run(liveness)
            return 200 if is_alive else 503, _JSON, json.dumps({"alive": is_alive}).encode()
        if path == "/readyz":
            is_ready, body = run(readiness)
            return 200 if is_ready else 503, _JSON, body
        if path != "/metrics":
            return 404, _TEXT, b"There are /healthz, /readyz and /metrics."
        text = run(metrics)
        if text is None:
            return 404, _TEXT, b"There are no metrics while OTEL_SDK_DISABLED is true."
        return 200, _TEXT, text

    try:
        server = _Server(host, port, respond)
    except OSError as error:
        cause = f"Cannot listen on port {port}: {error.strerror}."
        raise CannotListen(f"{cause} Choose another HOTPLUG_HEALTH_PORT.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    """Gives each request a thread of its own."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, respond: Callable[[str], _Response]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.respond = respond
        super().__init__((host, port), _Handler)

    def handle_error(self, request: object, client_address: object) -> None:
        """A probe that hangs up early is not worth a line in the log."""


class _Handler(BaseHTTPRequestHandler):
    """Answers one request with what its server has for the path."""

    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        status, content_type, body = self.server.respond(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not logged."""
