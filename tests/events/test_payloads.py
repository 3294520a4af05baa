"""An event's payload can be had as a type."""

import pytest
from pydantic import ValidationError

from hotplug.events.system import SystemEvents
from hotplug.types import payloads


def parse(kind, payload):
    return payloads.parse(SystemEvents().event(kind, None, 1, payload))


def test_a_built_in_kind_has_its_type_even_with_a_field_from_a_newer_release():
    parsed = parse("tool.completed", {"call_id": "c1", "name": "add", "output": 3, "newer": True})

    assert parsed == payloads.ToolCompleted(call_id="c1", name="add", output=3)


@pytest.mark.parametrize(
    ("kind", "payload"),
    [("order.shipped", {}), ("tool.completed", {"redacted": True}), ("tool.completed", {"$ref": "runs.events"})],
)
def test_other_kinds_and_incomplete_payloads_have_none(kind, payload):
    assert parse(kind, payload) is None


def test_a_payload_that_does_not_fit_its_kind_is_an_error():
    with pytest.raises(ValidationError, match="call_id"):
        parse("tool.completed", {})
