"""Every built-in store passes its contract, built from its manifest entry as a user's would be."""

from itertools import count
from secrets import token_hex

import pytest

from hotplug import Manifest
from hotplug.testkit import contracts
from hotplug.testkit.contracts.base import FIRST, SECOND
from hotplug.types.errors import Fenced
from hotplug.types.ids import KIND_OF


class BuiltIn:
    @pytest.fixture(params=["memory", "shared"])
    async def store(self, request, servers, monkeypatch):
        monkeypatch.setenv("HOTPLUG_NATS_URL", servers.nats_url)
        monkeypatch.setenv("HOTPLUG_REDIS_URL", servers.redis_url)
        monkeypatch.setenv("HOTPLUG_NAMESPACE", f"t{token_hex(4)}")
        shared = "jetstream" if self.section == "artifact_stores" else "redis"
        manifest = Manifest({self.section: {"it": {"type": "memory" if request.param == "memory" else shared}}})
        async with await manifest.into_extensions() as extensions:
            yield extensions.default(KIND_OF[self.section])


class TestRuns(BuiltIn, contracts.RunStoreContract):
    section = "run_stores"


class TestSnapshots(BuiltIn, contracts.SnapshotStoreContract):
    section = "snapshot_stores"


class TestEvents(BuiltIn, contracts.EventStoreContract):
    section = "runtime_event_stores"


class TestExecutions(BuiltIn, contracts.ExecutionStoreContract):
    section = "execution_stores"


class TestSessions(BuiltIn, contracts.SessionStoreContract):
    section = "session_stores"


class TestSessionData(BuiltIn, contracts.SessionDataStoreContract, contracts.FencedDataStoreContract):
    section = "session_data_stores"


class TestArtifacts(BuiltIn, contracts.ArtifactStoreContract, contracts.FencedDataStoreContract):
    section = "artifact_stores"

    @pytest.mark.parametrize("store", ["shared"], indirect=True)
    async def test_a_writer_that_freezes_after_its_last_check_replaces_nothing(self, store, monkeypatch):
        check, checks = store._check_fence, count(1)

        async def freezing(owner, lease):
            seq = await check(owner, lease)
            if lease == FIRST and next(checks) == 2:
                await store.fence(owner, SECOND)
                await store.put_fenced(owner, SECOND, "a", b"successor")
            return seq

        monkeypatch.setattr(store, "_check_fence", freezing)
        with pytest.raises(Fenced):
            await store.put_fenced("owner", FIRST, "a", b"stale")
        assert (await store.names("owner"), await store.get("owner", "a")) == (["a"], b"successor")


class TestEmbeddings(BuiltIn, contracts.EmbeddingStoreContract):
    section = "embedding_stores"
