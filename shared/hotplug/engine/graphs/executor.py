"""The graph executor. Each node is a branch that waits for what it needs, and then takes one step."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

from hotplug.engine.calls import copied
from hotplug.engine.graphs.node import NodeRun, prefixed
from hotplug.engine.journal import Suspended
from hotplug.engine.parallel import parallel
from hotplug.engine.scope import Scope
from hotplug.graph.graph import Graph
from hotplug.types.base import Json
from hotplug.types.errors import HotplugError, InvalidOutput, InvalidRequest, refusal
from hotplug.types.expressions import render
from hotplug.types.schemas import violation


async def run_graph(scope: Scope, graph: Graph, input: Json) -> Json:
    waits = scope.tree.extensions.derived((Graph, scope.component), partial(_checked_waits, graph))
    if graph.input_schema and (fault := violation(graph.input_schema, input)):
        raise InvalidRequest(f"The input does not fit the input_schema of {scope.component}. {fault}")
    results = await _run_nodes(scope, graph, waits, input)
    output: Json = results
    if graph.output is not None:
        output = copied(scope, render(graph.output, {"input": input, **results}), f"The output of {scope.component}")
    if graph.output_schema and (fault := violation(graph.output_schema, output)):
        raise InvalidOutput(f"The output does not fit the output_schema of {scope.component}. {fault}")
    return output


def _checked_waits(graph: Graph) -> dict[str, list[str]]:
    """A graph that was put straight into `Extensions` has met no registry."""
    if problems := list(graph.problems()):
        raise refusal(problems)
    return graph.waits()


async def _run_nodes(scope: Scope, graph: Graph, waits: Mapping[str, Sequence[str]], input: Json) -> dict[str, Json]:
    results: dict[str, Json] = {}
    at_rest = {name: asyncio.Event() for name in waits}

    async def branch(name: str) -> None:
        for other in waits[name]:
            await at_rest[other].wait()
        try:
            if not all(other in results for other in waits[name]):
                raise Suspended
            names = {"input": input} | {other: results[other] for other in waits[name]}
            results[name] = await NodeRun(scope, name, graph.nodes[name]).result(names)
        except HotplugError as error:
            raise prefixed(f"Node {name}", error) from error
        except Suspended:
            at_rest[name].set()
            raise
        at_rest[name].set()

    await parallel([partial(branch, name) for name in waits])
    return {name: results[name] for name in graph.nodes}
