"""Entries that are sound alone, and cannot both be carried out."""

import pytest

from hotplug import HotplugError, Manifest


def validate(folder, second):
    first = {"type": "jetstream", "stream": "AUDIT", "subject": "audit.eu"}
    Manifest({"event_publishers": {"first": first, "second": first | second}}, folder).validate()


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"stream": "OTHER"}, "overlaps the subjects of event_publisher:first"),
        ({"stream": "OTHER", "subject": "audit"}, "overlaps"),
        ({"stream": "OTHER", "subject": "audit.eu.tools"}, "overlaps"),
        ({"retention": "workqueue"}, "Give both the same"),
        ({"max_msgs": 10}, "Give both the same"),
    ],
)
def test_two_jetstream_entries_that_clash_are_refused(tmp_path, second, cause):
    with pytest.raises(HotplugError, match=cause):
        validate(tmp_path, second)


@pytest.mark.parametrize(
    "second", [{"subject": "audit"}, {"stream": "OTHER", "subject": "audit.europe", "max_msgs": 10}]
)
def test_entries_may_share_a_stream_or_have_subjects_that_only_begin_alike(tmp_path, second):
    validate(tmp_path, second)
