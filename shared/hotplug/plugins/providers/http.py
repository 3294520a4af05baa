"""A model server on HTTP: its entry, its connections and its health."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cached_property
from typing import Annotated, ClassVar, Self, TypeAlias

import aiohttp
from pydantic import Field
from yarl import URL

from hotplug.extensions.factories import BuildContext, Factory
from hotplug.extensions.secrets import MASKER, guard
from hotplug.plugins.http import session_for
from hotplug.plugins.providers.failures import failure
from hotplug.types.base import Json, decode, encode
from hotplug.types.errors import InvalidManifest, Problem, ProviderError, ProviderUnavailable, describe
from hotplug.types.specs import PUBLIC

MAX_ERROR_LENGTH = 64 * 1024
_REJECTED = (401, 403)

Refusal: TypeAlias = tuple[int, ProviderError]
"""A status, and what it would mean for a model call."""


async def check_access(probe: Callable[[str, Json], Awaitable[Refusal | None]], listing: str, calling: str) -> None:
    """Spends no tokens. A server with no list of models passes; a rejected key does not.

    `probe` gets a path, or posts a body to it.
    """
    refusal = await probe(listing, None)
    if refusal and refusal[0] in _REJECTED:  # A key may be allowed to call a model, yet not to list them.
        refusal = await probe(calling, {})
    if refusal:
        status, error = refusal
        if status in (*_REJECTED, 502, 503, 504) or (status == 400 and "api key" in error.message.lower()):
            raise error


class Endpoint(Factory):
    """An entry that is its own instance. Built directly in Python, it is closed by `async with`."""

    path: ClassVar[str]

    model: Annotated[str, Field(min_length=1), PUBLIC]
    base_url: Annotated[str, PUBLIC]
    api_key: str | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    options: dict[str, Json] = {}
    """Further fields for the body of each request. A null removes one that would be sent."""

    def model_post_init(self, context: object) -> None:
        guard(self.headers | {"api_key": self.api_key, "base_url": self.base_url})

    def problems(self) -> Iterator[Problem]:
        if not self.base_url.startswith(("http://", "https://", "${")):
            yield InvalidManifest.problem("It must start with http:// or https://.", path=("base_url",))

    async def build(self, build_context: BuildContext) -> object:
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
        return (base := URL(self.base_url)).joinpath(self.route(path)).with_query(base.query)

    async def check(self) -> None:
        await check_access(self._probe, "models", self.path)

    async def _probe(self, path: str, body: Json) -> Refusal:
        method, data = ("GET", None) if body is None else ("POST", encode(body))
        with self._translating():
            async with self._session.request(method, self._url(path), data=data, allow_redirects=False) as response:
                return response.status, await _refusal(response)

    @asynccontextmanager
    async def post(self, body: dict[str, Json]) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response. Redirects are not followed, as they would take the key elsewhere."""
        data = encode({name: value for name, value in (body | self.options).items() if value is not None})
        with self._translating():
            async with self._session.post(self._url(self.path), data=data, allow_redirects=False) as response:
                if response.status >= 300:
                    raise await _refusal(response)
                yield response

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, aiohttp.ClientSSLError) as error:
            raise ProviderError(f"Cannot use the provider's address ({describe(error)}). Check base_url.") from error
        except aiohttp.ClientConnectorError as error:
            place, cause = URL(self.base_url).origin(), describe(error.os_error)
            raise ProviderUnavailable(
                f"The connection to {place} failed ({cause}). Start the model server, or check base_url."
            ) from error
        except (aiohttp.ClientError, OSError) as error:
            place = URL(self.base_url).origin()
            raise ProviderUnavailable(f"The connection to {place} failed ({describe(error)}).") from error


async def _refusal(response: aiohttp.ClientResponse) -> ProviderError:
    data = b""
    with suppress(aiohttp.ClientError):
        while piece := await response.content.read(MAX_ERROR_LENGTH - len(data)):
            data += piece
    body: Json = data.decode(errors="replace")
    with suppress(ValueError):
        body = decode(body)
    return failure(response.status, body, response.headers)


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
