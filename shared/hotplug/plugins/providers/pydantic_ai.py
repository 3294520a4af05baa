"""Every model that pydantic-ai has."""

import asyncio
import re
from collections.abc import AsyncIterator
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field

from hotplug.engine.models.pricing import load_price_list
from hotplug.extensions.factories import BuildContext, Factory
from hotplug.extensions.secrets import guard
from hotplug.types.base import Json
from hotplug.types.errors import Unsupported
from hotplug.types.messages import ChatRequest, Chunk
from hotplug.types.specs import PUBLIC, ProviderOptions

if TYPE_CHECKING:
    from hotplug.plugins.providers.bridge import Bridge


class PydanticAISpec(Factory, ProviderOptions):
    """A model through pydantic-ai. Only the replicas that run it need the `pydantic-ai` extra."""

    model: Annotated[str, Field(min_length=1), PUBLIC]
    """As pydantic-ai names it, such as `google:my-model` or `bedrock:my-model`."""
    base_url: Annotated[str | None, PUBLIC] = None
    """The server's address, if it is not the provider's usual one."""
    api_key: str | None = Field(default=None, repr=False)
    """A reference to the key, such as `${MODEL_KEY}`."""
    provider: dict[str, Json] = Field(default={}, repr=False)
    """Further arguments for pydantic-ai's provider class, such as `region_name`."""
    settings: dict[str, Json] = {}
    """pydantic-ai's `ModelSettings`, such as `max_tokens`."""
    raw: bool = False
    """Puts pydantic-ai's `ModelResponse` in `model.completed`."""

    def model_post_init(self, context: object) -> None:
        guard(self.provider | {"api_key": self.api_key, "base_url": self.base_url})

    async def build(self, build_context: BuildContext) -> object:
        if not self.prices:
            await load_price_list()
        return await build_context.start(self.model_copy())

    @cached_property
    def _bridge(self) -> "Bridge":
        given = self.model_dump(include={"api_key", "base_url"}, exclude_none=True)
        try:
            bridge: Bridge = import_module("hotplug.plugins.providers.bridge").Bridge(
                self.model, given | self.provider, self.settings, raw=self.raw
            )
        except ImportError as error:
            raise Unsupported(
                f"{self.model} needs a package that is missing: {error}. "
                "Install hotplug[pydantic-ai], and pydantic-ai-slim's extra for that provider, on every runtime."
            ) from None
        return bridge

    async def __aenter__(self) -> Self:
        bridge = await asyncio.to_thread(lambda: self._bridge)  # The imports take seconds, and runs must go on.
        await bridge.model.__aenter__()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._bridge.model.__aexit__(None, None, None)

    async def check(self) -> None:
        await self._bridge.check()

    @property
    def fingerprint(self) -> Json:
        return [self.model, self.base_url, self.settings]

    def survives_edits(self, data: Json) -> bool:
        """Only Anthropic's models tie their thinking to the history before it, whoever hosts them."""
        return not re.search("anthropic|claude|^bedrock", self.model)

    def stream(self, request: ChatRequest) -> AsyncIterator[Chunk]:
        return self._bridge.stream(request)
