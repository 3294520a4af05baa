"""`type: webhook`: one POST for each event, signed as Standard Webhooks 1.0 lays down."""

import hmac
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated

import aiohttp
from pydantic import Field
from yarl import URL

from hotplug.events.publishing import TargetBusy
from hotplug.extensions.factories import BuildContext, Factory
from hotplug.extensions.secrets import MASKER
from hotplug.plugins.http import retry_after, session_for
from hotplug.plugins.publishers.base import Publisher
from hotplug.plugins.publishers.formats import Format, FormattedOptions
from hotplug.types.errors import EventRefused, InvalidManifest, Problem, Unavailable, describe
from hotplug.types.events import Event

REFUSALS = (400, 409, 413, 422)
"""The statuses that find fault with one event. Any other failure is the endpoint's, and may be mended."""
GONE = 410
MAX_RETRY_AFTER = 300


class WebhookSpec(Factory, FormattedOptions):
    """Posts each event to a URL, at least once."""

    url: Annotated[str, Field(pattern=r"^(https?://|\$\{)")]
    """Where each event is posted."""
    secret: str
    """A reference to `whsec_` and 24 to 64 bytes in base64. Several, with spaces between, each sign."""
    headers: dict[str, str] = {}
    """Further headers, such as `Authorization: Bearer ${TOKEN}`."""

    def problems(self) -> Iterator[Problem]:
        for name in self.headers:
            if not re.fullmatch(r"(?!webhook-|content-(type|length)$)[a-z0-9_-]+", name.lower()):
                yield InvalidManifest.problem("This header cannot be set. Leave it out.", path=("headers", name))

    async def build(self, build_context: BuildContext) -> object:
        url = URL(self.url)
        keys = signing_keys(self.secret)
        if url.scheme not in ("http", "https") or not url.host:
            raise InvalidManifest("`url` must be like https://example.com/hooks.")
        if not all(value.isprintable() for value in self.headers.values()):
            raise InvalidManifest("A value in `headers` holds a line break or another control character. Remove it.")
        session = await build_context.start(session_for(self.url, self.headers))
        return WebhookPublisher(
            self, build_context.name, session, keys, self.writer(build_context.host.settings.namespace)
        )


def signing_keys(secrets: str) -> list[bytes]:
    keys: list[bytes] = []
    encoded = [secret.removeprefix("whsec_") for secret in secrets.split()]
    for each in encoded:
        MASKER.add(each)
    with suppress(ValueError):
        keys = [b64decode(each, validate=True) for each in encoded]
    if not keys or any(len(key) < 24 for key in keys):
        raise InvalidManifest(
            "`secret` must be whsec_ and at least 24 bytes in base64. Make one: echo whsec_$(openssl rand -base64 32)"
        )
    return keys


def signed(keys: Sequence[bytes], message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    content = f"{message_id}.{timestamp}.".encode() + body
    signatures = (f"v1,{b64encode(hmac.digest(key, content, 'sha256')).decode()}" for key in keys)
    return {"webhook-id": message_id, "webhook-timestamp": str(timestamp), "webhook-signature": " ".join(signatures)}


class WebhookPublisher(Publisher):
    """Posts each event to a URL."""

    def __init__(
        self, spec: WebhookSpec, name: str, session: aiohttp.ClientSession, keys: list[bytes], format: Format
    ) -> None:
        super().__init__(spec)
        self._url = URL(spec.url)
        self._name = name
        self._session = session
        self._keys = keys
        self._format = format
        self._gone = False

    async def send(self, events: Sequence[Event]) -> None:
        (event,) = events
        if not self._gone:
            return self._judge(await self._post(event))
        raise Unavailable(
            f"The endpoint answered {GONE} Gone, so nothing more is sent to it. "
            f"Change or remove the entry, or run `hotplug reload event_publisher:{self._name}`."
        )

    async def _post(self, event: Event) -> aiohttp.ClientResponse:
        body = self._format.encode(event)
        # A dot separates the parts of what is signed, so the standard allows none in an id.
        message_id = f"{self._name}.{event.id}".replace(".", ":")
        headers = signed(self._keys, message_id, int(time.time()), body) | {"Content-Type": self._format.content_type}
        try:
            async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
                return response
        except aiohttp.ClientError as error:
            # The others quote the URL, whose path may be a credential.
            cause = describe(error) if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise Unavailable(f"The endpoint could not be reached: {cause}.") from None

    def _judge(self, response: aiohttp.ClientResponse) -> None:
        status = response.status
        if 200 <= status < 300:
            return
        answer = f"The endpoint answered {status}."
        self._gone |= status == GONE
        if status in (*REFUSALS, GONE):
            raise EventRefused(answer)
        if 300 <= status < 400:
            raise Unavailable(f"{answer} Redirects are not followed: put the new address in `url`.")
        if (seconds := retry_after(response.headers)) is not None:
            raise TargetBusy(answer, min(seconds, MAX_RETRY_AFTER))
        raise Unavailable(answer)
