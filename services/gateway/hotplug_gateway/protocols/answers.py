"""What the adapters share: which of a run's text is its answer, and what to say when there is none."""

from hotplug.types.base import Json
from hotplug.types.errors import Interrupted
from hotplug.types.events import Event
from hotplug.types.ids import kind_of
from hotplug.types.runs import RunConfig, RunInfo
from hotplug.types.specs import Descriptor
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway


async def speaks_live(gateway: Gateway, caller: Caller, component: str, config: RunConfig | None = None) -> bool:
    """Whether what the model writes is sure to be the answer, whichever agent it hands off to.

    A schema, middleware or code can make it another. So can a required call, for which the model is asked again.
    """
    found = {component: await gateway.describe(caller, component)}
    if not gateway.settings.live_text:
        return False
    if config and (config.output_schema is not None or config.tool_choice == "required"):
        return False
    unchecked = [component]
    while unchecked:
        described = found[unchecked.pop()]
        if described is None or not _is_plain_agent(described):
            return False
        for target in described.handoffs:
            if target not in found:
                found[target] = await gateway.describe(Caller(), target)  # A target need not be public.
                unchecked.append(target)
    return True


def _is_plain_agent(described: Descriptor) -> bool:
    has_middleware = "middleware" in map(kind_of, described.dependencies)
    return described.type == "agent" and described.output_schema is None and not has_middleware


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
