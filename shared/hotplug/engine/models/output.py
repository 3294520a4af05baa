"""An answer as output: its text, or JSON that fits `output_schema`, asked for again a few times if need be."""

import re
from dataclasses import replace

from hotplug.engine.models.call import call_model
from hotplug.engine.scope import Scope
from hotplug.types.base import Json, decode
from hotplug.types.errors import InvalidOutput
from hotplug.types.messages import ChatRequest, Message
from hotplug.types.schemas import violation

TRIES = 3
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Output:
    def __init__(self, schema: dict[str, Json] | None) -> None:
        self.value: Json = None
        self._schema = schema
        self._tries = 0

    def retry_prompt(self, answer: Message) -> Message | None:
        """None if the answer will do, and `value` then holds it. Otherwise, what to tell the model."""
        self.value = answer.text
        if self._schema is None or (fault := self._fault(answer.text.strip(), self._schema)) is None:
            return None
        self._tries += 1
        if self._tries >= TRIES:
            raise InvalidOutput(f"The model's answer did not fit output_schema in {TRIES} tries. {fault}")
        return Message(role="user", content=f"That does not fit the schema. {fault}\nAnswer again, with JSON alone.")

    def _fault(self, text: str, schema: dict[str, Json]) -> str | None:
        try:
            self.value = decode(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
        except ValueError as error:
            return f"It is not JSON: {error}."
        return violation(schema, self.value)


async def ask_model(scope: Scope, request: ChatRequest) -> Json:
    """A model's output, with no tools. `scope` is the call's own, and its component the chat provider."""
    output, inner = Output(request.output_schema), scope
    while retry_prompt := output.retry_prompt(answer := (await call_model(inner, request)).message):
        request = replace(request, messages=[*request.messages, answer, retry_prompt], index=request.index + 1)
        inner = scope.enter(f"again.{len(request.messages)}")
    return output.value
