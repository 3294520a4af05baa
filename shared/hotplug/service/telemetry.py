"""A service's OpenTelemetry, as the `OTEL_*` variables ask for it. With none of them set, nothing is even imported."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeAlias

from hotplug.nats.connection import NatsConnection
from hotplug.types.revisions import Replica
from hotplug.types.settings import Settings

Scrape: TypeAlias = Callable[[], Awaitable[bytes]]
"""Gives the metrics in Prometheus's text format."""


def exporters(signal: str) -> list[str]:
    """The names of the exporters for `TRACES` or `METRICS`. OTLP is the default only where it has an endpoint."""
    endpoint = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    names = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if endpoint else "")
    return [name for name in names.lower().replace(",", " ").split() if name not in ("none", "prometheus")]


@asynccontextmanager
async def telemetry(
    settings: Settings,
    worker_id: str,
    state: Callable[[], Replica],
    nats: Callable[[], NatsConnection | None],
    supervise: Callable[[str, Callable[[], Awaitable[None]]], object],
) -> AsyncIterator[Scrape | None]:
    """Exports until the block ends, and then flushes. With a health port, it gives what answers `/metrics`."""
    traces = exporters("TRACES")
    metrics = exporters("METRICS")
    scraped = settings.health_port is not None
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or not (traces or metrics or scraped):
        yield None
        return
    from hotplug.events.telemetry.instrument import instrument
    from hotplug.service.exporting import Exporting
    from hotplug.service.gauges import Gauges

    exporting = Exporting(state(), worker_id, traces, metrics, scraped=scraped)
    gauges = Gauges(exporting.meters, state, nats) if exporting.meters else None
    if gauges and metrics:
        supervise("read gauges", gauges.poll)

    async def scrape() -> bytes:
        if gauges:
            await gauges.refresh()
        return exporting.prometheus_text()

    try:
        with instrument(exporting.tracers, exporting.meters):
            yield scrape if scraped else None
    finally:
        await exporting.aclose()
