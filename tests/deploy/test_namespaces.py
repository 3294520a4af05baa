"""A second namespace on the shipped servers, added as docs/deploy.md says."""

import asyncio
from contextlib import aclosing

import pytest
from redis.exceptions import NoPermissionError

from hotplug import Client, Manifest
from hotplug.types.errors import NotFound, PermissionDenied
from tests.deploy.containers import ROOT
from tests.harness import eventually
from tests.harness.processes import listening


@pytest.fixture(scope="module")
async def billing(compose):
    """Its service user's client, which has every right that the namespace has."""
    secrets, nats, redis = (compose.containers[name][0] for name in ("secrets", "nats", "redis"))
    assert (await secrets.run("sh", "/opt/secrets.sh", "/secrets", "billing")).returncode == 0
    accounts = (ROOT / "deploy/nats/hotplug.conf").read_text()
    nats.path("/etc/nats/conf/billing.conf").write_text(accounts.replace("hotplug", "billing"))
    main, line = nats.path("/etc/nats/conf/nats.conf"), 'include "hotplug.conf"'
    main.write_text(main.read_text().replace(line, f'{line}\ninclude "billing.conf"'))
    for server in (nats.process, redis.process):
        await server.stop()
        server.start()
    await eventually(lambda: listening(compose.ports["nats:4222"]) and listening(compose.ports["redis:6379"]))

    settings = compose.settings("service", "billing")
    env = {f"HOTPLUG_{name.upper()}": str(value) for name, value in settings.model_dump(exclude_unset=True).items()}
    env["HOTPLUG_REDIS_URL"] = compose.redis_url("billing")
    await asyncio.gather(*(compose.start(name, compose.create(name, **env)) for name in ("registry", "runtime")))
    async with Client(settings=settings) as client:
        model = {"type": "scripted", "replies": ["From billing."]}
        await client.apply(Manifest({"chat_providers": {"default": model}, "agents": {"demo": {}}}))
        yield client


async def test_the_same_names_and_ids_mean_different_things(compose, billing, caller):
    async with Client(settings=compose.settings("caller", "billing")) as theirs:
        runs = [await each.invoke("demo", "Hi", run_id="same", thread_id="same") for each in (caller, theirs)]

        assert [(await run.result())[:5] for run in runs] == ["Hello", "From "]
        assert len((await theirs.thread_messages("same")).messages) == 2


async def test_a_namespace_hears_and_finds_nothing_of_another(billing, caller):
    everything = await billing.nats.driver.subscribe(">")
    await billing.nats.driver.flush()

    await (run := await caller.invoke("demo", "Hi")).result()

    with pytest.raises(NotFound):
        await billing.get_run(run.run_id)
    subjects = [(await everything.next_msg()).subject for _ in range(everything.pending_msgs)]
    streams = (await billing.nats.jetstream("STREAM.NAMES"))["streams"]
    assert subjects
    assert not [name for name in subjects + streams if "hotplug" in name]


async def test_a_namespace_cannot_read_anothers_keys(compose, billing):
    async with aclosing(compose.redis("billing")) as redis:
        with pytest.raises(NoPermissionError):
            await redis.get("hotplug:v1:identity:{run_store}")


async def test_one_namespaces_password_opens_no_other(compose, billing):
    settings = compose.settings("service", "billing").model_copy(update={"nats_user": "hotplug-service"})

    with pytest.raises(PermissionDenied):
        await Client(settings=settings, patience=0.5).__aenter__()
