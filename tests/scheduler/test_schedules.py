"""Schedules, in process and on a clock that jumps."""

from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from hotplug import HotplugError, Registry
from hotplug.testkit import Clock, TestRegistry
from hotplug.types.schedules import Schedule


async def job(input, ctx):
    await ctx.sleep(input)


def scheduled(clock, **schedule):
    manifest = {"schedules": {"nightly": {"agent": "job", "input": 0, **schedule}}}
    return TestRegistry(clock=clock).with_manifest(manifest).with_agent(job).build()


async def ticks(registry):
    return sorted(run.run_id.removeprefix("nightly-") for run in (await registry.runtime.runs()).runs)


async def test_each_tick_fires_once_and_after_downtime_only_the_latest():
    clock = Clock()
    async with scheduled(clock, cron="0 2 * * *", timezone="Europe/Oslo") as registry:
        await clock.advance("2d")
        clock.time += timedelta(days=4)
        await clock.advance(1)
        assert await ticks(registry) == ["20000101T010000Z", "20000102T010000Z", "20000106T010000Z"]
        [info] = await registry.runtime.schedules()
        assert (info.last_run_id, info.next_ticks[0].day) == ("nightly-20000106T010000Z", 7)


@pytest.mark.parametrize(("overlap", "count"), [("skip", 2), ("allow", 4)])
async def test_overlap(overlap, count):
    clock = Clock()
    async with scheduled(clock, every="10m", input="15m", overlap=overlap) as registry:
        await clock.advance("45m")
        assert len(await ticks(registry)) == count


async def test_a_changed_schedule_takes_its_new_times_and_a_removed_one_stops():
    clock = Clock()
    async with scheduled(clock, every="1d") as registry:
        await registry.replace("schedule:nightly", {"every": "1h", "agent": "job", "input": 0})
        await clock.advance("90m")
        await registry.remove("schedule:nightly")
        await clock.advance("2d")
        assert await ticks(registry) == ["20000101T010000Z"]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("2027-03-27T12:00Z", ["03-28 01:00", "03-29 00:30"]),  # 02:30 is skipped in Oslo.
        ("2027-10-30T12:00Z", ["10-31 00:30", "11-01 01:30"]),  # It comes twice.
        ("2027-10-31T01:10Z", ["11-01 01:30", "11-02 01:30"]),  # It has been once, and is about to come again.
    ],
)
def test_a_skipped_local_time_fires_at_the_next_moment_and_a_repeated_one_once(after, expected):
    found = Schedule(cron="30 2 * * *", timezone="Europe/Oslo").ticks_after(datetime.fromisoformat(after))
    assert [f"{tick.astimezone(UTC):%m-%d %H:%M}" for tick in islice(found, 2)] == expected


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ({"cron": "0 0 30 2 *"}, "ever fires"),
        ({"cron": "daily"}, "0 2"),
        ({"cron": "0 2 * * *", "timezone": "Europe/Olso"}, "Europe/Oslo"),
        ({"cron": "0 2 * * *", "every": 5}, "exactly one"),
        ({"every": 0}, "at least"),
        ({"every": -5}, "duration"),
        ({"every": 5, "agent": "nobody"}, "agent:nobody"),
    ],
)
async def test_a_bad_schedule_is_refused(schedule, words):
    async with Registry() as registry:
        await registry.register_agent("job", job)
        with pytest.raises(HotplugError, match=words):
            await registry.register("schedule:bad", {"agent": "job", **schedule})


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("*/20 2 * * *", "2027-03-27T12:00Z", ["03-28 01:00", "03-29 00:00", "03-29 00:20"]),
        ("*/30 2 * * *", "2027-10-30T12:00Z", ["10-31 00:00", "10-31 00:30", "11-01 01:00"]),
        ("0 */2 * * *", "2027-03-27T22:00Z", ["03-27 23:00", "03-28 01:00", "03-28 02:00"]),
        ("0 * * * *", "2027-10-30T22:30Z", ["10-30 23:00", "10-31 00:00", "10-31 02:00"]),
    ],
)
def test_an_expression_with_a_star_meets_clock_changes_like_any_other(cron, after, expected):
    found = Schedule(cron=cron, timezone="Europe/Oslo").ticks_after(datetime.fromisoformat(after))
    assert [f"{tick:%m-%d %H:%M}" for tick in islice(found, 3)] == expected


async def test_a_tick_is_skipped_while_the_last_ones_retry_has_not_ended():
    clock = Clock()
    async with scheduled(clock, every="10m", input="1h") as registry:
        await clock.advance("11m")
        first = registry.runtime.run("nightly-20000101T001000Z")
        await first.cancel()
        retried = await first.retry()
        await clock.advance("30m")
        assert await ticks(registry) == ["20000101T001000Z", retried.run_id]
