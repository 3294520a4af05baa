"""The limits that a runtime enforces."""

from pydantic import PositiveFloat, PositiveInt

from hotplug.types.base import MAX_DEPTH, Json, StrictModel, depth, encode
from hotplug.types.durations import Duration
from hotplug.types.errors import LimitExceeded

MAX_VALUE_BYTES = 32 * 2**20
FLEET_OUTAGE_WAIT = 30 * 60


class Limits(StrictModel):
    """Limits that an agent may set for itself and an invoke may lower. One that is left out has the runtime's value."""

    max_model_calls: PositiveInt | None = None
    """How many answers each agent may get from its model in a run."""
    max_repeats: PositiveInt | None = None
    """How many rounds in a row may only repeat earlier tool calls, with the same results."""
    max_parallel_tools: PositiveInt | None = None
    """How many tool calls run at once."""
    max_tokens: PositiveInt | None = None
    """A run's input and output tokens together, children included."""
    tool_timeout: PositiveFloat | None = None
    """Seconds for one tool call, unless the tool has its own `timeout`."""
    provider_silence: PositiveFloat | None = None
    """Seconds that a model's stream may carry nothing."""
    run_timeout: PositiveFloat | None = None
    """Seconds of a run's active time. Waiting does not count."""
    outage_wait: Duration | None = None
    """How long a model call waits for a provider that is down."""

    def given(self) -> dict[str, float]:
        return {name: value for name in Limits.model_fields if (value := getattr(self, name)) is not None}


class RuntimePolicy(StrictModel):
    """The limits that a runtime enforces on every run. Times are in seconds."""

    max_model_calls: PositiveInt = 25
    """How many answers each agent may get from its model in a run. Failed tries and summaries do not count."""
    max_repeats: PositiveInt = 3
    """How many rounds in a row may only repeat the turn's earlier tool calls, with the same results. Raise it for an
    agent that polls."""
    max_parallel_tools: PositiveInt = 8
    """How many tool calls run at once."""
    max_tokens: PositiveInt | None = None
    """A run's input and output tokens as providers report them, with children and summaries. It is checked before each
    call, so the last call can overshoot it."""
    tool_timeout: PositiveFloat = 300
    """Seconds for one tool call, unless the tool has its own `timeout`."""
    provider_silence: PositiveFloat = 120
    """Seconds without a byte from a provider. Keep-alives alone hold a call open for five times as long."""
    run_timeout: PositiveFloat = 3600
    """Seconds of a run's active time. Waiting does not count."""
    outage_wait: Duration | None = None
    """How long a model call waits for a provider that is down. Unset, it is 30 minutes in a fleet; but 0 in process,
    behind `/v1` and `/mcp`, for `ctx.model` and below a node with `on_error`."""
    max_value_bytes: PositiveInt = MAX_VALUE_BYTES
    """The size of an input, a step's result or an output. A body may take eight times as much once it is decoded."""
    max_nesting: PositiveInt = MAX_DEPTH
    """How deeply such a value may nest."""
    max_tool_result_bytes: PositiveInt = 50 * 2**10
    """How much of a tool's result the model sees. Of a longer one it sees both ends, and the whole is an artifact."""
    max_depth: PositiveInt = 16
    """How deeply child runs may nest."""
    max_steps: PositiveInt = 100_000
    """How many steps a run and its children may take."""
    max_takeovers: PositiveInt = 5
    """How many crashes a run may go through before it fails."""
    retention: PositiveFloat = 7 * 24 * 3600
    """Seconds for which a finished run, its steps and its events are kept. The default is 7 days."""
    max_runs_in_memory: PositiveInt = 1000
    """How many finished runs an in-memory run store keeps. Older ones are deleted."""

    def replaced(self, limits: Limits | None) -> "RuntimePolicy":
        return self.replace(**limits.given()) if limits else self

    def tightened(self, limits: Limits | None) -> "RuntimePolicy":
        if limits is None:
            return self
        lower = {}
        for name, value in limits.given().items():
            own = getattr(self, name)
            lower[name] = value if own is None else min(value, own)
        return self.replace(**lower)

    def check_size(self, size: int, what: str) -> None:
        if size > self.max_value_bytes:
            raise LimitExceeded(
                f"{what} is {size:,} bytes, over max_value_bytes ({self.max_value_bytes:,}). "
                "Keep large data elsewhere and pass its address."
            )

    def checked(self, value: Json, what: str) -> bytes:
        """Encodes a value that must keep within the size and nesting limits."""
        data = encode(value)
        self.check_size(len(data), what)
        if len(data) > 2 * self.max_nesting and depth(value) > self.max_nesting:
            raise LimitExceeded(f"{what} nests deeper than max_nesting ({self.max_nesting}). Flatten it.")
        return data
