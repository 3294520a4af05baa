"""`type: openai`: the Responses API or Chat Completions, at OpenAI or any compatible server."""

import re
from functools import cached_property
from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveInt
from yarl import URL

from hotplug.plugins.providers import completions, responses
from hotplug.plugins.providers.chat import ChatEndpoint, Reader
from hotplug.plugins.providers.quirks import Quirk, Quirks
from hotplug.plugins.providers.shaping import shaped
from hotplug.types.base import Json
from hotplug.types.messages import ChatRequest
from hotplug.types.specs import PUBLIC

OPENAI = "https://api.openai.com/v1"

_VALID_ID = re.compile(r".{1,40}")
_OPENAI_HOST = re.compile(r"(.+\.)?api\.openai\.com")
_AZURE_HOST = re.compile(r".+\.(openai|cognitiveservices|services\.ai|api\.cognitive)\.(azure|microsoft)\.(com|us|cn)")


class OpenAISpec(ChatEndpoint):
    """The Responses API or Chat Completions, at OpenAI or any compatible server."""

    base_url: Annotated[str, PUBLIC] = OPENAI
    """The server's address, with its `/v1`."""
    api: Annotated[Literal["responses", "chat"] | None, PUBLIC] = None
    """By default `responses` at OpenAI's own address with no `options`, and otherwise `chat`."""
    max_tokens: PositiveInt | None = None
    """The longest answer, reasoning included."""
    temperature: NonNegativeFloat | None = None
    """The sampling temperature. By default the server's."""

    @cached_property
    def _host(self) -> str:
        return URL(self.base_url).host or ""

    @property
    def _uses_responses(self) -> bool:
        if self.api:
            return self.api == "responses"
        # `options` are fields of one API's request, and an entry that names no API wrote them for Chat Completions.
        return not self.options and bool(_OPENAI_HOST.fullmatch(self._host))

    @property
    def path(self) -> str:
        return "responses" if self._uses_responses else "chat/completions"

    def known_quirks(self) -> Quirks:
        quirks = set()
        if _OPENAI_HOST.fullmatch(self._host) or _AZURE_HOST.fullmatch(self._host):
            quirks.add(Quirk.NEEDS_MAX_COMPLETION_TOKENS)
        if "gemini" in self.model:
            quirks.add(Quirk.NEEDS_THOUGHT_SIGNATURES)
        if self._host.endswith(".googleapis.com"):
            quirks.add(Quirk.TAKES_FILES_AS_IMAGES)
        if self._host == "api.deepseek.com" or re.match(r"deepseek-(?!r1)", self.model):
            quirks.add(Quirk.NEEDS_REASONING_CONTENT)
        return frozenset(quirks)

    def reader(self, request: ChatRequest) -> Reader:
        if self._uses_responses:
            return responses.ResponsesReader(request)
        return completions.CompletionsReader(request)

    def body(self, request: ChatRequest, quirks: Quirks) -> dict[str, Json]:
        api_fields = responses.request_fields if self._uses_responses else completions.request_fields
        common = {"model": self.model, "stream": True, "temperature": self.temperature}
        max_tokens = request.sampling.token_limit(self.max_tokens)
        return common | request.sampling.randomness() | api_fields(shaped(request, _VALID_ID), max_tokens, quirks)

    def survives_edits(self, data: Json) -> bool:
        return self._uses_responses or not completions.has_anthropic_thinking(data)
