"""The runtime's answers to `documents.*`."""

from collections.abc import Awaitable, Callable
from typing import Any

from hotplug.nats import api, documents
from hotplug.plugins.context.index import DocumentIndex
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.types.base import Record


async def serve_documents(service: Service, watcher: RevisionWatcher) -> None:
    async def answer(endpoint: api.Endpoint[api.Q, Any], handler: Callable[[api.Q], Awaitable[Record]]) -> None:
        async def at_the_head(request: api.Q) -> Record:
            await watcher.catch_up()
            if not endpoint.read_only:  # It may only now have learnt that the fleet is held.
                service.write_gate.check_is_open()
            return await handler(request)

        await service.answer(endpoint, at_the_head)

    index = DocumentIndex(watcher.extensions)
    await answer(documents.UPLOAD, index.upload)
    await answer(documents.DELETE, index.delete)
    await answer(documents.LIST, index.collection)
    await answer(documents.EMBED, index.embed)
    await answer(documents.PUT, index.put)
