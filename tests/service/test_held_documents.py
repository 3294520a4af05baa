"""A runtime may learn that the fleet is held only when a request makes it read the revision log."""

from types import SimpleNamespace

import pytest

from hotplug import Extensions
from hotplug.nats import documents
from hotplug.service.service import Service
from hotplug.types.errors import Unavailable
from hotplug.types.settings import Settings
from hotplug_runtime.documents import serve_documents

WRITES = [documents.UPLOAD, documents.DELETE, documents.PUT]


@pytest.mark.parametrize("endpoint", WRITES, ids=lambda endpoint: endpoint.name)
async def test_a_write_is_refused_by_a_hold_that_the_runtime_had_not_seen(endpoint):
    service = Service("runtime", Settings())
    handlers = {}

    async def answer(endpoint, handler):
        handlers[endpoint.name] = handler

    async def catch_up():
        service.write_gate.is_open = False

    service.answer = answer
    await serve_documents(service, SimpleNamespace(catch_up=catch_up, extensions=Extensions()))

    with pytest.raises(Unavailable, match="held still"):
        await handlers[endpoint.name](documents.AdapterRequest())
