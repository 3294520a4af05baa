"""What the `http` and `nats` tools share: the entry states the schema, and a call is one request."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

from pydantic import Field

from hotplug.events.observers import trace_headers
from hotplug.extensions.context import Context
from hotplug.extensions.factories import Factory
from hotplug.extensions.secrets import MASKER
from hotplug.plugins.tools.templates import CONTEXT, Values, placeholders
from hotplug.types.base import Json
from hotplug.types.errors import InvalidManifest, InvalidSchema, Problem, suggest
from hotplug.types.messages import ToolDescriptor
from hotplug.types.specs import VERBATIM, ToolOptions

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]

MAY_HAVE_RUN = "It may still have taken effect."


class RemoteSpec(Factory, ToolOptions):
    """The fields that the `http` and `nats` tools have in common."""

    templated: ClassVar[tuple[str, ...]] = ("headers",)
    """The fields that may hold placeholders."""

    parameters: Annotated[dict[str, Json], VERBATIM] = {"type": "object", "properties": {}}
    """The JSON Schema of the arguments."""
    returns: Annotated[dict[str, Json] | None, VERBATIM] = None
    """The JSON Schema of the output, for discovery and for checking graphs."""
    headers: dict[HeaderName, str] = Field(default={}, repr=False)
    """Headers for each request. They may hold placeholders."""

    @property
    def declared(self) -> dict[str, Json]:
        properties: dict[str, Json] = self.parameters.get("properties", {})
        return properties

    def problems(self) -> Iterator[Problem]:
        yield from self._schema_problems(self.returns, "returns")
        if faults := list(self._schema_problems(self.parameters, "parameters")):
            yield from faults
            return
        if self.parameters.get("type") != "object":
            message = "It must be a JSON Schema with `type: object`, and the arguments under `properties`."
            yield InvalidSchema.problem(message, path=("parameters",))
        for field in self.templated:
            for name in placeholders(getattr(self, field)):
                if not name.startswith(CONTEXT) and name not in self.declared:
                    message = f"{{{name}}} is not in parameters.properties. {suggest(name, self.declared)}"
                    yield InvalidManifest.problem(message, path=(field,))

    def descriptor(self, name: str) -> ToolDescriptor:
        fields = {key: value for key, value in self.descriptor_fields().items() if value is not None}
        return ToolDescriptor(name=name, parameters=self.parameters, returns=self.returns, **fields)

    def values(self, arguments: dict[str, Json], ctx: Context) -> Values:
        return Values(self.declared, arguments, ctx.context)

    def headers_for(self, values: Values, ctx: Context, **defaults: str) -> dict[str, str]:
        """The entry's own headers replace ours, in whatever case they are written."""
        own = values.headers(self.headers)
        ours = {"Idempotency-Key": ctx.idempotency_key} | trace_headers() | defaults
        return {name: value for name, value in ours.items() if name.lower() not in map(str.lower, own)} | own


def excerpt(text: str) -> str:
    """Masked before it is cut, as half a secret would no longer be recognised."""
    return MASKER.mask(text).strip()[:2000]
