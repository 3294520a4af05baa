"""The registry service. It keeps nothing of its own, so any number may run, and it never imports user code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hotplug.extensions.factories import FactoryRegistry
from hotplug.nats import api
from hotplug.registry.validation import Validator
from hotplug.service.service import Service
from hotplug_registry.consumers import ConsumerRepair
from hotplug_registry.coordinator import ChangeCoordinator
from hotplug_registry.head import Head
from hotplug_registry.queries import Queries
from hotplug_registry.queue_guard import keep_guarding_queue
from hotplug_registry.rollouts import start_controlling_rollouts
from hotplug_registry.unused_bundles import keep_removing_unused_bundles
from hotplug_registry.unused_parts import keep_removing_unused_parts


@asynccontextmanager
async def lifespan(service: Service) -> AsyncIterator[None]:
    head = Head(service.nats)
    validator = Validator(FactoryRegistry.installed(), service.settings, fleet=True)
    coordinator = ChangeCoordinator(service, head, validator)
    queries = Queries(service.nats, head, validator)
    service.checks.append(ConsumerRepair(service.nats, head).run)
    service.reports.append(lambda: {"revision": head.known.live_number})
    service.supervise("guard the queue", lambda: keep_guarding_queue(service.nats))
    service.supervise("unused parts", lambda: keep_removing_unused_parts(service.nats))
    service.supervise("unused bundles", lambda: keep_removing_unused_bundles(head.log))
    await service.answer(api.CHANGE, coordinator.change)
    await service.answer(api.TRIAL, coordinator.trial)
    await service.answer(api.COMPONENTS, queries.components)
    await service.answer(api.COMPONENT, queries.component)
    await service.answer(api.HISTORY, queries.history)
    await service.answer(api.DIFF, queries.diff)
    await service.answer(api.EXPORT, queries.export)
    await service.answer(api.ROLLOUT, queries.rollout)
    await service.answer(api.STATUS, queries.status)
    await service.answer(api.DEAD_LETTERS, queries.dead_letters)
    await start_controlling_rollouts(service, head, coordinator)
    yield
    await coordinator.finish()
