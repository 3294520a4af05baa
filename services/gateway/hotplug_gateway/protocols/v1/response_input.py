"""A Responses request: its fields, and its input items as messages."""

import asyncio
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from hotplug.client.client import Client
from hotplug.types.base import Json, Record, StrictModel
from hotplug.types.errors import InvalidRequest, LimitExceeded, NotFound
from hotplug.types.messages import Message, input_messages
from hotplug_gateway.callers import Caller
from hotplug_gateway.protocols.v1.ids import ReplyId
from hotplug_gateway.protocols.v1.past import own_run, past_reply
from hotplug_gateway.protocols.v1.prompts import Body, Format, Function, Prompt

MAX_REFERENCES = 1000
REFERENCES_AT_ONCE = 16


class FunctionTool(Function):
    type: Literal["function"]


class TextOptions(StrictModel):
    format: Format | None = None
    verbosity: Literal["medium"] | None = None


class ReasoningOptions(Record):
    effort: str | None = None
    """Refused: that is a setting of the agent's model."""


class CreateResponse(Body):
    """A request. A field that is not listed here is refused if it could change the answer."""

    HARMLESS: ClassVar[frozenset[str]] = Body.HARMLESS | {"stream_options", "truncation", "max_tool_calls"}
    DEFAULTS: ClassVar[Mapping[str, Json]] = {**Body.DEFAULTS, "background": False}

    input: str | Annotated[list[dict[str, Json]], Field(min_length=1)]
    instructions: str | None = None
    """They follow the agent's own, in this response alone."""
    previous_response_id: str | None = None
    store: bool = True
    tools: list[FunctionTool] = []
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: list[Literal["reasoning.encrypted_content"]] = []
    max_output_tokens: int | None = None

    async def prompt(self, client: Client, caller: Caller) -> Prompt:
        if self.reasoning.effort:
            raise InvalidRequest("`reasoning.effort` is a setting of the agent's own model. Leave it out.")
        if self.previous_response_id and not self.store:
            raise InvalidRequest("A follow-up joins a stored conversation, so it cannot have `store: false`.")
        instructions = "" if caller.is_end_user else self.instructions or ""  # They do not speak for the system.
        functions = [Function(**tool.model_dump(exclude={"type"})) for tool in self.tools]
        config = self.run_config(functions, self.text.format, self.max_output_tokens, instructions)
        items = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        messages = _messages(await _without_references(client, caller, items))
        return Prompt(f"agent:{self.model}", messages, config, self.previous_response_id, self.store)


async def _without_references(client: Client, caller: Caller, items: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """The Vercel AI SDK sends the id of each earlier answer in place of its text."""
    places = [place for place, item in enumerate(items) if _is_reference(item)]
    if not places:
        return items
    if len(places) > MAX_REFERENCES:
        raise LimitExceeded(f"`input` may have {MAX_REFERENCES:,} item references. Use `previous_response_id`.")
    items = list(items)

    async def fill_in(place: int) -> None:
        id = ReplyId.parse("msg", str(items[place].get("id")))
        if not (run := await own_run(client, caller, id.run_id)):
            raise NotFound(f"input.{place} refers to an answer that is not kept. With `store: false`, send its text.")
        items[place] = {"role": "assistant", "content": (await past_reply(client, run, id)).text}

    for start in range(0, len(places), REFERENCES_AT_ONCE):
        await asyncio.gather(*map(fill_in, places[start : start + REFERENCES_AT_ONCE]))
    return items


def _is_reference(item: dict[str, Json]) -> bool:
    """Its `type` may be left out."""
    return item.get("type") == "item_reference" or (item.get("type") is None and "id" in item and "role" not in item)


def _messages(items: list[dict[str, Json]]) -> list[Message]:
    """By way of the Chat Completions form, in which calls are part of the assistant's message."""
    messages: list[dict[str, Json]] = []
    for place, item in enumerate(items):
        where = f"input.{place}"
        match item:
            case {"type": "function_call", "call_id": str(id), "name": str(name), "arguments": str(arguments)}:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                call = {"id": id, "function": {"name": name, "arguments": arguments}}
                messages[-1].setdefault("tool_calls", []).append(call)
            case {"type": "function_call_output", "call_id": str(id), "output": output}:
                messages.append({"role": "tool", "tool_call_id": id, "content": _content(output, where)})
            case {"type": "reasoning"}:
                pass  # Another model's: none is given out here.
            case {"role": "user" | "assistant" | "system" | "developer" as role, "content": content}:
                messages.append({"role": role, "content": _content(content, where)})
            case _:
                raise InvalidRequest(
                    f"{where}: This must be a message with `role` and `content`, a function_call with `call_id`, "
                    "`name` and `arguments`, a function_call_output with `call_id` and `output`, or an item_reference."
                )
    return input_messages({"messages": messages})


def _content(content: Json, where: str) -> Json:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise InvalidRequest(f"{where}: The content must be text, or a list of parts.")
    return [_part(part, where) for part in content]


def _part(part: Json, where: str) -> dict[str, Json]:
    match part:
        case {"type": "input_text" | "output_text" | "text", "text": text} | {"type": "refusal", "refusal": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url, "detail": part.get("detail")}}
        case {"type": "input_file"} if not part.get("file_url"):
            return {"type": "file", "file": part}
    raise InvalidRequest(
        f"{where}: A part must be text, an input_image with `image_url`, or an input_file with `file_data`."
    )
