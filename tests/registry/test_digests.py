"""A revision's digest follows from its entries alone."""

from hypothesis import given
from hypothesis import strategies as st

from hotplug import Extensions
from hotplug.types.revisions import RELOADED, Difference, digest_after, digest_of

ENTRIES = st.dictionaries(
    st.sampled_from(["tool:a", "tool:b", "agent:a"]),
    st.dictionaries(st.sampled_from("xy"), st.sampled_from([1, True, "1", None, [1]])),
)


@given(ENTRIES, ENTRIES)
def test_following_a_change_gives_the_digest_of_its_result(before, after):
    differences = [
        Difference(component=each, action="replaced", before=before.get(each), after=after.get(each))
        for each in before | after
    ]

    assert digest_after(digest_of(before), differences) == digest_of(after)


def test_only_content_counts():
    digest = digest_of({"tool:a": {"x": 1, "y": 2}, "tool:b": {}})

    assert digest_of({"tool:b": {RELOADED: "f00d"}, "tool:a": {"y": 2, "x": 1}}) == digest
    assert digest_of({"tool:a": {"x": True, "y": 2}, "tool:b": {}}) != digest
    assert digest_of({"tool:b": {"x": 1, "y": 2}, "tool:a": {}}) != digest


def test_digests_that_are_stored_stay_valid():
    assert (
        digest_of({"agent:a": {"instructions": "Grüß dich.", "limits": {"run_timeout": 1e21}}})
        == "4e4a5a81766d91f5cc083f443c460439"
    )


async def test_a_pinned_snapshot_has_its_revisions_digest_and_a_rollback_brings_it_back(registry):
    await registry.register("resource:a", dict, options={"size": 1})
    with registry.extensions.pin() as first:
        await registry.replace("resource:a", dict, options={"size": 2})
        assert registry.extensions.digest != first.digest
        await registry.rollback()

    assert registry.extensions.digest == first.digest
    assert Extensions().digest is None
