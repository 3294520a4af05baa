"""The indexes of the run store on Redis."""

import asyncio
from datetime import UTC, datetime, timedelta
from secrets import token_hex

import pytest

from hotplug import Manifest, errors
from hotplug.engine.reports import runs as listing
from hotplug.stores.redis import runs
from hotplug.types.parsing import read
from hotplug.types.requests import ListRuns
from hotplug.types.run_filter import RunFilter, Search
from hotplug.types.runs import RunRecord, Waiting

NOW = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.fixture
async def store(servers, monkeypatch):
    monkeypatch.setenv("HOTPLUG_NAMESPACE", f"t{token_hex(4)}")
    manifest = Manifest({"run_stores": {"default": {"type": "redis", "url": servers.redis_url}}})
    async with await manifest.into_extensions() as extensions:
        yield extensions.default("run_store")


async def fill(store, count, tags):
    first = RunRecord(run_id="r", root_run_id="r", component="agent:a", created=NOW, updated=NOW)
    records = (first.replace(run_id=f"r{n}", created=NOW + timedelta(seconds=n), tags=tags(n)) for n in range(count))
    await asyncio.gather(*(store.swap(None, record) for record in records))


async def test_runs_of_the_first_release_are_found_before_and_after_they_are_indexed(store, monkeypatch):
    monkeypatch.setattr(runs, "INDEX_PAGE", 10)
    with monkeypatch.context() as released:
        released.setattr(RunRecord, "search_labels", [])
        await fill(store, 100, lambda n: ("rare",) if n in (7, 93) else ())

    page = await listing.list_runs(store, ListRuns(tag="rare"), NOW)
    assert [run.run_id for run in page.runs] == ["r93", "r7"]

    assert not await store.index_old_runs()
    while not await store.index_old_runs():
        pass
    found = await store.search(Search(RunFilter(tag="rare"), None, None, 50))
    assert ([record.run_id for record in found.records], found.next) == (["r93", "r7"], None)


@pytest.mark.parametrize(
    "filters", [{"waiting": False}, {"waiting": False, "status": "queued"}, {"component": "graph:a"}]
)
async def test_a_rare_match_is_found_without_reading_the_other_records(store, filters):
    await store.index_old_runs()
    rare = RunRecord(run_id="rare", root_run_id="rare", component="graph:a", created=NOW, updated=NOW)
    common = rare.replace(component="agent:a", waiting=Waiting(reason="signal"))
    await asyncio.gather(*(store.swap(None, each) for each in [rare, *(common.replace(run_id=n) for n in "stu")]))

    found = await store.search(Search(RunFilter(**filters), None, None, 50))

    assert [record.run_id for record in found.records] == ["rare"]
    assert len((await listing.list_runs(store, ListRuns(component="a"), NOW)).runs) == 4


async def test_a_search_that_runs_out_of_time_goes_on_in_the_next_page(store, monkeypatch):
    monkeypatch.setattr(listing, "SEARCH_SECONDS", 0)
    await fill(store, 1200, lambda n: ("even",) if n % 2 == 0 else ())
    found, after = [], None
    while True:
        page = await listing.list_runs(store, ListRuns(tag="even", component="a", limit=170, after=after), NOW)
        found += [run.run_id for run in page.runs]
        if not (after := page.next):
            break
    assert found == [f"r{n}" for n in range(1198, -1, -2)]


@pytest.mark.parametrize("since", ["yesterday", "2027-01-01T09:00", -5])
def test_a_time_that_is_unclear_is_refused_with_the_forms_that_work(since):
    with pytest.raises(errors.InvalidRequest, match=r"since: .*such as 90s"):
        read(ListRuns, {"since": since})
