"""The runtime service: a thin host around the engine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hotplug.events.inbox import DROPPED
from hotplug.extensions.protocols import Checkable
from hotplug.service.prepare_handler import PrepareHandler
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.types.ids import SECTION_OF
from hotplug.types.requests import RunRequest
from hotplug_runtime.api import Api
from hotplug_runtime.dispatch import Dispatcher
from hotplug_runtime.host import RECHECK, FleetHost
from hotplug_runtime.intake import Intake
from hotplug_runtime.registry_events import subscribe_registry_events
from hotplug_runtime.sweep import sweep_forever

KINDS = SECTION_OF.keys() - {"event_publisher"}


@asynccontextmanager
async def lifespan(service: Service) -> AsyncIterator[None]:
    async with RevisionWatcher(service, KINDS) as watcher, PrepareHandler(service, watcher):
        host = FleetHost(service, watcher)
        dispatcher = Dispatcher(service, host)
        intake = Intake(service, watcher, host, dispatcher)
        built = asyncio.Event()
        answering = service.tasks.spawn(_answer_once_built(built, Api(service, watcher, host, dispatcher)))

        watcher.on_commit += [built.set, lambda: _note_longest_tool(host, watcher)]
        service.checks += [lambda: asyncio.shield(answering), lambda: _check_stores(host)]
        service.on_ready.append(intake.wake)
        service.reports.append(lambda: {"runs": len(host.runner.attempts), "slots": service.settings.slots})
        service.reports.append(lambda: {"details": {"takeovers": host.takeovers, "dropped_events": dict(DROPPED)}})
        service.nats.monitor.on_reconnect.append(lambda: service.tasks.spawn(host.recheck_all()))
        service.nats.monitor.on_reconnect.append(lambda: service.tasks.spawn(host.repeat_notices()))
        await service.listen(service.nats.names.of_replica(service.id, RECHECK), RunRequest, host.recheck)
        await subscribe_registry_events(service.nats, watcher.extensions)
        host.keeper.start()
        service.tasks.spawn(sweep_forever(service, host, dispatcher.turns))
        pulling = service.tasks.spawn(intake.run())
        try:
            yield
        finally:
            intake.wake()
            await asyncio.wait([pulling], timeout=1)
            await intake.drain()
            host.keeper.stop()
            await service.stop_answering()


async def _answer_once_built(built: asyncio.Event, api: Api) -> None:
    """Until then there are no stores to answer from."""
    await built.wait()
    await api.serve()


def _note_longest_tool(host: FleetHost, watcher: RevisionWatcher) -> None:
    entries = (entry for component, entry in watcher.entries.items() if component.startswith(("tool:", "agent:")))
    stated = (entry.get("timeout") or (entry.get("limits") or {}).get("tool_timeout") for entry in entries)
    host.keeper.longest_block = max([host.runner.policy.tool_timeout, *map(float, filter(None, stated))])


async def _check_stores(host: FleetHost) -> None:
    with host.runner.queries() as queries:
        stores = queries.stores
        for store in (stores.run, stores.snapshot, stores.runtime_event, stores.session, stores.execution):
            if isinstance(store, Checkable):
                await store.check()
