"""An agent or a graph as a step: the root of a run tree, or a child run with an id and a record of its own."""

from collections.abc import Sequence
from contextlib import suppress

from hotplug.engine.scope import Scope, as_failure
from hotplug.types.base import Json
from hotplug.types.errors import ErrorInfo, HotplugError, LimitExceeded
from hotplug.types.ids import kind_of
from hotplug.types.runs import RunRecord


async def run_component(scope: Scope, input: Json) -> Json:
    """Runs the scope's agent or graph between its `started` event and its `completed` or `failed`."""
    kind = kind_of(scope.component or "")

    async def work() -> Json:
        if scope.first_time("started"):
            scope.emit(f"{kind}.started", {"input": input})
        return await (_recorded(scope, input) if scope.depth else scope.tree.perform(scope, input))

    def report(output: Json, error: ErrorInfo | None) -> None:
        if error:
            scope.emit(f"{kind}.failed", {"error": error.brief()}, "error")
        else:
            scope.emit(f"{kind}.completed", {"output": output, "usage": scope.usage.model_dump()})

    return await scope.step(work, report)


async def run_child(scope: Scope, input: Json, tags: Sequence[str] = ()) -> Json:
    """Makes a fresh scope, whose component is an agent or a graph, into a child run, and runs it."""
    if scope.depth >= (most := scope.policy.max_depth):
        raise LimitExceeded(f"{scope.component} would be over max_depth ({most}) runs deep. Flatten the tree.")
    scope.run = scope.run.replace(run_id=f"c{scope.run.span_id}", parent_run_id=scope.run.run_id)
    target = scope.tree.extensions.get(scope.component or "")
    scope.tags = tuple(dict.fromkeys((*scope.tags, *getattr(target, "tags", ()), *tags)))
    scope.depth += 1
    return await run_component(scope, input)


async def _recorded(scope: Scope, input: Json) -> Json:
    """Keeps the child's record, so that `runs.get` can answer for it."""
    root, now = scope.tree.record, scope.tree.journal.now()
    shared = root.model_dump(include={"root_run_id", "thread_id", "attempt", "revision", "replica"})
    own: dict[str, Json] = {
        "run_id": scope.run.run_id,
        "parent_run_id": scope.run.parent_run_id,
        "component": scope.component,
    }
    await scope.confirm_ownership()
    record, _ = await scope.tree.states.create(
        RunRecord(**shared, **own, status="running", tags=scope.tags, created=now, updated=now)
    )

    async def end(**outcome: Json) -> None:
        await scope.confirm_ownership()
        with suppress(HotplugError):  # The run was deleted meanwhile.
            await scope.tree.states.update(record, lambda found: found.replace(**shared, **outcome, usage=scope.usage))

    try:
        output = await scope.tree.perform(scope, input)
    except Exception as error:
        await end(status="failed", error=as_failure(error).info)
        raise
    await end(status="completed", output=output, error=None)
    return output
