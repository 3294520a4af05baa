"""`/healthz`, `/readyz` and `/metrics` of a replica that has workers. They answer whatever the workers' code does."""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypeAlias

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from hotplug.supervisor.messages import Metrics

Scraped: TypeAlias = Sequence[tuple[str, bool, Metrics]]
"""Each worker's id, whether it is the live one, and its metrics."""

_JSON = "application/json; charset=utf-8"
_TEXT = "text/plain; version=0.0.4; charset=utf-8"


@contextmanager
def health_server(
    address: tuple[str, int],
    readiness: Callable[[], Coroutine[Any, Any, tuple[bool, bytes]]],
    scrape: Callable[[], Coroutine[Any, Any, Scraped]],
) -> Iterator[None]:
    """Serves from threads, and runs `readiness` and `scrape` on the present event loop."""
    loop = asyncio.get_running_loop()

    def respond(path: str) -> tuple[int, str, bytes]:
        if path == "/healthz":
            return 200, _JSON, b'{"alive": true}'
        if path == "/readyz":
            ready, body = asyncio.run_coroutine_threadsafe(readiness(), loop).result()
            return 200 if ready else 503, _JSON, body
        if path != "/metrics":
            return 404, _TEXT, b"There are /healthz, /readyz and /metrics."
        scraped = asyncio.run_coroutine_threadsafe(scrape(), loop).result()
        if any(metrics.text is None for _, _, metrics in scraped):
            return 404, _TEXT, b"There are no metrics while OTEL_SDK_DISABLED is true."
        return 200, _TEXT, merged(scraped)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, content_type, body = respond(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

        def handle_error(self, request: object, client_address: object) -> None:
            """A probe that hangs up early is not worth a line in the log."""

    with Server(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def merged(scraped: Scraped) -> bytes:
    """Each sample gets the label `worker`, except in the live worker's gauges, which speak for the whole replica."""
    families: dict[str, Metric] = {}
    for worker, is_live, metrics in scraped:
        for family in text_string_to_metric_families(metrics.text or ""):
            if not (is_live and family.type == "gauge"):
                for sample in family.samples:
                    sample.labels["worker"] = worker
            if family.name in families:
                families[family.name].samples += family.samples
            else:
                families[family.name] = family

    class Merged(Collector):
        def collect(self) -> list[Metric]:
            return list(families.values())

    registry = CollectorRegistry()
    registry.register(Merged())
    return generate_latest(registry)
