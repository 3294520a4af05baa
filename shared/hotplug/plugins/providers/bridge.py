"""Translates between Hotplug's messages and pydantic-ai's. It is imported only when an entry needs it."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from importlib import import_module
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_ai import exceptions as faults
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from hotplug.plugins.http import CONNECT_TIMEOUT
from hotplug.plugins.providers.chat import check_stop
from hotplug.plugins.providers.failures import failure
from hotplug.plugins.providers.health import check_server
from hotplug.plugins.providers.pydantic_ai_chunks import chunk_of, usage_of
from hotplug.plugins.providers.shaping import paragraphs, received_call, shaped
from hotplug.types.base import Json, as_text
from hotplug.types.errors import ContextOverflow, ProviderError, ProviderUnavailable, describe
from hotplug.types.messages import (
    ChatRequest,
    Chunk,
    Completion,
    Finish,
    Message,
    Part,
)

_RESPONSE = TypeAdapter(ai.ModelResponse)
_CUT: dict[str | None, Finish] = {"length": "length", "content_filter": "content_filter"}
_PATHS = {
    "OpenAIChatModel": ("openai", "models", "chat/completions"),
    "OpenAIResponsesModel": ("openai", "models", "responses"),
    "AnthropicModel": ("anthropic", "v1/models", "v1/messages"),
}
"""The SDK, where to list models and where to call one; by the name of a model's class, as its SDK may be absent."""


class Bridge:
    """A pydantic-ai model, as a chat provider."""

    def __init__(self, model: str, arguments: dict[str, Json], settings: dict[str, Json], *, raw: bool) -> None:
        def provider(name: str) -> Provider[Any]:
            return infer_provider_class(name)(**arguments) if arguments else infer_provider(name)

        self.model = infer_model(model, provider)
        # Without this, a Chat Completions stream that was cut passes as whole.
        cast("dict[str, Json]", self.model.profile)["openai_chat_streaming_requires_finish_reason"] = True
        self._settings = cast("ModelSettings", {"max_retries": 0} | settings)  # The router retries, and shows each try.
        self._raw = raw

    async def check(self) -> None:
        """pydantic-ai has no request that is free, so this goes through the maker's SDK, for those that are known."""
        paths = next((_PATHS[each.__name__] for each in type(self.model).__mro__ if each.__name__ in _PATHS), None)
        client: Any = getattr(self.model, "client", None) if paths else None
        if paths and hasattr(client, "models"):  # Bedrock's has no such list.
            sdk, listing, calling = paths
            probe = partial(_probe, import_module(sdk), client)
            await check_server(probe, self.model.model_name, listing=listing, calling=calling)

    async def stream(self, request: ChatRequest) -> AsyncIterator[Chunk]:
        sent = shaped(request)
        tools = [
            ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)
            for tool in sent.tools
        ]
        settings: dict[str, Json] = {**self._settings, **request.sampling.randomness()}
        if max_tokens := request.sampling.token_limit(settings.get("max_tokens")):
            settings["max_tokens"] = max_tokens
        try:
            async with model_request_stream(
                self.model,
                list(_history(sent, self.model.system)),
                model_settings=cast("ModelSettings", settings),
                model_request_parameters=ModelRequestParameters(function_tools=tools),
            ) as streamed:
                async for event in streamed:
                    yield chunk_of(event)
                response = streamed.get()
        except faults.ModelAPIError as error:
            raise _translated(error) from error
        details = response.provider_details or {}
        if response.finish_reason not in _CUT and (
            response.state != "complete" or response.finish_reason in (None, "error")
        ):
            raise ProviderUnavailable("The provider's stream ended before its answer did.")
        for call in response.tool_calls:
            yield received_call(request, call.tool_call_id, call.tool_name, as_text(call.args))
        yield self._completion(response)
        reason = "content_filter" if response.finish_reason == "content_filter" else details.get("finish_reason")
        check_stop(reason, details.get("refusal"))

    def _completion(self, response: ai.ModelResponse) -> Completion:
        whole = _RESPONSE.dump_python(response, mode="json")
        marked = any(
            part["part_kind"] == "thinking" or part.get("id") or part.get("provider_details") for part in whole["parts"]
        )
        finish = _CUT.get(response.finish_reason, "stop")
        return Completion(
            finish, usage_of(response), response.model_name, whole if marked else None, whole if self._raw else None
        )


async def _probe(sdk: Any, client: Any, path: str, body: Json) -> tuple[int, Json]:
    request = client.get if body is None else partial(client.post, body=body)
    try:
        return 200, await request(path, cast_to=object, options={"max_retries": 0, "timeout": CONNECT_TIMEOUT})
    except sdk.APIStatusError as error:
        return error.status_code, error.body or error.message
    except sdk.APIConnectionError as error:
        cause = describe(error.__cause__ or error)
        raise ProviderUnavailable(f"The connection to {client.base_url.host} failed ({cause}).") from error


def _translated(error: faults.ModelAPIError) -> ProviderError:
    if isinstance(error, faults.ModelContextWindowExceededError):
        return ContextOverflow(error.message)
    if isinstance(error, faults.ModelHTTPError):
        return failure(error.status_code, error.body or error.message, error.headers)
    return failure(None, error.body or error.message)


def _history(request: ChatRequest, vendor: str) -> Iterator[ai.ModelMessage]:
    parts: list[ai.ModelRequestPart] = []
    names: dict[str | None, str] = {}
    for message in request.messages:
        if message.role == "assistant":
            if parts:
                yield ai.ModelRequest(parts)
            parts = []
            names = {call.id: call.name for call in message.tool_calls}
            yield _response(message)
        elif message.role == "tool":
            name = names[message.tool_call_id]
            call_id = message.tool_call_id or ""
            parts.append(ai.ToolReturnPart(name, paragraphs(message), call_id))
        elif message.role == "system":
            parts.append(ai.SystemPromptPart(paragraphs(message)))
        elif message.has_attachments:
            parts.append(ai.UserPromptPart([user_content(part, vendor) for part in message.parts]))
        else:
            parts.append(ai.UserPromptPart(paragraphs(message)))
    if parts:
        yield ai.ModelRequest(parts)


def user_content(part: Part, vendor: Any) -> ai.UserContent:
    if part.type == "text":
        return part.text
    if part.type == "image_url":
        url = part.image_url.url
        return ai.BinaryContent.from_data_uri(url) if url.startswith("data:") else ai.ImageUrl(url)
    file = part.file
    if file.file_data:
        return ai.BinaryContent.narrow_type(ai.BinaryContent(file.content(), media_type=file.media_type))
    return ai.UploadedFile(file.file_id or "", vendor, media_type=file.media_type)


def _response(message: Message) -> ai.ModelResponse:
    if not message.opaque:
        text = [ai.TextPart(paragraphs(message))] if message.text else []
        return ai.ModelResponse([*text, *(ai.ToolCallPart(c.name, c.arguments, c.id) for c in message.tool_calls)])
    response = _RESPONSE.validate_python(message.opaque.data)
    for part, call in zip(response.tool_calls, message.tool_calls, strict=True):
        part.tool_name = call.name
        part.args = call.arguments
        part.tool_call_id = call.id
    return response
