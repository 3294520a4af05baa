"""How an event is written for a target."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from hotplug.plugins.publishers.base import PublisherOptions
from hotplug.types.base import encode
from hotplug.types.events import Event


class Format(NamedTuple):
    content_type: str
    encode: Callable[[Event], bytes]


class FormattedOptions(PublisherOptions):
    """The options of a publisher that can write events in either format."""

    format: Literal["event", "cloudevents"] = "event"
    """The event as it is, or as the `data` of a structured CloudEvent."""

    def writer(self, namespace: str) -> Format:
        if self.format == "cloudevents":
            return Format("application/cloudevents+json", partial(cloud_event, namespace))
        return Format("application/json", Event.encode)


def cloud_event(namespace: str, event: Event) -> bytes:
    return encode(
        {
            "specversion": "1.0",
            "id": event.id,
            "source": f"/hotplug/{namespace}",
            "type": f"hotplug.{event.kind}",
            "subject": event.run.root_run_id,
            "time": event.time,
            "datacontenttype": "application/json",
            "data": event,
        }
    )
