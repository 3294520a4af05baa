import pytest

from hotplug import EventFilter
from hotplug.types.events import RunRef
from tests.events.support import an_event

EVENT = an_event(run=RunRef(run_id="child", root_run_id="root", thread_id="t9"), tags=("eu", "beta"))


@pytest.mark.parametrize(
    ("conditions", "matches"),
    [
        ({}, True),
        ({"kinds": ["run.*", "tool.*"]}, True),
        ({"kinds": ["tool"]}, False),
        ({"components": ["tool:*"]}, True),
        ({"components": ["*:lookup"]}, True),
        ({"components": ["agent:lookup"]}, False),
        ({"run_id": "root"}, True),
        ({"run_id": "child"}, True),
        ({"run_id": "other"}, False),
        ({"thread_id": "t9"}, True),
        ({"thread_id": "t1"}, False),
        ({"tags": ["us", "eu"]}, True),
        ({"tags": ["us"]}, False),
        ({"level": "debug"}, True),
        ({"level": "warning"}, False),
        ({"kinds": ["tool.*"], "tags": ["us"]}, False),
    ],
)
def test_an_event_must_pass_every_condition_and_one_item_of_each_list(conditions, matches):
    assert EventFilter(**conditions).matches(EVENT) is matches
