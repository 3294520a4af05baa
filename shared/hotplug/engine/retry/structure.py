"""Checks that the steps which a retry has taken over still fit its agents and graphs.

A step is found by its key. If a finished node were renamed, say, its step would not be found, and its tool would run
again. So each agent or graph that is still to finish gets a mark of where its steps are, to compare as it starts.
Code needs no more than that it is still code, since its replay checks each call.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hotplug.engine.retry.keys import enclosing
from hotplug.engine.scope import Scope
from hotplug.graph.graph import Graph
from hotplug.graph.nodes import Node
from hotplug.types.errors import ReplayDiverged
from hotplug.types.specs import Agent
from hotplug.types.steps import Step

STRUCTURE = "structure"
_RUN = re.compile(r"/(root|run(\.\d+)?|(agent|graph)\.[^/]+)$")
"""The key of an agent's or a graph's scope."""
_NUMBERED = re.compile(r"/(item|round|try)\.\d+")


def structure_marks(before: Sequence[Step], kept: Sequence[Step]) -> Iterator[Step]:
    """The marks for a retry that starts with `kept`, out of the old run's steps `before`."""
    finished = {step.key for step in kept if step.kind == "result"}
    in_code = {step.key for step in before if step.kind == "call_order"}
    components = {step.key: step.value["component"] for step in before if step.name == STRUCTURE}
    components |= {step.key: step.child.component for step in before if step.child}
    paths: defaultdict[str, set[str]] = defaultdict(set)
    for step in kept:
        if step.kind not in ("result", "intent") or not finished.isdisjoint(enclosing(step.key)):
            continue
        inner = step.key
        for key in filter(_RUN.search, enclosing(step.key)):
            paths[key].add(_NUMBERED.sub(r"/\1", inner.removeprefix(key)))
            inner = key
    for key, found in paths.items():
        value = {"component": components.get(key), "is_code": key in in_code, "paths": sorted(found)}
        yield Step("mark", key, STRUCTURE, value=value)


async def check_structure(scope: Scope, target: object) -> None:
    """Ends the whole run unless its steps fit `target`, so that no `on_error` or model can pass over that."""
    if (mark := scope.tree.journal.find("mark", scope.key, STRUCTURE)) is None:
        return
    if change := _change(scope, target, **mark.value):
        error = ReplayDiverged(
            f"{scope.component} has changed so that the finished steps no longer fit it: {change}. "
            "Undo that and retry again, or invoke it anew, which repeats its tools."
        )
        await scope.abort_run(error.info)


def _change(scope: Scope, target: object, component: str | None, is_code: bool, paths: list[str]) -> str | None:
    if component not in (None, scope.component):
        return f"they are those of {component}"
    was_graph = paths[0].startswith("/node.")
    if was_graph != isinstance(target, Graph) or is_code == isinstance(target, Agent | Graph):
        return "it is of another type"
    return _graph_change(target, paths) if isinstance(target, Graph) else None


def _graph_change(graph: Graph, paths: list[str]) -> str | None:
    waits = graph.waits()
    places = [path.removeprefix("/node.").partition("/")[::2] for path in paths]
    finished = {name for name, place in places if not place}
    for name, place in places:
        if name not in graph.nodes:
            return f"the node {name} is gone"
        if place and not _fits(graph.nodes[name], place):
            return f"the node {name}, which had begun, has another kind or other options"
        if unfinished := sorted(set(waits[name]) - finished):
            return f"the node {name}, which had begun, now comes after {unfinished[0]}"
    return None


def _fits(node: Node, place: str) -> bool:
    """Whether a node keeps steps at that place, such as `item/try/tool`."""
    wrappers = {"item": node.each is not None, "round": node.until, "try": node.retry or node.timeout}
    expected = [name for name, is_used in wrappers.items() if is_used]
    if node.tool:
        expected.append("tool")
    elif node.component:
        expected.append("run")
    else:
        expected.append(node.kind)
    return all(found == wanted for found, wanted in zip(place.split("/"), expected, strict=False))
