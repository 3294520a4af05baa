"""Lists the runs that match a filter: by the run store's indexes, or else by reading through one of its lists."""

from collections.abc import AsyncIterator
from datetime import datetime
from time import monotonic

from hotplug.extensions.stores import RunStore, SearchableRunStore, offers
from hotplug.types.requests import MAX_PAGE_SIZE, ListRuns
from hotplug.types.run_filter import Found, RunFilter, Search
from hotplug.types.runs import RunPage, RunRecord

SEARCH_SECONDS = 1.5
"""After this long a page is given as it is, short or even empty, with the cursor to go on from."""


async def list_runs(store: RunStore, request: ListRuns, now: datetime) -> RunPage:
    """Root runs, newest first."""
    limit = min(request.limit, MAX_PAGE_SIZE)
    since, until = request.cursor_range(now)
    older_than = min(filter(None, (request.after, until)), default=None)
    search = Search(request, since, older_than, limit + 1)
    deadline = monotonic() + SEARCH_SECONDS
    matching: list[RunRecord] = []
    while True:
        found = await _search(store, search)
        matching += filter(request.matches, found.records)
        if len(matching) > limit or found.next is None or monotonic() > deadline:
            break
        search = search._replace(older_than=found.next, limit=min(2 * search.limit, MAX_PAGE_SIZE))
    following = matching[limit - 1].cursor if len(matching) > limit else found.next
    return RunPage(runs=[record.info() for record in matching[:limit]], next=following)


async def search_pages(store: RunStore, filter: RunFilter, size: int) -> AsyncIterator[list[RunRecord]]:
    """Every root run that matches, however long that takes. It ignores `since` and `until`."""
    search = Search(filter, None, None, size)
    while True:
        found = await _search(store, search)
        yield [record for record in found.records if filter.matches(record)]
        if found.next is None:
            return
        search = search._replace(older_than=found.next)


async def _search(store: RunStore, search: Search) -> Found:
    if offers(store, SearchableRunStore):
        return await store.search(search)
    page = await store.page(search.filter.narrowest_label, search.older_than, search.limit)
    records = [record for record in page if record.cursor > (search.newer_than or "")]
    return Found(records, records[-1].cursor if len(records) == search.limit else None)
