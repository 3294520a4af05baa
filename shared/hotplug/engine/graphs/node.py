"""One node of a graph. Its options wrap each other, from the outside: if, each, on_error, until, retry, timeout.

Each decision follows from recorded results alone, so a replay makes it again.
"""

import asyncio
from functools import cached_property, partial
from random import uniform

from hotplug.engine.calls import NamedTool, copied, use_child
from hotplug.engine.parallel import parallel
from hotplug.engine.scope import Scope
from hotplug.engine.waiting import timers
from hotplug.events.redaction import concealed
from hotplug.graph.nodes import WAITING_KINDS, Node
from hotplug.types.base import Json
from hotplug.types.durations import duration_or_time
from hotplug.types.errors import (
    Denied,
    ErrorInfo,
    ExpressionError,
    HotplugError,
    InvalidArguments,
    LimitExceeded,
    TimedOut,
)
from hotplug.types.events import Level
from hotplug.types.expressions import holds, render

Names = dict[str, Json]
"""What expressions can read."""

MAX_BACKOFF = 30
_IN_DOUBT = "Not retried, as a call that is not idempotent may have taken effect"
_FINAL = (Denied, InvalidArguments, LimitExceeded)
"""Another try would end the same way, or would overrule a person."""


def prefixed(words: str, error: HotplugError) -> HotplugError:
    """The same kind of error, saying where it happened or what came of it."""
    return ErrorInfo(code=error.code, message=f"{words}: {error.message}").exception()


class NodeRun:
    """Works out one node's result, as one step with further steps below it."""

    def __init__(self, graph: Scope, name: str, node: Node) -> None:
        self._scope = graph.enter(f"node.{name}")
        self._name = name
        self._node = node
        self._skipped = False

    @cached_property
    def _tool(self) -> NamedTool:
        return NamedTool(self._scope, self._node.tool or "")

    async def result(self, names: Names) -> Json:
        return await self._scope.step(partial(self._work, names), self._report)

    async def _work(self, names: Names) -> Json:
        """The option `if`."""
        scope = self._scope
        node = self._node
        if node.condition is not True:
            self._skipped = not holds(node.condition, names)
            self._route(scope, "skip" if self._skipped else "run")
        if self._skipped:
            return None
        if scope.first_time("started"):
            scope.emit("graph.node_started", {"node": self._name, "kind": node.kind, "target": node.target})
        if node.each is None:
            return await self._guarded(scope, names)
        return await self._mapped(names)

    async def _mapped(self, names: Names) -> list[Json]:
        """The option `each`."""
        items = render(self._node.each, names)
        if not isinstance(items, list):
            found = "null" if items is None else f"a {type(items).__name__}"
            raise ExpressionError(
                f"`each` needs a list, and {self._node.each} gave {found}. For null to mean no items, add || `[]`."
            )
        if len(items) > (most := self._scope.policy.max_steps):
            raise LimitExceeded(f"{len(items):,} items are over max_steps ({most:,}). Split them over several runs.")

        async def one(index: int, item: Json) -> Json:
            scope = self._scope.part(f"item.{index}")
            try:
                return await self._guarded(scope, names | {"item": item, "index": index}, index=index)
            except HotplugError as error:
                raise prefixed(f"Item {index}", error) from error

        return await parallel([partial(one, *each) for each in enumerate(items)], self._node.limit)

    async def _guarded(self, scope: Scope, names: Names, **where: int) -> Json:
        """The option `on_error`. `where` is the item's `index` and the `round`, for events."""
        scope.fails_fast |= self._node.recovers
        try:
            if self._node.until:
                return await self._looped(scope, names, **where)
            return await self._retried(scope, names, **where)
        except HotplugError as error:
            if not self._node.recovers:
                raise
            self._route(scope, "on_error", **where, error=error.info.brief())
            return render(self._node.on_error, names | {"error": error.info.brief()})

    async def _looped(self, scope: Scope, names: Names, **where: int) -> Json:
        """The option `until`."""
        result = None
        for number in range(1, self._node.max + 1):
            inner = scope.part(f"round.{number}")
            result = await self._retried(inner, names | {"result": result}, **where, round=number)
            done = holds(self._node.until, names | {"result": result})
            if done:
                self._route(inner, "done", **where, round=number)
                break
            self._route(inner, "repeat" if number < self._node.max else "max", **where, round=number)
        return result

    async def _retried(self, scope: Scope, names: Names, **where: int) -> Json:
        """The option `retry`. Only a try that failed in this attempt is followed by a pause."""
        node = self._node
        input = render(node.argument, names)
        if node.kind in WAITING_KINDS:
            return await self._wait(scope, input)
        if not node.retry and not node.timeout:
            return await self.call(scope, input, where)
        for number in range(1, node.retry + 1):
            inner = scope.part(f"try.{number}")
            try:
                return await inner.step(partial(self._timed, inner, input, where))
            except _FINAL:
                raise
            except HotplugError as error:
                if scope.tree.journal.in_doubt(inner.key):
                    raise prefixed(_IN_DOUBT, error) from error
                fresh = self._route(inner, "retry", **where, tries=number, error=error.info.brief())
            if fresh and node.backoff:
                pause = min(node.backoff * 2 ** min(number - 1, 16), MAX_BACKOFF)
                await asyncio.sleep(pause * uniform(0.75, 1.25))
        last = scope.part(f"try.{node.retry + 1}")
        return await last.step(partial(self._timed, last, input, where))

    async def _timed(self, scope: Scope, input: Json, where: dict[str, int]) -> Json:
        """The option `timeout`."""
        try:
            async with asyncio.timeout(self._node.timeout) as timeout:
                with scope.tree.journal.waits.counting_only_work(scope.key, timeout):
                    return await self.call(scope, input, where)
        except TimeoutError:
            raise TimedOut(f"It did not finish within its timeout ({self._node.timeout:g} s).") from None

    async def call(self, scope: Scope, input: Json, where: dict[str, int]) -> Json:
        """One run of the body."""
        node = self._node
        if node.tool:
            return await self._tool.use(scope, "tool", input, where)
        return await use_child(scope, "run", node.component or "", input, node.tags, where)

    async def _wait(self, scope: Scope, awaited: Json) -> Json:
        """The body of an `ask`, a `signal` or a `sleep`."""
        node = self._node
        scope = scope.enter(node.kind)
        if node.kind == "ask":
            return scope.ask(copied(scope, awaited, "The question"), node.answer_schema, node.timeout)
        if node.kind == "signal":
            return await timers.receive(scope, awaited, node.timeout)
        await timers.sleep(scope, timers.read(duration_or_time, awaited))
        return None

    def _route(self, scope: Scope, route: str, **details: Json) -> bool:
        """Tells of a decision, unless an earlier attempt did."""
        if fresh := scope.first_time(f"route.{route}"):
            level: Level = "warning" if "error" in details else "info"
            scope.emit("graph.route_selected", {"node": self._name, "route": route, **details}, level)
        return fresh

    def _report(self, output: Json, error: ErrorInfo | None) -> None:
        scope = self._scope
        if error:
            scope.emit("graph.node_failed", {"node": self._name, "error": error.brief()}, "error")
            return
        if self._node.tool and not self._skipped:
            output = concealed("output", output, self._tool.sensitive)
        saved = {"node": self._name, "checkpoint_id": f"k{scope.run.span_id}"}
        scope.emit("graph.node_completed", saved | {"output": output, "skipped": self._skipped})
        scope.emit("graph.checkpoint_saved", saved)
