"""One node of a graph: what it runs, and when, how often and with what."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple, TypedDict, cast

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from hotplug.types.base import Json, StrictModel
from hotplug.types.durations import PositiveDuration, duration_or_time
from hotplug.types.errors import InvalidManifest, Problem
from hotplug.types.expressions import expressions, is_expression
from hotplug.types.ids import SignalName
from hotplug.types.parsing import KeyPath

Kind = Literal["tool", "agent", "graph", "ask", "sleep", "signal"]
KINDS: tuple[Kind, ...] = ("tool", "agent", "graph", "ask", "sleep", "signal")
WAITING_KINDS: tuple[Kind, ...] = ("ask", "sleep", "signal")
"""Nodes of these kinds run no component."""

_ONLY_WITH = {
    "limit": ("each",),
    "max": ("until",),
    "until": ("max",),
    "backoff": ("retry",),
    "schema": ("ask",),
    "tags": ("agent", "graph"),
    "input": ("tool", "agent", "graph"),
    "retry": ("tool", "agent", "graph"),
    "timeout": ("tool", "agent", "graph", "ask", "signal"),
}


class Use(NamedTuple):
    """An expression, its place, and the names that it has beside `input` and the nodes'."""

    path: KeyPath
    expression: str
    own_names: tuple[str, ...] = ()


class Node(StrictModel):
    """One node of a graph. It has exactly one of `tool`, `agent`, `graph`, `ask`, `sleep` and `signal`."""

    tool: str | None = None
    """A tool; or `entry.name` for one of the several that an entry offers."""
    agent: str | None = None
    """An agent, to run as a child run."""
    graph: str | None = None
    """A graph, to run as a child run."""
    ask: Json = None
    """A question for a person. The run pauses, and the answer is the node's result."""
    answer_schema: Annotated[dict[str, Json] | None, Field(alias="schema")] = None
    """What the answer must fit."""
    sleep: Json = None
    """How long to wait, such as `1h`; or until when, as a time with its zone. The node's result is null."""
    signal: SignalName | None = None
    """The name of a signal to wait for. Its value is the node's result."""
    input: Json = None
    """By default `=item` under `each`; otherwise no arguments for a tool, and `=input` for an agent or a graph."""
    after: Annotated[tuple[str, ...], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)] = ()
    """Nodes to wait for, beside those that its expressions mention."""
    condition: Annotated[Json, Field(alias="if")] = True
    """Unless this holds, the node is skipped and its result is null."""
    each: Json = None
    """A list. The node runs for each `item`, and its result is the list of their results, in order."""
    limit: PositiveInt = 64
    """How many items are worked on at once."""
    until: str | None = None
    """The node runs again until this holds. `until` sees the new `result`, and `input` the one before, null at
    first."""
    max: PositiveInt = 1
    """The most times that `until` may run it. The last result then stands."""
    retry: NonNegativeInt = 0
    """How many more tries follow a failure."""
    backoff: NonNegativeFloat = 0.25
    """About how many seconds pass before the first retry. It doubles with each, up to 30."""
    timeout: PositiveDuration | None = None
    """For each try; or how long to wait for an answer or a signal."""
    on_error: Json = None
    """The result, or under `each` the item's result, if it fails. It sees `error.code` and `error.message`."""
    tags: tuple[str, ...] = ()
    """Added to the tags of the child run."""

    @property
    def kind(self) -> Kind:
        return next((kind for kind in KINDS if getattr(self, kind) is not None), "ask")

    @property
    def target(self) -> str | None:
        return None if self.kind in WAITING_KINDS else cast("str", getattr(self, self.kind))

    @property
    def component(self) -> str | None:
        return None if self.target is None else component_of(self.kind, self.target)

    @property
    def argument(self) -> Json:
        """The template of its input, or of what it waits for."""
        if self.kind in WAITING_KINDS:
            return getattr(self, self.kind)
        if "input" in self.model_fields_set:
            return self.input
        if self.each is not None:
            return "=item"
        return {} if self.tool else "=input"

    @property
    def recovers(self) -> bool:
        """`on_error: null` counts."""
        return "on_error" in self.model_fields_set

    def written(self) -> dict[str, Json]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def uses(self) -> Iterator[Use]:
        item = ("item", "index") if self.each is not None else ()
        body = (*item, "result") if self.until else item
        for key, template, own_names in (
            ("if", self.condition, ()),
            ("each", self.each, ()),
            (self.kind if self.kind in WAITING_KINDS else "input", self.argument, body),
            ("until", self.until, body),
            ("on_error", self.on_error, (*item, "error")),
        ):
            yield from (Use(path, expression, own_names) for path, expression in expressions(template, (key,)))

    def problems(self) -> Iterator[Problem]:
        given = {key: value for key, value in self.written().items() if value is not None}
        kinds = [kind for kind in KINDS if kind in given]
        if len(kinds) != 1:
            found = " and ".join(kinds) or "none"
            yield InvalidManifest.problem(f"A node has exactly one of {', '.join(KINDS)}. This one has {found}.")
            return
        for key, partners in _ONLY_WITH.items():
            if key in given and not any(partner in given for partner in partners):
                wanted = " or ".join(f"`{partner}`" for partner in partners)
                yield InvalidManifest.problem(f"`{key}` goes only with {wanted}.", path=[key])
        for key, plain in (("if", bool), ("each", list), ("until", bool)):
            if key in given and not is_expression(given[key]) and not isinstance(given[key], plain):
                yield InvalidManifest.problem("This must be an expression. Start it with =.", path=[key])
        if self.sleep is not None and not is_expression(self.sleep):
            try:
                duration_or_time(self.sleep)
            except ValueError as error:
                yield InvalidManifest.problem(f"{error}.", path=["sleep"])


def component_of(kind: str, target: str) -> str:
    """The id of the entry that a node, or an agent in code, means by a name."""
    return f"{kind}:{target.partition('.')[0] if kind == 'tool' else target}"


class NodeOptions(TypedDict, total=False):
    """A node's keys as keyword arguments. `if` is spelt `if_`."""

    tool: str
    agent: str
    graph: str
    ask: Json
    schema: dict[str, Json]
    sleep: float | str
    signal: str
    input: Json
    after: str | Sequence[str]
    if_: str | bool
    each: str | list[Json]
    limit: int
    until: str
    max: int
    retry: int
    backoff: float
    timeout: float | str
    on_error: Json
    tags: Sequence[str]
