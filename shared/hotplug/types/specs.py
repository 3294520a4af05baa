"""What a manifest entry says, before anything is built from it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, ClassVar, NamedTuple, TypeAlias

from pydantic import AfterValidator, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hotplug.types.approvals import ApprovalOption
from hotplug.types.base import Json, Record, StrictModel
from hotplug.types.errors import DuplicateComponent, InvalidName, InvalidSchema, Problem
from hotplug.types.ids import Priority, check_component, kind_of, name_of
from hotplug.types.parsing import KeyPath
from hotplug.types.policy import Limits
from hotplug.types.schemas import check_schema

Entry: TypeAlias = dict[str, Json]
"""A manifest entry as it was written, references unresolved."""

VERBATIM = "verbatim"
"""Annotates a field that holds content, not configuration: `${…}` in it is text, and no key in it is a secret."""
PUBLIC = "public"
"""Annotates a field whose references resolve to something that is no secret, such as a model's name."""

RETRIES = 2
TOOL_OPTIONS = ("idempotent", "read_only", "approval", "timeout", "sensitive", "description")
"""The fields of `ToolDescriptor` that an entry may set."""


class Need(NamedTuple):
    """A dependency, and the path to the place in the entry that names it."""

    component: str
    path: KeyPath = ()
    is_handoff: bool = False
    """Agents may hand off to each other, so such a need orders nothing and makes no cycle."""

    @property
    def name(self) -> str:
        return name_of(self.component)


class Spec(StrictModel):
    """The typed form of an entry. A spec that builds nothing is itself the component."""

    in_memory: ClassVar[bool] = False
    """True for a store that lives in one process, and so cannot serve a fleet."""

    display_name: Annotated[str | None, VERBATIM] = None
    """A name for people to read."""
    description: Annotated[str | None, VERBATIM] = None
    """What it is for. A tool's or an agent's description is what a calling model is told of it."""
    tags: tuple[str, ...] = ()
    """Labels, which `hotplug components` shows."""

    def needs(self) -> Iterator[Need]:
        return iter(())

    def problems(self) -> Iterator[Problem]:
        """Faults that the entry shows on its own, beyond its types."""
        return iter(())

    def conflicts(self, described: "Callable[[str], Descriptor | None]") -> Iterator[Problem]:
        """Faults that show only beside the descriptors of its dependencies, as far as those are known."""
        return iter(())

    def clashes(self, publishers: "Mapping[str, Spec]") -> Iterator[Problem]:
        """Faults that a publisher shows only beside other publishers, which are given by id."""
        return iter(())

    def details(self) -> dict[str, Json]:
        """Fields of `Descriptor` that the entry alone determines."""
        return {}

    def _listed(self, field: str, kind: str) -> Iterator[Need]:
        return (Need(f"{kind}:{name}", (field, index)) for index, name in enumerate(getattr(self, field)))

    @staticmethod
    def _schema_problems(schema: Json, *path: str) -> Iterator[Problem]:
        try:
            if schema is not None:
                check_schema(schema)
        except InvalidSchema as error:
            yield InvalidSchema.problem(error.message, path=path)


class ToolOptions(Spec):
    """What every type of tool accepts."""

    idempotent: bool = False
    """It may run again, with the same idempotency key, after a crash cut it short."""
    read_only: bool = False
    """It changes nothing, so a backtest may run it. This implies `idempotent`."""
    approval: ApprovalOption = False
    """Each call waits for a person, or those that a rule picks out."""
    timeout: PositiveFloat | None = None
    """Seconds for a call. By default the limit `tool_timeout`."""
    sensitive: tuple[str, ...] = ()
    """What to keep out of events: `arguments`, `arguments.<name>` or `output`."""

    def descriptor_fields(self) -> dict[str, Json]:
        fields = {name: getattr(self, name) for name in TOOL_OPTIONS if name in self.model_fields_set}
        return fields | {"idempotent": True} if self.read_only else fields


class Prices(StrictModel):
    """US dollars for a million tokens."""

    input: NonNegativeFloat = 0
    """For input tokens."""
    output: NonNegativeFloat = 0
    """For output tokens."""
    cached: NonNegativeFloat | None = None
    """For input that was read from the provider's cache. By default the same as `input`."""
    cache_write: NonNegativeFloat | None = None
    """For input that was written to the provider's cache. By default the same as `input`."""


class RateLimit(StrictModel):
    """What a chat provider may be sent in a minute, by the whole fleet."""

    requests: PositiveInt | None = None
    """Calls a minute."""
    tokens: PositiveInt | None = None
    """Tokens a minute, input and output together."""


