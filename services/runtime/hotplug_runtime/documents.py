"""The runtime's answers to `documents.*`."""

from collections.abc import Awaitable, Callable
from typing import Any

from hotplug.data.base import Record
from hotplug.hosting.follower import Follower
from hotplug.hosting.service import Service
from hotplug.plugins.context.library import Library
from hotplug.transport import api, documents


async def serve_documents(service: Service, follower: Follower) -> None:
    async def answer(endpoint: api.Endpoint[api.Q, Any], handler: Callable[[api.Q], Awaitable[Record]]) -> None:
        async def at_the_head(request: api.Q) -> Record:
            await follower.catch_up()
            return await handler(request)

        await service.answer(endpoint, at_the_head)

    library = Library(follower.extensions)
    await answer(documents.LIST, library.collection)
    await answer(documents.EMBED, library.embed)
    await answer(documents.PUT, library.put)
