"""What runs, model calls and tools add to the metrics. No label holds the id of a run or a thread."""

from datetime import datetime

from opentelemetry.metrics import Histogram, Meter

from hotplug.events.observers import Observer
from hotplug.events.telemetry.conventions import PHASES, Attributes, error_of, labels, tokens
from hotplug.extensions.facade import Extensions
from hotplug.types.events import DELTAS, ENDINGS, Event
from hotplug.types.runs import RunRecord

_SECONDS = [0.01 * 2**power for power in range(17)]
_TOKENS = [4.0**power for power in range(14)]


class Instruments:
    """The OpenTelemetry counters and histograms that events are recorded in."""

    def __init__(self, meter: Meter) -> None:
        def seconds(name: str, description: str) -> Histogram:
            return meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS)

        self.runs = meter.create_counter("hotplug.runs", "{run}", "Root runs that ended or paused, by outcome.")
        self.first_token = seconds(
            "gen_ai.client.operation.time_to_first_chunk", "A model call's wait for its first token."
        )
        self.durations = {
            "chat": seconds("gen_ai.client.operation.duration", "How long a model call took."),
            "execute_tool": seconds("gen_ai.execute_tool.duration", "How long a tool call took."),
        }
        self.tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "A model call's tokens.",
            explicit_bucket_boundaries_advisory=_TOKENS,
        )


class Measuring(Observer):
    """Records the metrics of one attempt from its events."""

    def __init__(self, instruments: Instruments, record: RunRecord, pinned: Extensions) -> None:
        self._instruments = instruments
        self._pinned = pinned
        self._started: dict[str | None, datetime] = {}
        self._silent: set[str | None] = set()
        """The model calls that have sent no token yet."""

    def delivered(self, event: Event) -> None:
        span = event.run.span_id
        if event.kind in DELTAS:
            if span in self._silent:
                self._silent.remove(span)
                waited = (event.time - self._started[span]).total_seconds()
                self._instruments.first_token.record(max(0, waited), self._labels("chat", event))
        elif event.kind in ENDINGS:
            self._instruments.runs.add(1, self._labels("run", event) | {"hotplug.outcome": event.kind[4:]})
        elif event.kind == "tool.started":
            self._started[span] = event.time
        elif event.kind == "model.started":
            self._started[span] = event.time
            self._silent.add(span)
        elif (phase := PHASES.get(event.kind)) and phase.operation in self._instruments.durations:
            self._ended(phase.operation, event)

    def _ended(self, operation: str, event: Event) -> None:
        named = self._labels(operation, event)
        self._silent.discard(event.run.span_id)
        took = event.time - self._started.pop(event.run.span_id, event.time)
        self._instruments.durations[operation].record(max(0, took.total_seconds()), named)
        for name, count in tokens(event).items():
            if name in ("input_tokens", "output_tokens"):  # The cache's tokens are among the input.
                self._instruments.tokens.record(count, named | {"gen_ai.token.type": name.removesuffix("_tokens")})

    def _labels(self, operation: str, event: Event) -> Attributes:
        named = labels(operation, event, self._pinned)[1]
        if error := error_of(event, "code"):
            return named | {"error.type": error}
        return named
