"""The same text for every run."""

from collections.abc import Sequence
from typing import Annotated

from hotplug.extensions.context import Context
from hotplug.types.messages import Message
from hotplug.types.specs import VERBATIM, Spec


class StaticSpec(Spec):
    """Adds fixed text to the instructions of each agent that lists it."""

    text: Annotated[str, VERBATIM]
    """The text to add."""

    async def __call__(self, messages: Sequence[Message], ctx: Context) -> str:
        return self.text
