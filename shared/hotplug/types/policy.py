"""The limits that a runtime enforces."""

from pydantic import PositiveFloat, PositiveInt

from hotplug.types.base import MAX_DEPTH, Json, StrictModel, depth, encode
from hotplug.types.durations import Duration
from hotplug.types.errors import LimitExceeded

MAX_VALUE_BYTES = 32 * 2**20
FLEET_OUTAGE_WAIT = 30 * 60


class Limits(StrictModel):
    """The limits that an agent may set for itself, and an invoke may tighten. See `RuntimePolicy`."""

    max_model_calls: PositiveInt | None = None
    max_repeats: PositiveInt | None = None
    max_parallel_tools: PositiveInt | None = None
    max_tokens: PositiveInt | None = None
    tool_timeout: PositiveFloat | None = None
    provider_silence: PositiveFloat | None = None
    run_timeout: PositiveFloat | None = None
    outage_wait: Duration | None = None

    def given(self) -> dict[str, float]:
        return {name: value for name in Limits.model_fields if (value := getattr(self, name)) is not None}


class RuntimePolicy(StrictModel):
    """Times are in seconds."""

    max_model_calls: PositiveInt = 25
    """For each agent in a run."""
    max_repeats: PositiveInt = 3
    """How many rounds in a row may only repeat earlier tool calls, with the same results."""
    max_parallel_tools: PositiveInt = 8
    max_tokens: PositiveInt | None = None
    """Input and output together, children included."""
    tool_timeout: PositiveFloat = 300
    provider_silence: PositiveFloat = 120
    run_timeout: PositiveFloat = 3600
    """Active time: waiting in the queue or for an answer does not count."""
    outage_wait: Duration | None = None
    """How long a model call waits for a provider that is down. Unset, it is 30 minutes in a fleet; but 0 in process,
    behind `/v1` and `/mcp`, for `ctx.model` and below a node with `on_error`."""
    max_value_bytes: PositiveInt = MAX_VALUE_BYTES
    """An input, a step's result or an output."""
    max_nesting: PositiveInt = MAX_DEPTH
    max_tool_result_bytes: PositiveInt = 50 * 2**10
    """What the model sees of a tool's result. The whole of it goes to the artifact store."""
    max_depth: PositiveInt = 16
    max_steps: PositiveInt = 100_000
    max_takeovers: PositiveInt = 5
    retention: PositiveFloat = 7 * 24 * 3600
    """How long a finished run, its steps and its events are kept."""
    max_runs_in_memory: PositiveInt = 1000
    """How many finished runs an in-memory run store keeps."""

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
