"""`type: redis_stream`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import Field
from redis.exceptions import RedisError

from hotplug.extensions.factories import BuildContext, Factory
from hotplug.plugins.publishers.base import Publisher
from hotplug.plugins.publishers.formats import Format, FormattedOptions
from hotplug.stores.redis.connect import address, connect
from hotplug.types.errors import ChangeRefused, Unavailable, describe
from hotplug.types.events import Event
from hotplug.types.specs import PUBLIC


class RedisStreamSpec(Factory, FormattedOptions):
    """Adds each event to a Redis stream, as an entry with the fields `id`, `kind` and `event`."""

    stream: Annotated[str, Field(min_length=1, max_length=512), PUBLIC]
    """The stream's key, to which no prefix is added."""
    url: Annotated[str | None, PUBLIC] = None
    """Unset, each replica's `HOTPLUG_REDIS_URL`."""
    password: str | None = None
    """A reference to the password, if the URL has none."""
    max_length: Annotated[int, Field(gt=0, lt=2**63)] | None = None
    """How many events are kept. Unset, all of them."""

    async def build(self, build_context: BuildContext) -> object:
        settings = build_context.host.settings
        url = self.url or settings.redis_url
        # Not the stores' link, which waits out an outage in silence, and whose pipeline every publisher depends on.
        client = connect(url, self.password)
        build_context.closing.push_async_callback(client.aclose)
        return RedisStreamPublisher(self, client, address(url), self.writer(settings.namespace))


class RedisStreamPublisher(Publisher):
    """Appends events to a Redis stream."""

    batch = 100

    def __init__(self, spec: RedisStreamSpec, client: Any, address: str, format: Format) -> None:
        super().__init__(spec)
        self._spec = spec
        self._client = client
        self._address = address
        self._format = format

    async def check(self) -> None:
        with self._translated():
            held = (await self._client.type(self._spec.stream)).decode()
        if held not in ("none", "stream"):
            raise ChangeRefused(f"The key {self._spec.stream!r} holds a {held}, not a stream. Choose another `stream`.")

    async def send(self, events: Sequence[Event]) -> None:
        """One transaction, so that a failure leaves no gap."""
        transaction = self._client.pipeline()
        for event in events:
            fields = {"id": event.id, "kind": event.kind, "event": self._format.encode(event)}
            transaction.xadd(self._spec.stream, fields, maxlen=self._spec.max_length, approximate=False)
        with self._translated():
            await transaction.execute()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            # A command's error quotes the command, and with it the event.
            cause = describe(error).rpartition("caused error: ")[2].removesuffix(".")
            raise Unavailable(f"Redis at {self._address} failed: {cause}.") from None
