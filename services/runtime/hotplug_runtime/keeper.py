"""Keeps this replica's messages from being redelivered, from a thread of its own.

Slow is not dead: the heartbeats go on while an `async def` tool wrongly blocks the event loop, up to the longest
tool timeout. They stop when the process is frozen, and after a thaw each run must first prove that it is still ours.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from nats.aio.msg import Msg

from hotplug.nats.connection import NatsConnection
from hotplug.types.settings import Settings

HOLDS = "holds"
"""Asks a replica, with a run's id as the body, whether it is working on that run."""
YES = b"yes"


class Keeper:
    def __init__(self, settings: Settings, replica: str, thawed: Callable[[], object]) -> None:
        self.held: dict[int, str] = {}
        """The acknowledgement subject of each message, by its sequence number."""
        self.owned: Counter[str] = Counter()
        """The runs that are being claimed or worked on."""
        self.in_doubt = False
        """Set after a freeze, and cleared by whoever `thawed` calls."""
        self.longest_block = settings.tool_timeout
        self._settings = settings
        self._replica = replica
        self._thawed = thawed
        self._main = asyncio.get_running_loop()
        self._main_seen = self._own_seen = monotonic()
        self._period = settings.ack_wait / 4
        self._stopped = False

    def start(self) -> None:
        threading.Thread(target=lambda: asyncio.run(self._keep()), name="hotplug-keeper", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True

    def _note_main(self) -> None:
        self._main_seen = monotonic()

    def _may_vouch(self) -> bool:
        now = monotonic()
        if now - self._own_seen > self._settings.ack_wait - self._period / 2:
            self.in_doubt = bool(self.owned)
            self._main.call_soon_threadsafe(self._thawed)
        self._own_seen = now
        return not self.in_doubt and now - self._main_seen < self.longest_block + self._settings.ack_wait

    async def _keep(self) -> None:
        nats = await NatsConnection.open(self._settings, f"{self._replica}-keeper", patience=None)

        async def answer(message: Msg) -> None:
            holds = self._may_vouch() and message.data.decode() in self.owned
            await nats.publish(message.reply, YES if holds else b"no")

        await nats.driver.subscribe(nats.names.of_replica(self._replica, HOLDS), cb=answer)
        back = asyncio.Event()
        nats.monitor.on_reconnect.append(back.set)
        while not self._stopped:
            if self._may_vouch() and nats.driver.is_connected:
                for subject in list(self.held.values()):
                    await nats.publish(subject, b"+WPI")
            self._main.call_soon_threadsafe(self._note_main)
            with suppress(TimeoutError):
                await asyncio.wait_for(back.wait(), self._period)
            back.clear()
        await nats.aclose()
