"""Turns that a replica has no room for."""

import asyncio
from types import SimpleNamespace

from hotplug_runtime import turns


async def test_they_come_back_spread_out_and_more_rarely_the_longer_the_line_has_stood(monkeypatch):
    now = 0
    monkeypatch.setattr(turns, "monotonic", lambda: now)
    monkeypatch.setattr(turns, "LONGEST_LINE", 2)
    lines = turns.Turns(None, None, SimpleNamespace(spawn=lambda watch: watch.close()))
    waiters = asyncio.gather(lines.wait("t", 2), lines.wait("t", 4), return_exceptions=True)
    await asyncio.sleep(0)

    at_first = {lines.overflow("t", 5) for _ in range(10)}
    now = 3600
    later = {lines.overflow("t", 5) for _ in range(10)}

    assert (lines.overflow("t", 3), lines.overflow("other", 5)) == (0, 0)
    assert len(at_first) > 1
    assert 0 < min(at_first) <= max(at_first) < min(later) <= max(later) <= 120
    lines.dismiss()
    await waiters
