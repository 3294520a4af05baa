"""The Redis stores pass their contracts on every topology, as the confined user of deploy/redis."""

from secrets import token_hex

import pytest

from hotplug import Manifest
from hotplug.stores.redis.link import shared_link
from hotplug.testkit import contracts
from hotplug.types.errors import Unavailable
from hotplug.types.ids import KIND_OF
from tests.cluster.topologies import OneRedis, RedisSentinels, RedisShards, running, tool
from tests.stores import test_traffic

TOPOLOGIES = {
    "sentinel": (RedisSentinels, "redis-server"),
    "cluster": (RedisShards, "redis-server"),
    "valkey": (OneRedis, "valkey-server"),
    "valkey-cluster": (RedisShards, "valkey-server"),
}


@pytest.fixture(scope="module", params=TOPOLOGIES)
async def redis(request, secrets, tmp_path_factory):
    topology, program = TOPOLOGIES[request.param]
    program = tool(program) if program == "valkey-server" else program
    async with running(topology(tmp_path_factory.mktemp("redis"), secrets, program)) as redis:
        yield redis


async def test_sentinels_may_have_credentials_of_their_own(secrets, tmp_path):
    async with running(RedisSentinels(tmp_path, secrets)) as redis:
        (tmp_path / "own").write_text("the-sentinels-own")
        for port in redis.entrances:
            assert await redis.ask(port, "ACL SETUSER", "asker", "on", ">the-sentinels-own", "+@all")
            assert await redis.ask(port, "ACL DELUSER", "hotplug")

        async with shared_link(f"{redis.url}&sentinel_username=asker&sentinel_password_file={tmp_path}/own") as link:
            await link.check("hotplug:probe")
        async with shared_link(redis.url) as link:
            with pytest.raises(Unavailable, match="No master found"):
                await link.check("hotplug:probe")


class OnRedis:
    @pytest.fixture
    async def store(self, redis):
        entry = {"type": "redis", "url": redis.url, "prefix": token_hex(4)}
        async with await Manifest({self.section: {"it": entry}}).into_extensions() as extensions:
            yield extensions.default(KIND_OF[self.section])


class TestRuns(OnRedis, contracts.RunStoreContract):
    section = "run_stores"

    async def test_traffic(self, store):
        await test_traffic.test_groups_are_ranked_and_filtered_and_the_rest_adds_up(store)

    async def test_expired_traffic(self, store):
        await test_traffic.test_buckets_are_dropped_once_they_are_older_than_their_range(store)


class TestSnapshots(OnRedis, contracts.SnapshotStoreContract):
    section = "snapshot_stores"


class TestEvents(OnRedis, contracts.EventStoreContract):
    section = "runtime_event_stores"


class TestExecutions(OnRedis, contracts.ExecutionStoreContract):
    section = "execution_stores"


class TestSessions(OnRedis, contracts.SessionStoreContract):
    section = "session_stores"


class TestSessionData(OnRedis, contracts.SessionDataStoreContract):
    section = "session_data_stores"


class TestEmbeddings(OnRedis, contracts.EmbeddingStoreContract):
    section = "embedding_stores"


async def test_the_fullest_master_of_a_cluster_counts(secrets, tmp_path):
    async with running(RedisShards(tmp_path, secrets)) as redis, shared_link(redis.url) as link:
        await link.check("hotplug:probe")
        assert await link.memory_used() < 0.5
        for master in link._client.get_primaries():
            await redis.ask(master.port, "CONFIG SET", "maxmemory", 1)
            assert await link.memory_used() > 1
            await redis.ask(master.port, "CONFIG SET", "maxmemory", 0)
