"""The registry service. It keeps nothing of its own, so any number may run, and it never imports user code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hotplug.nats import api
from hotplug.service.service import Service
from hotplug_registry.coordinator import ChangeCoordinator
from hotplug_registry.head import Head
from hotplug_registry.queries import Queries
from hotplug_registry.unused_bundles import keep_removing_unused_bundles


@asynccontextmanager
async def lifespan(service: Service) -> AsyncIterator[None]:
    head = Head(service.nats)
    coordinator, queries = ChangeCoordinator(service, head), Queries(service.nats, head)
    service.checks.append(coordinator.tidy)
    service.reports.append(lambda: {"revision": head.known.number})
    service.supervise("unused bundles", lambda: keep_removing_unused_bundles(head.log))
    await service.answer(api.CHANGE, coordinator.change)
    await service.answer(api.COMPONENTS, queries.components)
    await service.answer(api.COMPONENT, queries.component)
    await service.answer(api.HISTORY, queries.history)
    await service.answer(api.STATUS, queries.status)
    await service.answer(api.DEAD_LETTERS, queries.dead_letters)
    yield
    await coordinator.finish()
