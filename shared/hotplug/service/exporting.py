"""OpenTelemetry's SDK, put together for one service."""

import asyncio
import os
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import entry_points, version
from types import MappingProxyType
from typing import Any, cast

from opentelemetry import metrics, trace
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.util.types import Attributes
from prometheus_client import CollectorRegistry, generate_latest

from hotplug.events.redaction import masked
from hotplug.events.telemetry.tracing import EventIds
from hotplug.extensions.secrets import MASKER
from hotplug.types.errors import InvalidRequest, suggest
from hotplug.types.revisions import Replica

FLUSH_TIMEOUT = 3
"""Seconds that a stopping service waits for a collector."""
SPAN_QUEUE = 32_768
"""The SDK's own 2,048 is less than a second of a busy runtime's spans."""

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class Exporting:
    """Its providers also become the global ones, so that a tool's own spans and metrics go the same way."""

    def __init__(
        self, replica: Replica, worker_id: str, traces: Sequence[str], pushed: Sequence[str], *, scraped: bool
    ) -> None:
        own = {"service.name": f"hotplug-{replica.service}", "service.instance.id": replica.id}
        if worker_id != replica.id:  # Each worker counts from zero, so a collector must be able to tell them apart.
            own["hotplug.worker"] = worker_id
        resource = Resource.create(own | {"service.version": version("hotplug")}).merge(OTELResourceDetector().detect())
        self._registry = CollectorRegistry()
        self.tracers = _tracers(resource, traces) if traces else None
        readers: list[MetricReader] = [PeriodicExportingMetricReader(_exporter("metrics", name)) for name in pushed]
        if scraped:
            readers.append(PrometheusMetricReader(scope_info_enabled=False, registry=self._registry))
        self.meters = MeterProvider(readers, resource, shutdown_on_exit=False) if readers else None
        if self.meters:
            metrics.set_meter_provider(self.meters)

    def prometheus_text(self) -> bytes:
        return MASKER.mask(generate_latest(self._registry).decode()).encode()

    async def aclose(self) -> None:
        """In threads that cannot keep the process alive, since an exporter retries for long."""
        threads = [threading.Thread(target=each.shutdown, daemon=True) for each in (self.tracers, self.meters) if each]
        for thread in threads:
            thread.start()
        await asyncio.gather(*(asyncio.to_thread(thread.join, FLUSH_TIMEOUT) for thread in threads))


class _HashedOnce(Resource):
    """Exporters group spans by resource, and the SDK's own writes itself out as JSON each time it is hashed."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def _tracers(resource: Resource, names: Sequence[str]) -> TracerProvider:
    resource = _HashedOnce(resource.attributes, resource.schema_url)
    tracers = TracerProvider(resource=resource, id_generator=EventIds(), shutdown_on_exit=False)
    queue = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else SPAN_QUEUE
    for name in names:
        tracers.add_span_processor(BatchSpanProcessor(MaskingExporter(_exporter("traces", name)), queue))
    trace.set_tracer_provider(tracers)
    return tracers


def _exporter(signal: str, name: str) -> Any:
    """Any that is installed. Each reads its own variables, such as the endpoint and the headers."""
    if name == "otlp":
        variables = (f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        protocol = next(filter(None, map(os.environ.get, variables)), "http/protobuf")
        if protocol not in _OTLP:
            raise InvalidRequest(f"OTEL_EXPORTER_OTLP_PROTOCOL: {protocol!r} is not supported. {suggest('', _OTLP)}")
        name = _OTLP[protocol]
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    if name not in installed.names:
        raise InvalidRequest(
            f"The {signal} exporter {name!r} is not installed. {suggest(name, ['otlp', *installed.names])} "
            f"Change OTEL_{signal.upper()}_EXPORTER, or install opentelemetry-exporter-{name.replace('_', '-')}."
        )
    return installed[name].load()()


class MaskingExporter(SpanExporter):
    """Any library in a tool may make spans, with a key in a URL or in an exception. This runs in the export thread."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if not MASKER.values:
            return self._exporter.export(spans)
        attributes = _masked_attributes(spans)
        return self._exporter.export(list(map(_masked, spans, attributes)))

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _masked_attributes(spans: Sequence[ReadableSpan]) -> list[Attributes]:
    """Those of each span. One search of the whole batch costs far less than one for each span."""
    views = cast("list[MappingProxyType[str, Any]]", [span.attributes for span in spans])
    clean: list[Attributes] = masked([view.copy() for view in views])
    return clean


def _masked(span: ReadableSpan, attributes: Attributes) -> ReadableSpan:
    status = span.status
    if status.description:
        status = trace.Status(status.status_code, MASKER.mask(status.description))
    return ReadableSpan(
        name=MASKER.mask(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=attributes,
        events=[Event(MASKER.mask(each.name), _clean(each.attributes), each.timestamp) for each in span.events],
        links=[trace.Link(each.context, _clean(each.attributes)) for each in span.links],
        kind=span.kind,
        status=status,
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _clean(attributes: Mapping[str, Any] | None) -> Any:
    return masked(dict(attributes or {}))
