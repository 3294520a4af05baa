"""An OTLP/HTTP collector on loopback."""

from collections import defaultdict

from aiohttp import web
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness import free_port


class Collector:
    """`routes` are served beside its own."""

    def __init__(self, *routes):
        self.bodies = defaultdict(list)
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
        }
        app = web.Application(client_max_size=2**26)
        app.add_routes([*routes, web.post("/v1/{signal}", self._receive)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)

    async def __aenter__(self):
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()

    async def _receive(self, request):
        self.bodies[request.match_info["signal"]].append(await request.read())
        return web.Response(content_type="application/x-protobuf")

    @property
    def spans(self):
        resources = (each for body in self.bodies["traces"] for each in _traces(body))
        return [span for resource in resources for scope in resource.scope_spans for span in scope.spans]

    @property
    def metrics(self):
        resources = (each for body in self.bodies["metrics"] for each in _metrics(body))
        return {each.name: each for resource in resources for scope in resource.scope_metrics for each in scope.metrics}

    def trace_of(self, run_id):
        """The spans of a run's trace, once the run's own has come."""
        spans = self.spans
        roots = [span for span in spans if span.name[:4] == "run " and attributes(span)["hotplug.run_id"] == run_id]
        return roots and [span for span in spans if span.trace_id == roots[0].trace_id]


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def _traces(body):
    return ExportTraceServiceRequest.FromString(body).resource_spans


def _metrics(body):
    return ExportMetricsServiceRequest.FromString(body).resource_metrics
