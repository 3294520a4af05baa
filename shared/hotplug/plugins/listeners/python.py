"""`type: python` under `listeners`."""

from typing import Any

from hotplug.events.inbox import Delivery, Inbox
from hotplug.extensions.factories import Site
from hotplug.plugins.python import Python


class PythonListener(Python, Delivery):
    """A function, sync or async, that takes an `Event`; or a class whose instances are called so."""

    async def build(self, site: Site) -> object:
        listener: Any = await super().build(site)
        stated = {name: getattr(self, name) for name in self.model_fields_set & Delivery.model_fields.keys()}
        return await site.start(Inbox(site.component, listener, Delivery.of(listener, **stated)))
