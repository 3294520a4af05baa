"""`type: agent_tree`."""

from hotplug.events.tree import RunTree
from hotplug.plugins.transformers.base import Payloads, View, ViewSpec
from hotplug.types.events import Event, EventFilter

_SHOWN = {"run_id", "component", "status", "started", "ended", "usage", "error"}


class AgentTree(View):
    """Follows a run's agents and graphs, and gives each its path from the root."""

    kinds = tuple(f"{kind}.{what}" for kind in ("agent", "graph") for what in ("started", "completed", "failed"))

    def __init__(self, id: str, input_filter: EventFilter) -> None:
        super().__init__(id, input_filter)
        self._tree = RunTree()
        self._paths: dict[str | None, list[str]] = {}
        """By run id, the names from the root down to that run."""

    async def transform(self, event: Event) -> Payloads:
        if (span := self._tree.add(event)) is None:
            return []
        parent = event.run.parent_run_id
        path = [*self._paths.get(parent, ()), span.name]
        self._paths[span.run_id] = path
        return [span.model_dump(include=_SHOWN) | {"parent_run_id": parent, "path": path}]


class AgentTreeSpec(ViewSpec):
    """A row for each agent and graph in the run's tree as it starts, and again as it ends."""

    view = AgentTree
