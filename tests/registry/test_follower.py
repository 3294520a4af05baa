"""A replica that `--force` passed, with its revision log in memory."""

from secrets import token_hex
from types import SimpleNamespace

import pytest

from hotplug.data.errors import Unavailable
from hotplug.data.revisions import Difference, RevisionInfo
from hotplug.data.settings import Settings
from hotplug.extensions.tasks import Tasks
from hotplug.hosting import follower as module
from hotplug.hosting.follower import Follower
from hotplug.hosting.voting import Prepare, Voter
from hotplug.plugins.python import Given


class Client:
    def __init__(self, healthy):
        self.healthy = healthy
        self.checks = 0

    async def check(self):
        self.checks += 1
        if not self.healthy:
            raise PermissionError("The key was rejected.")


class Log:
    bundle = None

    def __init__(self, wire):
        self.revisions = []

    async def after(self, number):
        return self.revisions[number] if number < len(self.revisions) else None

    def commit(self, *differences):
        self.revisions.append(RevisionInfo(number=len(self.revisions) + 1, differences=differences))


@pytest.fixture
def service():
    return SimpleNamespace(settings=Settings.load(), wire=None, tasks=Tasks(), id="runtime-1", name="runtime")


@pytest.fixture
async def follower(service, monkeypatch):
    monkeypatch.setattr(module, "RevisionLog", Log)
    monkeypatch.setattr(module, "REBUILD_PAUSE", 0)
    follower = Follower(service, ["resource"])
    follower.log.commit()
    await follower.catch_up()
    yield follower
    await follower.__aexit__()
    await service.tasks.aclose()


@pytest.fixture
async def prepare(service, follower):
    voter = Voter(service, follower)

    async def prepare(client):
        """The difference that puts `client` in, and whether the replica agreed to it."""
        put = Difference(component="resource:api", action="added", after={"type": "python", "target": Given(client)})
        base = len(follower.log.revisions)
        request = Prepare(proposal=token_hex(4), base=base, differences=(put,), examine=[put.component])
        return put, not (await voter._prepare(request)).problems

    yield prepare
    await voter.__aexit__()


async def test_a_dry_run_of_the_mend_does_not_make_a_sick_replica_use_what_it_refused(follower, prepare):
    forced, agreed = await prepare(Client(healthy=False))
    assert not agreed
    follower.log.commit(forced)
    assert (await prepare(Client(healthy=True)))[1]

    with pytest.raises(Unavailable, match="rejected"):
        await follower.catch_up()


async def test_a_sick_replica_returns_once_the_cause_is_gone(follower, prepare):
    forced, _ = await prepare(client := Client(healthy=False))
    follower.log.commit(forced)
    assert await follower.try_catch_up()

    client.healthy = True
    await follower.catch_up()

    assert follower.extensions.resources.get("api") is client


async def test_what_a_replica_agreed_to_after_a_refusal_is_not_checked_again_at_the_commit(follower, prepare):
    await prepare(Client(healthy=False))
    mended, _ = await prepare(client := Client(healthy=True))
    follower.log.commit(mended)

    await follower.catch_up()

    assert client.checks == 1