class ProviderOptions(Spec):
    """What every type of chat provider accepts. One written in Python may have attributes of the same names."""

    max_concurrency: PositiveInt | None = None
    """How many calls each replica makes at once. The rest wait their turn."""
    rate_limit: RateLimit | None = None
    """What the whole fleet may send it in a minute."""
    retries: NonNegativeInt = RETRIES
    """How often a call is tried again after a failure that may pass."""
    context_window: PositiveInt | None = None
    """In tokens. Without it, history is summarised only once the provider has refused a request as too long."""
    prices: Prices | None = None
    """For costs and budgets. By default they come from the list that ships with `genai-prices`."""


def transfer_tool_name(agent: str) -> str:
    return f"transfer_to_{agent}"


class Agent(Spec):
    """A model in a loop with its tools."""

    model: str = "default"
    """The chat provider that it calls."""
    fallbacks: tuple[str, ...] = ()
    """Chat providers to try, in order, when `model` fails."""
    instructions: Annotated[str, VERBATIM] = ""
    """The system prompt."""
    tools: tuple[str, ...] = ()
    """The entries of `tools` that the model may call."""
    agents: tuple[str, ...] = ()
    """Other agents, each offered to the model as a tool of its name with one argument, `input`."""
    handoffs: tuple[str, ...] = ()
    """Agents to which the model may hand the conversation, each with a tool `transfer_to_<name>`."""
    context_adapters: tuple[str, ...] = ()
    """Each adds text to the instructions of a run."""
    middleware: tuple[str, ...] = ()
    """Wraps the agent's run, its model calls and its tool calls. The first is outermost."""
    output_schema: Annotated[dict[str, Json] | None, VERBATIM] = None
    """A JSON Schema. The run's output is then JSON that fits it."""
    limits: Limits | None = None
    """Its own limits, in place of the runtime's."""
    priority: Priority | None = None
    """For invokes that state none: 1 (first) to 5."""
    public: bool = False
    """Whether end users may invoke it through the gateway."""

    def needs(self) -> Iterator[Need]:
        yield Need(f"chat_provider:{self.model}", ("model",))
        yield from self._listed("fallbacks", "chat_provider")
        yield from self._listed("tools", "tool")
        yield from self._listed("agents", "agent")
        yield from self._listed("context_adapters", "context_adapter")
        yield from self._listed("middleware", "middleware")
        yield from self._handoffs()

    def _handoffs(self) -> Iterator[Need]:
        return (need._replace(is_handoff=True) for need in self._listed("handoffs", "agent"))

    def problems(self) -> Iterator[Problem]:
        yield from self._schema_problems(self.output_schema, "output_schema")

    def conflicts(self, described: "Callable[[str], Descriptor | None]") -> Iterator[Problem]:
        offered: dict[str, str] = {}
        for need in (*self._listed("tools", "tool"), *self._listed("agents", "agent"), *self._handoffs()):
            descriptor = described(need.component)
            several = descriptor and descriptor.kind == "tool" and descriptor.input_schema is None
            names = [transfer_tool_name(need.name) if need.is_handoff else need.name]
            if descriptor and several:
                names = [tool["name"] for tool in descriptor.tools]
            for name in names:
                if name in offered:
                    message = f"{offered[name]} and {need.component} would both be offered as {name!r}. Keep one."
                    yield DuplicateComponent.problem(message, path=need.path)
                offered[name] = need.component

    def details(self) -> dict[str, Json]:
        return {"output_schema": self.output_schema}


def _component_id(target: str) -> str:
    try:
        check_component(target)
    except InvalidName as error:
        raise ValueError(error.message) from None
    if kind_of(target) == "alias":
        raise ValueError("Name the component itself, not an alias.")
    return target


ComponentId: TypeAlias = Annotated[str, AfterValidator(_component_id)]


class Alias(Spec):
    """A second name for a component, usable wherever a name of that kind is."""

    target: Annotated[ComponentId, VERBATIM]
    """A component id, such as `chat_provider:small`."""

    def needs(self) -> Iterator[Need]:
        yield Need(self.target, ("target",))

    def details(self) -> dict[str, Json]:
        return {"target": self.target}


class Descriptor(Record):
    """What discovery says of a component."""

    id: str
    kind: str
    name: str
    type: str
    display_name: str
    description: str = ""
    tags: tuple[str, ...] = ()
    instructions: str = ""
    """An agent's prompt. A list of components may leave it out."""
    input_schema: dict[str, Json] | None = None
    output_schema: dict[str, Json] | None = None
    dependencies: tuple[str, ...] = ()
    handoffs: tuple[str, ...] = ()
    """The ids of the agents to which an agent may hand a conversation."""
    events: tuple[str, ...] = ()
    """The kinds of event that it emits."""
    run_modes: tuple[str, ...] = ()
    public: bool = False
    """Whether end users may invoke it through the gateway."""
    tools: tuple[dict[str, Json], ...] = ()
    """The `ToolDescriptor` of each tool that it offers."""
    topology: Json = None
    """A graph's nodes and edges."""
    target: str | None = None
    """What an alias points at."""
    identity: str | None = None
    """The UUID inside a store's data, or an embedding provider's model."""
