"""Counts the model calls of the agents that a tool or a guardrail of openai-agents runs by itself.

No hook of the outer run reaches them. But the SDK asks its trace provider for a span for each run and each model call,
even with tracing off, and writes the usage there.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from agents import tracing

from hotplug.engine.code.hosted import current_run
from hotplug.types.base import Json
from hotplug.types.messages import Usage

_STEP_SPANS: ContextVar["_StepSpans | None"] = ContextVar("step_spans", default=None)


class _StepSpans:
    """The spans that have begun inside one step."""

    def __init__(self) -> None:
        self._run = current_run()
        self._usage_before = self._run.step_usage
        self._own_span = tracing.get_current_span()
        self._model_calls: list[Any] = []
        """Those that have not been charged yet."""
        self._runs: list[Any] = []
        """Those that the step has started itself, and not through another."""

    def begin(self, span_data: object) -> None:
        if self._run.is_in_background:
            return
        if isinstance(span_data, tracing.GenerationSpanData | tracing.ResponseSpanData):
            self._charge_finished_calls()
            self._run.check_limits()
            self._model_calls.append(span_data)
        elif isinstance(span_data, tracing.TaskSpanData) and tracing.get_current_span() is self._own_span:
            self._runs.append(span_data)

    def end(self) -> None:
        """A `Model` of the app's own may make no spans. Its tokens show only in the totals of the runs."""
        self._charge_finished_calls()
        total = sum((_usage_in(run.usage) for run in self._runs if run.usage), self._usage_before)
        charged = self._run.step_usage
        input_tokens = max(total.input_tokens - charged.input_tokens, 0)
        output_tokens = max(total.output_tokens - charged.output_tokens, 0)
        if input_tokens or output_tokens:
            self._run.add_inner_usage(Usage(input_tokens=input_tokens, output_tokens=output_tokens), None)

    def _charge_finished_calls(self) -> None:
        for call in [each for each in self._model_calls if each.usage]:
            self._model_calls.remove(call)
            source = call if isinstance(call, tracing.GenerationSpanData) else call.response
            self._run.add_inner_usage(_usage_in(call.usage), source.model if source else None)


def _usage_in(counts: dict[str, Json]) -> Usage:
    details = counts.get("input_tokens_details") or {}
    return Usage(
        input_tokens=counts.get("input_tokens") or 0,
        output_tokens=counts.get("output_tokens") or 0,
        cached_tokens=details.get("cached_tokens") or 0,
    )


@contextmanager
def counting_nested_runs() -> Iterator[None]:
    """Goes around the app's code in a step."""
    spans = _StepSpans()
    token = _STEP_SPANS.set(spans)
    try:
        yield
    finally:
        _STEP_SPANS.reset(token)
        spans.end()


@contextmanager
def metered_elsewhere() -> Iterator[None]:
    """Goes around a model call that the run counts already."""
    token = _STEP_SPANS.set(None)
    try:
        yield
    finally:
        _STEP_SPANS.reset(token)


class _WatchingProvider:
    """Stands in front of the app's trace provider, and changes nothing that it does."""

    def __init__(self, provider: tracing.TraceProvider) -> None:
        self._provider = provider

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provider, name)

    def create_span(self, span_data: Any, *args: Any, **kwargs: Any) -> Any:
        if spans := _STEP_SPANS.get():
            spans.begin(span_data)
        return self._provider.create_span(span_data, *args, **kwargs)


def watch_spans() -> None:
    """Call it once the app has loaded, since the app may set a provider of its own."""
    provider: object = tracing.get_trace_provider()
    if not isinstance(provider, _WatchingProvider):
        watching = _WatchingProvider(cast("tracing.TraceProvider", provider))
        tracing.set_trace_provider(cast("tracing.TraceProvider", watching))
