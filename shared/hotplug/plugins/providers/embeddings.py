"""Embeddings, from OpenAI or any compatible server."""

import asyncio
from collections.abc import Sequence
from itertools import count
from typing import Annotated

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from hotplug.engine.models.backoff import pause_before_retry
from hotplug.plugins.providers.http import Endpoint, parsed
from hotplug.plugins.providers.openai import OPENAI
from hotplug.types.errors import ProviderError, ProviderUnavailable
from hotplug.types.messages import Usage, Vectors
from hotplug.types.specs import PUBLIC, Prices


class OpenAIEmbeddingsSpec(Endpoint):
    """The embeddings API of OpenAI or any compatible server."""

    base_url: Annotated[str, PUBLIC] = OPENAI
    """The server's address, with its `/v1`."""
    batch_size: PositiveInt = 32
    """How many texts go in one request."""
    timeout: PositiveFloat = 60
    """Seconds for one request."""
    retries: NonNegativeInt = 4
    """How often a request is tried again after a failure that may pass."""
    prices: Prices | None = None
    """For costs and budgets."""

    @property
    def path(self) -> str:
        return "embeddings"

    async def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = Vectors()
        for start in range(0, len(texts), self.batch_size):
            batch = await self._request_with_retries(texts[start : start + self.batch_size])
            vectors.extend(batch)
            vectors.usage += batch.usage
        return vectors

    async def _request_with_retries(self, texts: Sequence[str]) -> Vectors:
        failures = count()
        while True:
            try:
                return await self._request(texts)
            except ProviderUnavailable as error:
                if (pause := pause_before_retry(error, next(failures), self.retries)) is None:
                    raise
            await asyncio.sleep(pause)

    async def _request(self, texts: Sequence[str]) -> Vectors:
        body = {"model": self.model, "input": [text or " " for text in texts], "encoding_format": "float"}
        try:
            async with asyncio.timeout(self.timeout), self.post(body) as response:
                answer = parsed(await response.read())
        except TimeoutError:
            raise ProviderUnavailable(f"The provider gave no embeddings within {self.timeout:g} s.") from None
        try:
            vectors = [item["embedding"] for item in sorted(answer["data"], key=lambda item: item.get("index") or 0)]
        except (AttributeError, KeyError, TypeError):
            vectors = []
        if len(vectors) != len(texts) or not all(vector and isinstance(vector, list) for vector in vectors):
            raise ProviderError("The provider did not give one vector for each text. Check base_url and model.")
        counts = answer.get("usage") or {}
        return Vectors(vectors, Usage(input_tokens=counts.get("prompt_tokens") or counts.get("total_tokens") or 0))
