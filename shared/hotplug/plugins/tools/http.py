"""`type: http`: one endpoint of a web API."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import aiohttp
from yarl import URL

from hotplug.extensions.context import Context
from hotplug.extensions.factories import BuildContext
from hotplug.extensions.secrets import guard
from hotplug.plugins.http import session_for
from hotplug.plugins.tools.remote import MAY_HAVE_RUN, RemoteSpec, excerpt
from hotplug.plugins.tools.templates import Values, placeholders
from hotplug.types.base import Json, as_text, encode, json_or_text
from hotplug.types.errors import InvalidArguments, InvalidManifest, LimitExceeded, Problem, ToolError, refusal
from hotplug.types.messages import ToolDescriptor
from hotplug.types.schemas import violation


class HttpSpec(RemoteSpec):
    """One request to a web API. Arguments that no placeholder names go in the body, or for GET and DELETE the query."""

    templated = ("url", "query", "headers", "body")

    url: str
    """The address. Its host is fixed, and its path and query may hold placeholders."""
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    """The request's method."""
    query: dict[str, Json] = {}
    """Fields of the query."""
    body: dict[str, Json] = {}
    """Fields of the JSON body. No argument replaces one of these, or of `query`."""

    @property
    def has_body(self) -> bool:
        return self.method not in ("GET", "DELETE")

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if not self.url.startswith("${"):
            yield from self._address_problems()
        if self.body and not self.has_body:
            yield InvalidManifest.problem(f"A {self.method} has no body. Set `method`, or use `query`.", path=("body",))

    def _address_problems(self) -> Iterator[Problem]:
        scheme, _, rest = self.url.partition("://")
        authority = rest.split("/")[0].split("?")[0]
        if scheme not in ("http", "https") or not authority:
            yield InvalidManifest.problem("It must start with http:// or https://, and a host.", path=("url",))
        elif any(placeholders(authority)):
            yield InvalidManifest.problem("A call cannot choose the host. Put placeholders after a /.", path=("url",))

    async def build(self, build_context: BuildContext) -> object:
        guard(self.headers | {"url": self.url})
        if problems := list(self._address_problems()):
            raise refusal(problems)
        may_repeat = self.idempotent or self.read_only or self.method == "GET"
        session = session_for(self.url, middlewares=() if may_repeat else (_send_once,))
        return HttpTool(
            self,
            self.descriptor(build_context.name),
            await build_context.start(session),
            build_context.host.settings.max_value_bytes,
        )

    def request(self, values: Values) -> tuple[URL, bytes | None]:
        """The address and the body of a call."""
        url = urlsplit(self.url)
        placed = {name for field in self.templated for name in placeholders(getattr(self, field))}
        own_query = _lists(parse_qsl(url.query, keep_blank_values=True)) | self.query
        own_fields = self.body if self.has_body else own_query
        taken = placed | own_fields.keys()
        rest = {name: value for name, value in values.arguments.items() if name not in taken}
        query = values.fields(own_query)
        if not self.has_body:
            query = query | rest
        path = quote(values.text(url.path, _in_path), safe="%/:@!$&'()*+,;=")
        address = URL(f"{url.scheme}://{url.netloc}").with_path(path, encoded=True)
        if query_string := urlencode(list(_pairs(query)), quote_via=quote):
            address = URL(f"{address}?{query_string}", encoded=True)
        body = encode(rest | values.fields(self.body)) if self.has_body else None
        return address, body


def _in_path(name: str, text: str) -> str:
    """Some servers decode a path before they resolve its dots, so `a/../b` is refused as `..` is."""
    if not text or {".", ".."} & set(text.replace("\\", "/").split("/")):
        raise InvalidArguments(f"Invalid arguments. {name} cannot be empty, or have . or .. as a step of a path.")
    return quote(text, safe="")


def _lists(pairs: list[tuple[str, str]]) -> dict[str, Json]:
    return {name: [value for each, value in pairs if each == name] for name, _ in pairs}


def _pairs(query: dict[str, Json]) -> Iterator[tuple[str, str]]:
    """A list repeats its key, and a null is left out."""
    for name, value in query.items():
        if isinstance(value, list):
            yield from (pair for item in value for pair in _pairs({name: item}))
        elif value is not None:
            yield name, as_text(value)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT or a DELETE after one of these errors, and not after a plain `ClientError`."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientError from error


def _closed(parameters: dict[str, Json]) -> dict[str, Json]:
    """The schema, refusing arguments that it does not list. It names no draft, as older ones lack the keyword."""
    closed = {"unevaluatedProperties": False} | parameters
    closed.pop("$schema", None)
    return closed


@dataclass(frozen=True, eq=False, repr=False)
class HttpTool:
    """Makes the request that its entry describes. `max_bytes` limits the response."""

    spec: HttpSpec
    descriptor: ToolDescriptor
    session: aiohttp.ClientSession
    max_bytes: int

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        """Errors name no more of the address than its host: the rest may hold a secret, or the `context`."""
        spec = self.spec
        if "properties" in spec.parameters and (fault := violation(_closed(spec.parameters), arguments)):
            raise InvalidArguments(f"Invalid arguments. {fault}")
        values = spec.values(arguments, ctx)
        url, body = spec.request(values)
        headers = spec.headers_for(values, ctx, **({"Content-Type": "application/json"} if body else {}))
        try:
            async with self.session.request(spec.method, url, data=body, headers=headers, allow_redirects=False) as got:
                return await self._output(got)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise ToolError(f"Cannot connect to {url.host} ({type(error).__name__}). Nothing was sent.") from None
        except aiohttp.ClientError:
            raise ToolError(f"{url.host} sent no whole answer to the request. {MAY_HAVE_RUN}") from None

    async def _output(self, response: aiohttp.ClientResponse) -> Json:
        data = bytearray()
        async for piece in response.content.iter_any():
            data += piece
            if len(data) > self.max_bytes:
                raise LimitExceeded(f"The response is over max_value_bytes ({self.max_bytes:,}). Ask for less.")
        text = data.decode(response.charset or "utf-8-sig", errors="replace")
        if response.status >= 300:
            cause = "Redirects are not followed." if response.status < 400 else excerpt(text)
            raise ToolError(f"HTTP {response.status} {response.reason or ''}".strip() + f". {cause}".rstrip())
        if not text:
            return {"status": response.status}
        return json_or_text(text) if response.content_type.endswith("json") else text
