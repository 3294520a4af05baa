"""Switches spans and metrics on for the runs of this process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from hotplug.events.observers import OBSERVERS, Observer
from hotplug.events.telemetry.metrics import Instruments, Measuring
from hotplug.events.telemetry.tracing import Tracing
from hotplug.extensions.facade import Extensions
from hotplug.types.runs import RunRecord

SCOPE = "hotplug"
CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@contextmanager
def instrument(
    tracers: TracerProvider | None = None, meters: MeterProvider | None = None, *, content: bool | None = None
) -> Iterator[None]:
    """For the runs that start within the block. With `content`, spans hold inputs and outputs, redacted."""
    if content is None:
        content = os.environ.get(CAPTURE_CONTENT, "").lower() in ("true", "span_only", "span_and_event")
    added: list[Callable[[RunRecord, Extensions], Observer]] = []
    if tracers:
        added.append(partial(Tracing, tracers.get_tracer(SCOPE), content=content))
    if meters:
        added.append(partial(Measuring, Instruments(meters.get_meter(SCOPE))))
    OBSERVERS.extend(added)
    try:
        yield
    finally:
        for each in added:
            OBSERVERS.remove(each)
