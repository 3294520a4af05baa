"""Joins the metrics of a replica's workers into one page."""

from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector


def merged(pages: Mapping[str, str], live_worker: str) -> bytes:
    """`pages` are by worker id.

    Each sample gets the label `worker`, except in the live worker's gauges, which speak for the whole replica.
    """
    families: dict[str, Metric] = {}
    for worker, page in pages.items():
        for family in text_string_to_metric_families(page):
            if not (worker == live_worker and family.type == "gauge"):
                for sample in family.samples:
                    sample.labels["worker"] = worker
            if family.name in families:
                families[family.name].samples += family.samples
            else:
                families[family.name] = family
    registry = CollectorRegistry()
    registry.register(_Collected(families.values()))
    return generate_latest(registry)


class _Collected(Collector):
    """Metrics that have been read already."""

    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = list(families)

    def collect(self) -> list[Metric]:
        return self._families
