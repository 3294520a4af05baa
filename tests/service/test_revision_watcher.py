"""A replica that `--force` passed, with its revision log in memory."""

from secrets import token_hex
from types import SimpleNamespace

import pytest

from hotplug.nats.monitor import ConnectionMonitor
from hotplug.plugins.python import ObjectTarget
from hotplug.service import revision_watcher as module
from hotplug.service.prepare_handler import Prepare, PrepareHandler
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.types.errors import Unavailable
from hotplug.types.revisions import Difference, Revision, changed, digest_of
from hotplug.types.settings import Settings
from tests.harness.lone_worker import lone_worker


class Client:
    def __init__(self, healthy):
        self.healthy = healthy
        self.checks = 0

    async def check(self):
        self.checks += 1
        if not self.healthy:
            raise PermissionError("The key was rejected.")


class Log:
    bundles = SimpleNamespace(get=None)

    def __init__(self, nats):
        self.revisions = []

    async def head(self):
        return self.revisions[-1]

    async def is_head(self, known):
        return known.number == len(self.revisions)

    async def after(self, number):
        return self.revisions[number] if number < len(self.revisions) else None

    def commit(self, *differences):
        entries = changed(self.revisions[-1].entries if self.revisions else {}, differences)
        fields = {"differences": differences, "entries": entries, "digest": digest_of(entries)}
        self.revisions.append(Revision(number=len(self.revisions) + 1, **fields))


@pytest.fixture
async def service():
    settings = Settings.load()
    nats = SimpleNamespace(settings=settings, monitor=ConnectionMonitor(settings, "test"))
    async with lone_worker(nats) as service:
        yield service


@pytest.fixture
async def watcher(service, monkeypatch):
    monkeypatch.setattr(module, "RevisionLog", Log)
    monkeypatch.setattr(module, "REBUILD_PAUSE", 0)
    watcher = RevisionWatcher(service, ["resource"])
    watcher.log.commit()
    await watcher.catch_up()
    yield watcher
    await watcher.__aexit__()


@pytest.fixture
async def prepare(service, watcher):
    handler = PrepareHandler(service, watcher)

    async def prepare(client):
        """The difference that puts `client` in, and whether the replica agreed to it."""
        put = Difference(
            component="resource:api", action="added", after={"type": "python", "target": ObjectTarget(client)}
        )
        base = len(watcher.log.revisions)
        request = Prepare(proposal=token_hex(4), base=base, differences=(put,), examine=[put.component])
        return put, not (await handler._prepare(request)).problems

    yield prepare
    await handler.__aexit__()


async def test_a_dry_run_of_the_mend_does_not_make_a_sick_replica_use_what_it_refused(watcher, prepare):
    forced, agreed = await prepare(Client(healthy=False))
    assert not agreed
    watcher.log.commit(forced)
    assert (await prepare(Client(healthy=True)))[1]

    with pytest.raises(Unavailable, match="rejected"):
        await watcher.catch_up()


async def test_a_sick_replica_returns_once_the_cause_is_gone(watcher, prepare):
    forced, _ = await prepare(client := Client(healthy=False))
    watcher.log.commit(forced)
    assert await watcher.try_catch_up()

    client.healthy = True
    await watcher.catch_up()

    assert watcher.extensions.resources.get("api") is client


async def test_what_a_replica_agreed_to_after_a_refusal_is_not_checked_again_at_the_commit(watcher, prepare):
    await prepare(Client(healthy=False))
    mended, _ = await prepare(client := Client(healthy=True))
    watcher.log.commit(mended)

    await watcher.catch_up()

    assert client.checks == 1
