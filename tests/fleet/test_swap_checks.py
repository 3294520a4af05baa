"""A change is checked on every replica. Here one of two lacks what the other has."""

import pytest

from hotplug.types.errors import ChangeRefused, TypeMismatch
from tests.harness import Fleet, eventually, free_port
from tests.harness.versions import versioned, versions_everywhere
from tests.plugins.providers.server import KEY, ModelServer


@pytest.fixture(scope="module")
async def model():
    async with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
async def shared(servers, model, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), runtimes=0) as fleet:
        with pytest.raises(ChangeRefused, match="No runtime is live") as fleet.unchecked:
            await fleet.client.apply(versioned(fleet, 1), force=True)
        build_context = fleet.write("site/only_here.py", "").parent
        fleet.write("tools.py", "import only_here\ndef tool(): ...")
        fleet.write("well.key", KEY)
        good = {"PYTHONPATH": str(build_context), "ONLY_HERE": KEY, "KEY": KEY, "URL": model.url, "DB": "0"}
        bad = {"KEY": "sk-revoked-key", "URL": f"http://127.0.0.1:{free_port()}/v1", "DB": "1"}
        fleet.well, fleet.sick = fleet.start("runtime", env=good), fleet.start("runtime", env=bad)
        await fleet.ready(fleet.well, fleet.sick)
        yield fleet


@pytest.fixture
async def fleet(shared, model):
    model.models_status = 200
    await shared.client.apply(versioned(shared, 1), prune=True)
    await shared.ready(*shared.runtimes)
    return shared


async def test_with_no_live_runtime_even_a_forced_change_is_refused(shared):
    assert "hotplug serve runtime" in shared.unchecked.value.message
    assert "tool:probe" in [each.component for each in (await shared.client.apply(versioned(shared, 0))).differences]


def change_with(fleet, model, fault):
    """Version 2, and one entry that only the well replica can serve."""
    manifest = versioned(fleet, 2)
    provider = model.entry("openai", api_key="${ONLY_HERE}" if fault == "secret" else "${KEY}")
    if fault == "import":
        manifest.add("tool:extra", {"type": "python", "target": "tools.py:tool"})
    else:
        manifest.add("chat_provider:extra", provider | ({"base_url": "${URL}"} if fault == "server" else {}))
    return manifest


CAUSES = {
    "import": "No module named 'only_here'",
    "secret": "ONLY_HERE is not set",
    "key": "401",
    "server": "127.0.0.1",
}


async def state_of(fleet, service):
    return next(each for each in (await fleet.client.status()).replicas if each.id == service.id)


@pytest.mark.parametrize("fault", CAUSES)
async def test_one_replica_refuses_the_whole_change_by_name_and_cause(fleet, model, fault):
    before = (await fleet.client.status()).revision

    with pytest.raises(ChangeRefused) as caught:
        await fleet.client.apply(change_with(fleet, model, fault))

    [problem] = caught.value.problems
    assert (problem.replica, problem.component.partition(":")[2]) == (fleet.sick.id, "extra")
    assert CAUSES[fault] in problem.message
    assert "sk-revoked-key" not in caught.value.message
    assert {(each.revision, each.ready) for each in (await fleet.client.status()).replicas} == {(before, True)}
    assert await versions_everywhere(fleet) == {1}


@pytest.mark.parametrize("fault", ["import", "key"])
async def test_force_passes_a_sick_replica_which_goes_unready_until_a_change_mends_it(fleet, model, fault):
    applied = await fleet.client.apply(change_with(fleet, model, fault), force=True)

    assert [each.replica for each in applied.verdicts if each.problems] == [fleet.sick.id]
    sick = await state_of(fleet, fleet.sick)
    assert (sick.ready, sick.revision) == (False, applied.revision - 1)
    assert CAUSES[fault] in sick.problem
    assert await versions_everywhere(fleet, [fleet.well]) == {2}
    assert await fleet.client.component("tool:extra" if fault == "import" else "chat_provider:extra")

    assert len((await fleet.client.rollback()).verdicts) == 2
    assert await versions_everywhere(fleet) == {1}


async def test_force_does_not_pass_a_change_that_no_replica_can_build(fleet):
    with pytest.raises(ChangeRefused) as caught:
        await fleet.apply({"resources": {"a": {"type": "python", "target": "nowhere:thing"}}}, force=True)

    assert set(caught.value.problems[0].replica.split(", ")) == {fleet.well.id, fleet.sick.id}


@pytest.mark.parametrize("status", [200, 404])
async def test_a_health_check_spends_no_tokens_and_needs_no_model_list(fleet, model, status):
    model.models_status = status
    key = f"${{file:{fleet.folder / 'well.key'}}}"

    assert (await fleet.client.register("chat_provider:extra", model.entry("openai", api_key=key))).committed
    assert model.requests == []


async def test_reload_picks_up_a_rotated_key_and_refuses_a_bad_one(fleet, model):
    file = fleet.write("rotating.key", KEY)
    await fleet.client.register("chat_provider:extra", model.entry("openai", api_key=f"${{file:{file}}}"))
    file.write_text("sk-mistyped-key")
    with pytest.raises(ChangeRefused, match="401"):
        await fleet.client.reload("chat_provider:extra")

    file.write_text(KEY)
    applied = await fleet.client.reload("chat_provider:extra")

    assert [each.component for each in applied.differences] == ["chat_provider:extra"]


async def test_replicas_that_reach_different_data_refuse_a_store(fleet):
    with pytest.raises(ChangeRefused, match="same data"):
        await fleet.client.register("session_store:split", {"type": "redis", "url": fleet.servers.redis_url + "/${DB}"})


async def test_a_memory_store_is_refused_even_as_python(fleet):
    store = {"type": "python", "target": "hotplug.stores.memory:MemorySessionStore"}

    with pytest.raises(TypeMismatch, match="cannot serve a fleet"):
        await fleet.client.replace("session_store:default", store, abandon_data=True)


async def test_a_replica_restarts_to_ready_while_a_provider_is_out(fleet):
    async with ModelServer() as doomed:
        key = f"${{file:{fleet.folder / 'well.key'}}}"
        applied = await fleet.client.register("chat_provider:extra", doomed.entry("openai", api_key=key))

    await fleet.well.stop()
    fleet.well.start()

    await fleet.ready(fleet.well)
    assert (await eventually(lambda: state_of(fleet, fleet.well))).revision == applied.revision
