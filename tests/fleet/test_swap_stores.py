"""A store may move, as long as its data moves with it."""

import pytest
from redis.asyncio import Redis

from hotplug.types.errors import ChangeRefused, DataLoss
from hotplug.types.ids import STORE_KINDS
from tests.harness import Fleet, Servers, eventually, free_port
from tests.harness.servers import redis_only
from tests.harness.versions import versioned

pytestmark = redis_only


def on_redis(**entry):
    return {f"{kind}s": {"default": {"type": "redis", **entry}} for kind in STORE_KINDS if kind != "artifact_store"}


async def turn(fleet):
    """Takes a turn on one thread, and gives the number of turns that it then has."""
    await (await fleet.client.invoke("probe", "Hi", thread_id="t")).result()
    return [message.role for message in (await fleet.client.thread_messages("t")).messages].count("user")


async def test_stores_follow_their_data_to_a_new_address_and_a_new_password(tmp_path):
    quick_sync = ["--repl-diskless-sync-delay", "0"]
    async with (
        Servers(tmp_path / "old", redis_options=quick_sync) as old,
        Servers(tmp_path / "new") as new,
        Fleet(old, tmp_path) as fleet,
        Redis.from_url(new.redis_url) as redis,
    ):
        await fleet.client.apply(versioned(fleet, 1))
        assert await turn(fleet) == 1
        with pytest.raises(DataLoss):
            await fleet.apply(on_redis(url=new.redis_url))

        await redis.replicaof("127.0.0.1", old.redis_port)
        await eventually(lambda: _in_sync(redis))
        await redis.replicaof("no", "one")
        old.redis.kill()
        await fleet.apply(on_redis(url=new.redis_url))
        assert await turn(fleet) == 2

        secret = fleet.write("password", "first-password")
        await redis.config_set("requirepass", secret.read_text())
        await fleet.apply(on_redis(url=new.redis_url, password=f"${{file:{secret}}}"))
        await redis.client_kill_filter(_type="normal", skipme=True)
        assert await turn(fleet) == 3

        secret.write_text("second-password")
        await redis.config_set("requirepass", secret.read_text())
        await fleet.client.reload(*(f"{section[:-1]}:default" for section in on_redis()))
        await redis.client_kill_filter(_type="normal", skipme=True)
        assert await turn(fleet) == 4
        assert "-password" not in str(await fleet.client.history())


async def _in_sync(redis):
    return (await redis.info("replication"))["master_link_status"] == "up"


ELSEWHERE = {"type": "redis", "prefix": "elsewhere"}


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    """Its first change moves a default store, which holds nothing yet."""
    async with Fleet(servers, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.at_first = [each.id for each in await fleet.client.components()]
        manifest = versioned(fleet, 1)
        manifest.add("session_store:default", {"type": "redis", "prefix": "chats"})
        await fleet.client.apply(manifest)
        yield fleet


async def test_a_new_fleet_has_a_default_in_each_store_section(fleet):
    assert fleet.at_first == sorted(f"{kind}:default" for kind in STORE_KINDS)


@pytest.mark.parametrize(
    "act",
    [
        *(lambda fleet, kind=kind: fleet.client.replace(f"{kind[:-1]}:default", ELSEWHERE) for kind in on_redis()),
        lambda fleet: fleet.client.replace("artifact_store:default", {"type": "jetstream", "bucket": "elsewhere"}),
        lambda fleet: fleet.apply({"session_stores": {"default": ELSEWHERE}}, force=True),
        lambda fleet: fleet.apply({"session_stores": {"default": ELSEWHERE}}, dry_run=True),
        lambda fleet: fleet.apply({"run_stores": {"b": ELSEWHERE}, "aliases": {"default": "run_store:b"}}),
        lambda fleet: fleet.client.apply(versioned(fleet, 1), prune=True),
        lambda fleet: fleet.client.rollback(0),
    ],
    ids=[*on_redis(), "artifact_stores", "forced", "dry run", "alias", "prune", "rollback"],
)
async def test_a_change_that_would_leave_data_behind_is_refused(fleet, act):
    turns = await turn(fleet)

    with pytest.raises(DataLoss, match="--abandon-data"):
        await act(fleet)

    assert await turn(fleet) == turns + 1


async def test_an_unreachable_store_is_refused_as_such(fleet):
    with pytest.raises(ChangeRefused, match="run_store:default"):
        await fleet.client.replace("run_store:default", {"type": "redis", "url": f"redis://127.0.0.1:{free_port()}"})


async def test_the_default_may_become_an_alias_of_a_store_with_the_same_data(fleet):
    await fleet.apply({"run_stores": {"main": {"type": "redis"}}, "aliases": {"default": "run_store:main"}})

    assert (await fleet.client.component("run_store:default")).id == "run_store:main"
    assert await turn(fleet)
    await fleet.client.rollback()


async def test_abandoned_data_is_not_deleted_and_a_rollback_finds_it_again(fleet):
    turns = await turn(fleet)

    await fleet.client.replace("session_store:default", ELSEWHERE, abandon_data=True)
    assert await turn(fleet) == 1

    with pytest.raises(DataLoss):
        await fleet.client.rollback()
    await fleet.client.rollback(abandon_data=True)
    assert await turn(fleet) == turns + 1
