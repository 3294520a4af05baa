"""An answer as output: its text, or JSON that fits `output_schema`, asked for again a few times if need be."""

import json
import re
from contextlib import suppress
from dataclasses import replace

from hotplug.engine.models.call import call_model
from hotplug.engine.models.thinking import without_thinking
from hotplug.engine.scope import Scope
from hotplug.types.base import Json, decode
from hotplug.types.errors import InvalidOutput
from hotplug.types.messages import ChatRequest, Message
from hotplug.types.schemas import violation

TRIES = 3
_FENCED = re.compile(r"(?:^|:)[ \t]*```(?:json)?([^`]*)```[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
_OPENING = re.compile(r"\{|\[(?=\s*[{\"])|(?:^|:)[ \t]*\[(?![A-Za-z ]+\])", re.MULTILINE)
"""Where JSON may start in prose. A number in brackets within a sentence, as in "see [1]", is not a list."""


class Output:
    """Judges a model's final answers against the schema, if there is one, and keeps the value that fits."""

    def __init__(self, schema: dict[str, Json] | None) -> None:
        self.value: Json = None
        self._schema = schema
        self._tries = 0

    def retry_prompt(self, answer: Message) -> Message | None:
        """None if the answer will do, and `value` then holds it. Otherwise, what to tell the model."""
        self.value = answer.text
        if self._schema is None:
            return None
        fault = self._fault(answer.text, self._schema)
        if fault is None:
            return None
        self._tries += 1
        if self._tries >= TRIES:
            raise InvalidOutput(f"The model's answer did not fit output_schema in {TRIES} tries. {fault}")
        return Message(role="user", content=f"That does not fit the schema. {fault}\nAnswer again, with JSON alone.")

    def _fault(self, text: str, schema: dict[str, Json]) -> str | None:
        try:
            values = _json_values(text)
        except (ValueError, RecursionError) as error:
            return f"It is not JSON: {error}."
        fitting = [value for value in values if violation(schema, value) is None]
        if not fitting:
            return violation(schema, values[-1])
        if any(value != fitting[0] for value in fitting):
            return "It holds several different JSON values."
        self.value = fitting[0]
        return None


def _json_values(text: str) -> list[Json]:
    """The JSON that an answer is, or else each value in it. Raises `ValueError` if there is none."""
    with suppress(ValueError):
        return [decode(text.strip())]
    text = without_thinking(text).strip()
    with suppress(ValueError):
        return [decode(text)]
    with suppress(ValueError):
        if blocks := _FENCED.findall(text):
            return [decode(block) for block in blocks]

    values: list[Json] = []
    end = 0
    while opening := _OPENING.search(text, end):
        start = opening.end() - 1
        # Broken JSON raises here, so that a part of it is never taken for the whole.
        _, end = json.JSONDecoder().raw_decode(text, start)
        values.append(decode(text[start:end]))
    if not values:
        raise ValueError("no object or list was found in it")
    return values


async def ask_model(scope: Scope, request: ChatRequest) -> Json:
    """A model's output, with no tools. `scope` is the call's own, and its component the chat provider."""
    scope.fails_fast = True
    output = Output(request.output_schema)
    inner = scope
    while True:
        answer = (await call_model(inner, request)).message
        retry_prompt = output.retry_prompt(answer)
        if retry_prompt is None:
            return output.value
        request = replace(request, messages=[*request.messages, answer, retry_prompt], index=request.index + 1)
        inner = scope.enter(f"again.{len(request.messages)}")
