"""Which replicas the registry asks to prepare a change."""

import asyncio
from types import SimpleNamespace

import pytest

from hotplug.types.revisions import PrepareResult, Replica
from hotplug_registry import prepare

REPLICA = Replica(service="runtime", id="runtime-1", ready=True)


@pytest.fixture
def nats(monkeypatch):
    """A fleet whose one replica seems to have left whenever it is slow to answer, and is then back."""

    async def building_replicas(nats):
        return [REPLICA]

    async def has_left(nats, replica):
        return True

    monkeypatch.setattr(prepare, "_building_replicas", building_replicas)
    monkeypatch.setattr(prepare, "_has_left", has_left)
    return SimpleNamespace(settings=SimpleNamespace(ack_wait=0.01, prepare_timeout=60))


async def silence(*arguments):
    await asyncio.Event().wait()


async def test_a_replica_that_fell_silent_and_is_back_before_the_commit_is_asked_again(nats, monkeypatch):
    agreed = PrepareResult(replica=REPLICA.id, service="runtime")

    async def agreement():
        return agreed

    answers = iter([silence, agreement])
    monkeypatch.setattr(prepare, "_ask_until_answered", lambda *arguments: next(answers)())

    assert await prepare.prepare_all(nats, prepare=None) == [agreed]


async def test_a_replica_that_comes_and_goes_without_an_answer_runs_out_of_time(nats, monkeypatch):
    nats.settings.prepare_timeout = 0.02
    monkeypatch.setattr(prepare, "_ask_until_answered", silence)

    [result] = await prepare.prepare_all(nats, prepare=None)

    assert "gave no answer within 0.04 s" in result.problems[0].message


async def test_a_replica_that_was_away_is_not_charged_for_the_time_that_others_took(nats, monkeypatch):
    slow = Replica(service="runtime", id="runtime-2", ready=True)
    clock = SimpleNamespace(now=0)
    used = []

    async def building_replicas(nats):
        return [REPLICA, slow]

    async def prepare_one(nats, replica, change, seconds_used):
        if replica is slow:
            clock.now += 50
        else:
            used.append(seconds_used)
            clock.now += 2
            if len(used) == 1:
                return None
        return PrepareResult(replica=replica.id, service="runtime")

    monkeypatch.setattr(prepare, "monotonic", lambda: clock.now)
    monkeypatch.setattr(prepare, "_building_replicas", building_replicas)
    monkeypatch.setattr(prepare, "_prepare_one", prepare_one)

    assert len(await prepare.prepare_all(nats, prepare=None)) == 2
    assert used == [0, 2]
