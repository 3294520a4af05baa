"""`type: python` under `listeners`."""

from typing import Any

from hotplug.events.inbox import Delivery, Inbox
from hotplug.extensions.factories import BuildContext
from hotplug.plugins.python import Python


class PythonListener(Python, Delivery):
    """A function, sync or async, that takes an `Event`; or a class whose instances are called so."""

    async def build(self, build_context: BuildContext) -> object:
        listener: Any = await super().build(build_context)
        stated = {name: getattr(self, name) for name in self.model_fields_set & Delivery.model_fields.keys()}
        return await build_context.start(Inbox(build_context.component, listener, Delivery.of(listener, **stated)))
