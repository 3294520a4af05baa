"""Takes as many invokes as there are free slots, and hands its runs on when the replica stops."""

import asyncio
from collections.abc import Awaitable

from hotplug.nats.names import RUNTIMES
from hotplug.nats.pull import Puller
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.support.tasks import Tasks
from hotplug.types.errors import Unavailable
from hotplug_runtime.dispatch import Dispatcher
from hotplug_runtime.host import FleetHost
from hotplug_runtime.message import Queued

LARGEST_PULL = 64


class Intake:
    def __init__(self, service: Service, watcher: RevisionWatcher, host: FleetHost, dispatcher: Dispatcher) -> None:
        self._service = service
        self._watcher = watcher
        self._host = host
        self._dispatcher = dispatcher
        self._puller = Puller(service.nats, "invoke", RUNTIMES)
        self._tasks = Tasks()
        self._in_hand: dict[int, tuple[Queued, asyncio.Task[None]]] = {}
        self._starved = False
        dispatcher.turns.on_wait = self._slot_freed

    async def run(self) -> None:
        while not self._service.stopping.is_set():
            free = self._service.settings.slots - (len(self._in_hand) - self._dispatcher.turns.waiting)
            self._starved = free <= 0
            messages = await self._puller.pull(min(free, LARGEST_PULL) if self._service.ready else 0)
            if messages:
                fence = self._service.tasks.spawn(self._watcher.try_catch_up())
                for message in messages:
                    self._take(Queued.delivered(message), fence)
                if len(messages) >= LARGEST_PULL // 2:
                    await asyncio.wait([fence])  # A backlog is taken no faster than it can be started.

    def wake(self) -> None:
        self._puller.wake()

    def _take(self, queued: Queued, fence: Awaitable[Unavailable | None]) -> None:
        self._host.keeper.held[queued.seq] = queued.reply
        if held := self._in_hand.get(queued.seq):
            held[0].reply = queued.reply
        else:
            self._in_hand[queued.seq] = queued, self._tasks.spawn(self._handle(queued, fence))

    async def _handle(self, queued: Queued, fence: Awaitable[Unavailable | None]) -> None:
        try:
            await self._dispatcher.handle(queued, fence)
        finally:
            del self._in_hand[queued.seq]
            self._host.keeper.held.pop(queued.seq, None)
            self._slot_freed()

    def _slot_freed(self) -> None:
        if self._starved:
            self.wake()

    async def drain(self) -> None:
        """Stops pulling, gives back what has not started, and lets the rest reach the end of a step."""
        runner, dispatcher = self._host.runner, self._dispatcher
        runner.hand_over()
        for message in await self._puller.aclose():
            await dispatcher.give_back(Queued.delivered(message))
        dispatcher.turns.dismiss()
        await self._tasks.join(self._service.settings.grace)
        runner.hand_over(now=True)
        await self._tasks.join(3)
        await self._host.endings.join(1)
        await self._tasks.aclose()
