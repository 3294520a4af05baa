"""What the adapters share: which of a run's text is its answer, and what to say when there is none."""

from hotplug.types.base import Json
from hotplug.types.errors import Interrupted
from hotplug.types.events import Event
from hotplug.types.ids import kind_of
from hotplug.types.runs import RunInfo
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway


async def speaks_live(gateway: Gateway, caller: Caller, component: str) -> bool:
    """Whether what the model writes is sure to be the answer. A schema, middleware or code can make it another."""
    described = await gateway.describe(caller, component)
    return (
        gateway.settings.live_text
        and described is not None
        and described.type == "agent"
        and described.output_schema is None
        and "middleware" not in map(kind_of, described.dependencies)
    )


def is_own(event: Event) -> bool:
    """Not a child's, and not from a model call that the engine made for itself."""
    return event.run.parent_run_id is None and "purpose" not in event.payload


def output_of(info: RunInfo) -> Json:
    """The output of a run that has stopped, or else its error."""
    if info.status == "interrupted":
        raise Interrupted(
            f"Run {info.run_id} waits for a person. Answer in the console, or with `hotplug resume {info.run_id}`."
        )
    if info.error:
        raise info.error.exception()
    return info.output
