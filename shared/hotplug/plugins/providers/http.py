"""A model server on HTTP: its entry, its connections and its health."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cached_property
from typing import Annotated, Self

import aiohttp
from pydantic import Field
from yarl import URL

from hotplug.engine.models.pricing import load_price_list
from hotplug.extensions.factories import BuildContext, Factory
from hotplug.extensions.secrets import MASKER, guard
from hotplug.plugins.http import session_for
from hotplug.plugins.providers.failures import failure
from hotplug.plugins.providers.health import check_server
from hotplug.types.base import Json, decode, encode, encode_quickly
from hotplug.types.errors import InvalidManifest, Problem, ProviderError, ProviderUnavailable, describe
from hotplug.types.specs import PUBLIC

MAX_ERROR_LENGTH = 64 * 1024
MAX_LISTING_LENGTH = 16 * 2**20


class Endpoint(Factory):
    """An entry that is its own instance. Built directly in Python, it is closed by `async with`."""

    model: Annotated[str, Field(min_length=1), PUBLIC]
    """The server's name for the model."""
    base_url: Annotated[str, PUBLIC]
    """The server's address."""
    api_key: str | None = Field(default=None, repr=False)
    """A reference to the key, such as `${MODEL_KEY}`."""
    headers: dict[str, str] = Field(default={}, repr=False)
    """Further headers for each request."""
    options: dict[str, Json] = {}
    """Further fields for the body of each request. A null removes one that would be sent."""

    @property
    @abstractmethod
    def path(self) -> str:
        """Where the model is called, below `base_url`."""

    def model_post_init(self, context: object) -> None:
        guard(self.headers | {"api_key": self.api_key, "base_url": self.base_url})

    def problems(self) -> Iterator[Problem]:
        if not self.base_url.startswith(("http://", "https://", "${")):
            yield InvalidManifest.problem("It must start with http:// or https://.", path=("base_url",))

    async def build(self, build_context: BuildContext) -> object:
        if not getattr(self, "prices", None):
            await load_price_list()
        return await build_context.start(self.model_copy())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if session := self.__dict__.pop("_session", None):
            await session.close()

    def credentials(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        own = {name.lower(): value for name, value in self.headers.items()}
        return session_for(self.base_url, {"content-type": "application/json"} | self.credentials() | own)

    def route(self, path: str) -> str:
        return path

    def _url(self, path: str) -> URL:
        base = URL(self.base_url)
        return base.joinpath(self.route(path)).with_query(base.query)

    @cached_property
    def _model_url(self) -> URL:
        return self._url(self.path)

    async def check(self) -> None:
        await check_server(self._probe, self.model, listing="models", calling=self.path)

    async def _probe(self, path: str, body: Json) -> tuple[int, Json]:
        method, data = ("GET", None) if body is None else ("POST", encode(body))
        with self._translating():
            async with self._session.request(method, self._url(path), data=data, allow_redirects=False) as response:
                return response.status, await _body(response, MAX_LISTING_LENGTH)

    @asynccontextmanager
    async def post(self, body: dict[str, Json]) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response. Redirects are not followed, as they would take the key elsewhere."""
        data = encode_quickly({name: value for name, value in (body | self.options).items() if value is not None})
        with self._translating():
            async with self._session.post(self._model_url, data=data, allow_redirects=False) as response:
                if response.status >= 300:
                    raise failure(response.status, await _body(response, MAX_ERROR_LENGTH), response.headers)
                yield response

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, aiohttp.ClientSSLError) as error:
            raise ProviderError(f"Cannot use the provider's address ({describe(error)}). Check base_url.") from error
        except aiohttp.ClientConnectorError as error:
            place = URL(self.base_url).origin()
            cause = describe(error.os_error)
            raise ProviderUnavailable(
                f"The connection to {place} failed ({cause}). Start the model server, or check base_url."
            ) from error
        except (aiohttp.ClientError, OSError) as error:
            place = URL(self.base_url).origin()
            raise ProviderUnavailable(f"The connection to {place} failed ({describe(error)}).") from error


async def _body(response: aiohttp.ClientResponse, max_length: int) -> Json:
    """As much of the body as arrives: JSON, or else text."""
    data = b""
    with suppress(aiohttp.ClientError):
        while piece := await response.content.read(max_length - len(data)):
            data += piece
    body: Json = data.decode(errors="replace")
    with suppress(ValueError):
        body = decode(body)
    return body


def parsed(data: bytes, *, is_error: bool = False) -> dict[str, Json]:
    """The JSON object that a successful response or one of its events holds, unless that reports an error."""
    try:
        payload = decode(data)
    except ValueError:
        payload = data.decode(errors="replace")
    if is_error or (isinstance(payload, dict) and (payload.get("error") or payload.get("object") == "error")):
        raise failure(None, payload)
    if not isinstance(payload, dict):
        raise ProviderUnavailable(f"The provider sent no JSON object, but {MASKER.mask(str(payload))[:200]!r}.")
    return payload
