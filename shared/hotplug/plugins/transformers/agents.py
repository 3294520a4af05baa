"""`type: agent_tree`."""

from functools import cached_property

from hotplug.events.tree import RunTree
from hotplug.plugins.transformers.base import Payloads, View, ViewSpec
from hotplug.types.events import Event

_SHOWN = {"run_id", "component", "status", "started", "ended", "usage", "error"}


class AgentTree(View):
    kinds = tuple(f"{kind}.{what}" for kind in ("agent", "graph") for what in ("started", "completed", "failed"))

    @cached_property
    def _tree(self) -> RunTree:
        return RunTree()

    @cached_property
    def _paths(self) -> dict[str | None, list[str]]:
        return {}

    async def transform(self, event: Event) -> Payloads:
        if (span := self._tree.add(event)) is None:
            return []
        parent = event.run.parent_run_id
        path = self._paths[span.run_id] = [*self._paths.get(parent, ()), span.name]
        return [span.model_dump(include=_SHOWN) | {"parent_run_id": parent, "path": path}]


class AgentTreeSpec(ViewSpec):
    """A row for each agent and graph in the run's tree as it starts, and again as it ends."""

    view = AgentTree
