"""`type: graph_diff`."""

from hotplug.extensions.secrets import MASK
from hotplug.plugins.transformers.base import Payloads, View, ViewSpec
from hotplug.types.events import Event


class GraphDiff(View):
    """Turns a graph's start and each finished node into a patch to its state."""

    kinds = ("graph.started", "graph.node_completed")

    async def transform(self, event: Event) -> Payloads:
        """A graph's state is what its expressions read: its input, and a result for each node, written once."""
        payload = event.payload
        key, field = ("input", "input") if event.kind == "graph.started" else (payload.get("node"), "output")
        if not isinstance(key, str):
            return []
        pointer = "/" + key.replace("~", "~0").replace("/", "~1")
        return [
            {
                "run_id": event.run.run_id,
                "graph": event.component,
                "checkpoint_id": payload.get("checkpoint_id"),
                "patch": [{"op": "add", "path": pointer, "value": payload.get(field, MASK)}],
            }
        ]


class GraphDiffSpec(ViewSpec):
    """Each change to a graph's state, as a JSON Patch."""

    view = GraphDiff
