"""`type: tool_timeline`."""

from datetime import datetime

from hotplug.plugins.transformers.base import Payloads, View, ViewSpec
from hotplug.types.events import Event, EventFilter

_STATUS = {"tool.started": "running", "tool.completed": "completed", "tool.failed": "failed"}


class ToolTimeline(View):
    """Pairs each tool call's end with its start."""

    kinds = tuple(_STATUS)

    def __init__(self, id: str, input_filter: EventFilter) -> None:
        super().__init__(id, input_filter)
        self._started: dict[str | None, datetime] = {}
        """When each call in progress began, by span id."""

    async def transform(self, event: Event) -> Payloads:
        """A call that runs again after a takeover keeps its first start."""
        span = event.run.span_id
        running = event.kind == "tool.started"
        started = self._started.setdefault(span, event.time) if running else self._started.pop(span, event.time)
        return [
            {
                "span_id": span,
                "run_id": event.run.run_id,
                "call_id": event.payload.get("call_id"),
                "name": event.payload.get("name"),
                "status": _STATUS[event.kind],
                "started": started,
                "ended": None if running else event.time,
                "seconds": None if running else (event.time - started).total_seconds(),
                "error": event.payload.get("error") if event.kind == "tool.failed" else None,
            }
        ]


class ToolTimelineSpec(ViewSpec):
    """A row for each tool call as it starts, and again as it ends."""

    view = ToolTimeline
