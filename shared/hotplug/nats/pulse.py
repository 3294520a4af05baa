"""Lets the caller of a long request tell a replica that is working from one that has died or frozen.

The caller names a subject in a header, and the replica publishes there twice a second until it replies. After a few
seconds of silence the caller asks again, which reaches any replica.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from math import inf
from time import monotonic

from nats import errors
from nats.aio.msg import Msg

from hotplug.nats.connection import NatsConnection, Silence
from hotplug.types.errors import Unavailable

HEADER = "Hotplug-Pulse"
INTERVAL = 0.5
MAX_SILENCE = 3.0


async def request(nats: NatsConnection, subject: str, data: bytes, timeout: float) -> bytes:
    """As `nats.request`, but it also raises `Silence` once the pulse has stopped."""
    now = asyncio.get_running_loop().time

    async def hear(message: Msg) -> None:
        with suppress(RuntimeError):  # The wait has just ended.
            silence.reschedule(now() + MAX_SILENCE)

    silence = asyncio.timeout(MAX_SILENCE)
    try:
        pulses = await nats.driver.subscribe(nats.driver.new_inbox(), cb=hear)
    except errors.Error:
        raise Unavailable(f"The connection to NATS at {nats.monitor.address} is down.") from None
    try:
        async with silence:
            return await nats.request(subject, data, timeout, {HEADER: pulses.subject})
    except TimeoutError:
        raise Silence(f"No sign of life on {subject} for {MAX_SILENCE:g} s.") from None
    finally:
        with suppress(errors.Error):
            await pulses.unsubscribe()


class DroppedError(Exception):
    """The replica was frozen while it had a request. It gives no reply, and the silence makes the caller ask again."""


class Pulse:
    """A replica's side. After a freeze it drops the requests that it has, since their callers have asked again.

    A delete that went on then could erase what was stored after another replica had finished it.
    """

    def __init__(self, nats: NatsConnection) -> None:
        self._nats = nats
        self._requests: dict[asyncio.Timeout, str] = {}
        """The subject for the pulse of each request in progress."""
        self._last_beat = monotonic()
        self._refuse_until = -inf

    async def beat(self) -> None:
        while True:
            self._notice_freeze()
            for subject in list(self._requests.values()):
                await self._nats.publish(subject)
            await asyncio.sleep(INTERVAL)

    def _notice_freeze(self) -> None:
        now = monotonic()
        if now - self._last_beat > MAX_SILENCE - INTERVAL:
            self._refuse_until = now + INTERVAL  # Those that arrive now have waited in the socket.
            while self._requests:
                self._requests.popitem()[0].reschedule(0)
        self._last_beat = now

    @asynccontextmanager
    async def sent_to(self, subject: str) -> AsyncIterator[None]:
        """Around the work on a request. Raises `DroppedError` if the replica was frozen just before or meanwhile."""
        self._notice_freeze()
        if monotonic() < self._refuse_until:
            raise DroppedError
        try:
            async with asyncio.timeout(None) as work:
                self._requests[work] = subject
                yield
        except TimeoutError:
            if work.expired():
                raise DroppedError from None
            raise
        finally:
            self._requests.pop(work, None)
