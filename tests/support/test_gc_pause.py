"""Holding the garbage collector off."""

import gc

from hotplug.support.gc_pause import in_bulk


def test_blocks_that_overlap_as_those_of_two_threads_do_leave_the_collector_on():
    first, second = in_bulk(), in_bulk()
    first.__enter__()
    second.__enter__()
    assert not gc.isenabled()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    enabled = gc.isenabled()
    gc.enable()
    assert enabled
