"""A run gets the content of its revision or the cause why not, also after NATS has lost the revision log."""

from secrets import token_hex

import pytest

from hotplug.nats.connection import NatsConnection
from hotplug.nats.revision_log import NEW_FLEET, RevisionLog
from hotplug.nats.streams import provision
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.types.base import utc_now
from hotplug.types.errors import ChangeRefused, NotFound
from hotplug.types.revisions import Difference, Revision, changed, digest_of
from hotplug.types.settings import Settings
from hotplug_registry.head import Head
from tests.harness.lone_worker import lone_worker


@pytest.fixture
async def nats(servers):
    nats = await NatsConnection.open(Settings(nats_url=servers.nats_url, namespace=f"t{token_hex(4)}"), "test")
    await provision(nats, update=False)
    yield nats
    await nats.aclose()


@pytest.fixture
async def service(nats):
    async with lone_worker(nats) as service:
        yield service


@pytest.fixture
async def watcher(service):
    async with RevisionWatcher(service, ["agent"]) as watcher:
        yield watcher


async def commit(nats, instructions, *, name="a", released=False, **fields):
    """Appends a revision that sets one agent. Those of the first release hold no digest."""
    log = RevisionLog(nats)
    head, component = await log.head(), f"agent:{name}"
    entry = {"instructions": instructions, **fields}
    differences = [Difference(component=component, action="replaced", before=head.entries.get(component), after=entry)]
    entries = changed(head.entries, differences)
    revision = Revision(number=head.number + 1, time=utc_now(), entries=entries, differences=differences)
    assert await log.append(revision if released else revision.replace(digest=digest_of(entries)))
    return revision.number, digest_of(entries)


async def lose_the_log(nats):
    await nats.jetstream(f"STREAM.DELETE.{nats.names.stream('revision')}")
    await provision(nats, update=False)


async def instructions(watcher, number, digest=None):
    async with watcher.pinned(number, digest) as pinned:
        return pinned.agents.get("a").instructions


@pytest.mark.parametrize("released", [False, True])
async def test_a_past_revision_is_built_beside_the_live_one(nats, watcher, released):
    first = await commit(nats, "one", released=released)
    await watcher.catch_up()
    second = await commit(nats, "two", released=released)
    await watcher.catch_up()

    async with watcher.pinned(*first) as past, watcher.pinned(None) as live:
        assert [(each.revision, each.digest) for each in (past, live)] == [first, second]
        assert [each.agents.get("a").instructions for each in (past, live)] == ["one", "two"]
    assert await instructions(watcher, first[0]) == "one"


@pytest.mark.parametrize("released", [False, True])
async def test_a_revision_is_found_under_another_number_and_never_mistaken_for_the_one_with_its_own(
    nats, service, watcher, released
):
    paused_on = await commit(nats, "own")
    await watcher.catch_up()
    await lose_the_log(nats)
    await commit(nats, "other")
    await service.check()

    assert await instructions(watcher, None) == "other"
    with pytest.raises(NotFound, match="Revision 1 is no longer in the revision log"):
        await instructions(watcher, *paused_on)

    await commit(nats, "own", released=released)
    await commit(nats, "later")
    assert await instructions(watcher, *paused_on) == "own"

    await lose_the_log(nats)
    await commit(nats, "own")
    await service.check()
    async with watcher.pinned(7, paused_on[1]) as pinned:
        assert (pinned.revision, pinned.agents.get("a").instructions) == (7, "own")


async def test_a_number_that_the_log_does_not_reach_is_not_found(watcher):
    with pytest.raises(NotFound, match="Apply the manifest of that revision again"):
        await instructions(watcher, 3)


async def test_a_revision_that_cannot_be_built_gives_the_cause(nats, watcher):
    broken = await commit(nats, "one", type="no_such_type")
    await commit(nats, "two")
    await watcher.catch_up()

    with pytest.raises(ChangeRefused, match=r"Revision 1 cannot be built here.*no_such_type"):
        await instructions(watcher, *broken)


async def test_a_change_in_a_new_log_is_not_applied_to_the_entries_of_the_lost_one(nats, watcher):
    await commit(nats, "lost")
    await watcher.catch_up()
    await lose_the_log(nats)
    await commit(nats, "new", name="b")
    await commit(nats, "new", name="c")

    await watcher.catch_up()

    assert watcher.extensions.agents.names() == ["b", "c"]


async def test_the_first_run_after_a_reconnection_does_not_get_the_lost_revision(nats, watcher):
    await commit(nats, "lost")
    await watcher.catch_up()
    await lose_the_log(nats)
    await commit(nats, "new")

    await nats.monitor._reconnected()
    await watcher.catch_up()

    assert await instructions(watcher, None) == "new"


async def test_the_registry_notices_a_log_that_was_lost_or_grew_back(nats):
    head = Head(nats)
    await commit(nats, "lost")
    await head.read()

    await lose_the_log(nats)
    _, digest = await commit(nats, "new")
    assert (await head.read()).digest == digest

    await lose_the_log(nats)
    assert await head.read() is NEW_FLEET


async def test_a_replica_creates_a_deleted_stream_again(nats, service, watcher):
    await nats.jetstream(f"STREAM.DELETE.{nats.names.stream('revision')}")

    await service.check()
    assert not service.ready
    await service.check()
    assert service.ready
