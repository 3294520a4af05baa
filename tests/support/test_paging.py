from hypothesis import given
from hypothesis import strategies as st

from hotplug.support.paging import page_of


@given(st.sets(st.integers()), st.integers(1, 5), st.booleans())
def test_the_pages_hold_every_key_once_and_in_order(keys, limit, descending):
    found, cursor = page_of(sorted(keys), None, limit, descending=descending)
    while cursor is not None:
        page, cursor = page_of(sorted(keys), cursor, limit, descending=descending)
        assert 1 <= len(page) <= limit
        found += page

    assert found == sorted(keys, reverse=descending)
