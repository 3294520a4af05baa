"""Publishers with no fleet."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplug import AgentRuntime, Manifest, RuntimePolicy
from hotplug.events import publishing
from hotplug.plugins.publishers.jetstream import widened
from hotplug.support.retry import Backoff
from hotplug.types.errors import EventRefused, TypeMismatch
from tests.plugins.publishers.support import made_up

CODE = """
from hotplug.types.events import EventFilter

def append(events, path):
    with open(path, "a") as file:
        file.writelines(f"{event.model_dump_json()}\\n" for event in events)

class Endings:
    filter = EventFilter(kinds=["run.completed"])

    def __init__(self, path):
        self.path = path

    async def publish(self, events):
        append(events, self.path)

class Mute:
    def __init__(self, path):
        pass
"""


async def published(folder, target, **entry):
    (folder / "sinks.py").write_text(CODE)
    entry |= {"type": "python", "target": f"sinks.py:{target}", "options": {"path": str(folder / "events")}}
    sections = {
        "chat_providers": {"default": {"type": "scripted", "replies": ["Hi"]}},
        "event_publishers": {"p": entry},
    }
    async with await Manifest(sections, folder).into_extensions(queue=True) as extensions:
        assert await AgentRuntime(extensions, RuntimePolicy()).run_one_shot("default", "Hello") == "Hi"
    return [json.loads(line) for line in (folder / "events").read_text().splitlines()]


async def test_a_plain_function_gets_what_its_entrys_filter_matches(tmp_path):
    events = await published(tmp_path, "append", filter={"kinds": ["run.*"]})

    assert [event["kind"] for event in events] == ["run.started", "run.completed"]


async def test_an_object_brings_its_own_filter(tmp_path):
    assert [event["kind"] for event in await published(tmp_path, "Endings")] == ["run.completed"]


async def test_the_entrys_filter_replaces_the_objects(tmp_path):
    events = await published(tmp_path, "Endings", filter={"kinds": ["run.started"]})

    assert [event["kind"] for event in events] == ["run.started"]


async def test_a_summary_holds_no_content(tmp_path):
    (event,) = await published(tmp_path, "Endings", redact="summary")

    assert "output" not in event["payload"]
    assert event["payload"]["usage"]["output_tokens"] == 1


async def test_a_target_that_cannot_publish_is_refused(tmp_path):
    with pytest.raises(TypeMismatch, match="lacks publish"):
        await published(tmp_path, "Mute")


@pytest.mark.parametrize(("error", "tries"), [(OSError("Down."), 4), (EventRefused("Never."), 1)])
async def test_a_failure_is_tried_four_times_and_a_refusal_once(error, tries, monkeypatch):
    class Failing:
        calls = 0

        async def publish(self, events):
            self.calls += 1
            raise error

    monkeypatch.setattr(publishing, "BACKOFF", Backoff(0, 0))

    with pytest.raises(type(error)):
        await publishing.as_listener("p", publisher := Failing())(made_up())

    assert publisher.calls == tries


@given(st.lists(st.lists(st.sampled_from(["a", "ab", "b"]), min_size=1, max_size=3).map(".".join)))
def test_exactly_one_of_a_shared_streams_subjects_covers_each_publisher(prefixes):
    subjects = []
    for prefix in prefixes:
        subjects = widened(subjects, prefix)

    assert all(sum(f"{prefix}.".startswith(subject[:-1]) for subject in subjects) == 1 for prefix in prefixes)
