"""One NATS connection. Driver errors become ours here, and nothing is sent that would make the server hang up."""

import asyncio
import ssl
from base64 import b64decode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, TypeVar

from nats import errors

from hotplug.extensions.factories import BuildContext
from hotplug.nats.driver import Driver
from hotplug.nats.monitor import ConnectionMonitor
from hotplug.nats.names import Names
from hotplug.support.retry import Backoff, retry_on
from hotplug.types.base import Json, decode, encode
from hotplug.types.errors import HotplugError, PermissionDenied, Unavailable, describe
from hotplug.types.settings import Settings

T = TypeVar("T")

_BACKOFF = Backoff(0.05, 0.5)

HEADER_ROOM = 1024
"""Headers count toward `max_payload`, and nats-py does not check them."""

BRIEF = 3
"""Seconds that the requests of a run's own work wait. Only one that would wait longer pays to hear of a denial."""


class NoResponders(Unavailable):
    """Nobody listens on the subject."""


class Silence(Unavailable):
    """No answer came in time. The request may still have been carried out."""


class JetStreamError(Unavailable):
    """JetStream refused a request."""

    def __init__(self, error: Mapping[str, Json]) -> None:
        super().__init__(f"JetStream refused: {error.get('description')}.")
        self.status: int = error.get("code", 0)
        self.number: int = error.get("err_code", 0)


@dataclass(frozen=True, slots=True)
class Stored:
    """A message read from a stream."""

    seq: int
    subject: str
    time: str
    fields: Mapping[str, str]

    @property
    def data(self) -> bytes:
        return b64decode(self.fields.get("data", ""))

    def header(self, name: str) -> str | None:
        lines = b64decode(self.fields.get("hdrs", "")).decode(errors="replace").splitlines()
        return next((line.partition(":")[2].strip() for line in lines if line.startswith(f"{name}:")), None)


class NatsConnection:
    """A connection to NATS in one namespace, with the requests that the rest of Hotplug makes on it."""

    def __init__(self, driver: Driver, monitor: ConnectionMonitor) -> None:
        self.driver = driver
        self.monitor = monitor
        self.settings = monitor.settings
        self.names = Names(monitor.settings.namespace)

    @classmethod
    async def open(cls, settings: Settings, name: str, patience: float | None = 2) -> Self:
        """Gives up `patience` seconds after the first refusal; with None, it waits for as long as it takes."""
        return await cls.connect(ConnectionMonitor(settings, name), patience)

    @classmethod
    async def connect(cls, monitor: ConnectionMonitor, patience: float | None) -> Self:
        """Like `open`, for a caller who watches the monitor from before there is a connection."""
        driver = Driver()

        async def give_up() -> None:
            await monitor.failed.wait()
            if patience is not None:
                limit.reschedule(asyncio.get_running_loop().time() + patience)

        watcher = asyncio.create_task(give_up())
        try:
            async with asyncio.timeout(None) as limit:
                await driver.connect(**monitor.client_options())
        except (TimeoutError, errors.Error, OSError, ValueError) as error:
            raise _not_connected(monitor.address, monitor.last_error or error) from None
        finally:
            watcher.cancel()
        monitor.note_first_connection()
        return cls(driver, monitor)

    async def aclose(self) -> None:
        with suppress(errors.Error, OSError, TimeoutError, RuntimeError):  # uvloop raises the last for a dead socket.
            await asyncio.wait_for(self.driver.close(), 2)

    @property
    def room(self) -> int:
        """The largest body that is safe to send."""
        return self.driver.max_payload - HEADER_ROOM

    async def publish(self, subject: str, data: bytes = b"", reply: str = "") -> None:
        """At most once: while NATS is away and the buffer is full, the message is dropped."""
        with suppress(errors.OutboundBufferLimitError, errors.ConnectionClosedError, errors.ConnectionDrainingError):
            await self.driver.publish(subject, data, reply)

    async def request(
        self, subject: str, data: bytes, timeout: float = BRIEF, headers: dict[str, str] | None = None
    ) -> bytes:
        if not self.driver.is_connected:
            raise Unavailable(f"The connection to NATS at {self.monitor.address} is down.")
        try:
            if timeout <= BRIEF:
                return (await self.driver.request(subject, data, timeout, headers=headers)).data
            async with self.monitor.unless_denied(subject):
                return (await self.driver.request(subject, data, timeout, headers=headers)).data
        except errors.NoRespondersError:
            raise NoResponders(f"Nothing answers on {subject[:200]}.") from None
        except TimeoutError:
            denial = self.monitor.denial(subject, timeout)
            raise denial or Silence(f"No answer on {subject[:200]} within {timeout:g} s.") from None
        except errors.Error as error:
            raise Unavailable(f"NATS at {self.monitor.address} failed: {describe(error)}.") from None

    async def store(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None, timeout: float = BRIEF
    ) -> int:
        """Publishes into a stream, and returns the message's sequence number there."""
        return int(_checked(await self.request(subject, data, timeout, headers))["seq"])

    async def jetstream(self, operation: str, body: Json = None) -> Json:
        return _checked(await self.request(f"$JS.API.{operation}", b"" if body is None else encode(body)))

    async def stored(self, stream: str, **query: Json) -> Stored | None:
        """Reads from the stream's leader, so it is never stale. `query` is `seq`, `last_by_subj` or `next_by_subj`."""
        try:
            found = (await self.jetstream(f"STREAM.MSG.GET.{self.names.stream(stream)}", query))["message"]
        except JetStreamError as error:
            if error.number == 10037:  # No such message.
                return None
            raise
        return Stored(found["seq"], found["subject"], found["time"], found)


async def connection_for(build_context: BuildContext) -> NatsConnection:
    """For a component that needs NATS: its service's connection, or in process one of its own."""
    if isinstance(build_context.host.nats, NatsConnection):
        return build_context.host.nats
    nats = await NatsConnection.open(build_context.host.settings, build_context.component)
    build_context.closing.push_async_callback(nats.aclose)
    return nats


def _not_connected(address: str, error: Exception) -> HotplugError:
    cause = f"Cannot connect to NATS at {address} ({describe(error)})."
    if "authorization violation" in cause.lower():
        return PermissionDenied(
            f"{cause} Set HOTPLUG_NATS_USER and HOTPLUG_NATS_PASSWORD_FILE, or HOTPLUG_NATS_CREDENTIALS."
        )
    if isinstance(error, ssl.SSLError):
        return Unavailable(f"{cause} Check HOTPLUG_NATS_TLS_CA, and that the server's certificate names this host.")
    return Unavailable(f"{cause} Start a fleet with `hotplug dev`, or set HOTPLUG_NATS_URL.")


def _checked(reply: bytes) -> Json:
    answer = decode(reply)
    if "error" in answer:
        raise JetStreamError(answer["error"])
    return answer


async def retry(work: Callable[[], Awaitable[T]], seconds: float | None = None) -> T:
    """Tries again for as long as `work` raises `Unavailable`, or for that many seconds."""
    return await retry_on(Unavailable, work, _BACKOFF, seconds)
