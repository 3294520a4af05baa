"""Which replicas the registry asks to prepare a change."""

from hotplug.types.revisions import PrepareResult, Replica
from hotplug_registry import prepare


async def test_a_replica_that_fell_silent_and_is_back_before_the_commit_is_asked_again(monkeypatch):
    replica = Replica(service="runtime", id="runtime-1", ready=True)
    agreed = PrepareResult(replica=replica.id, service="runtime")
    answers = [None, agreed]

    async def building_replicas(nats):
        return [replica]

    async def prepare_one(nats, replica, request):
        return answers.pop(0)

    monkeypatch.setattr(prepare, "_building_replicas", building_replicas)
    monkeypatch.setattr(prepare, "_prepare_one", prepare_one)

    assert await prepare.prepare_all(nats=None, prepare=None) == [agreed]
