"""What each user of deploy/nats and deploy/redis may do, and what they are told when they may not."""

import asyncio

import pytest

from hotplug import Client, Manifest
from hotplug.stores.redis.connect import connect
from hotplug.stores.redis.link import shared_link
from hotplug.types.errors import InvalidManifest, InvalidRequest, PermissionDenied, Unavailable
from hotplug.types.settings import Settings
from tests.deploy.containers import ROOT
from tests.harness import eventually


@pytest.fixture
async def service(compose):
    async with Client(settings=compose.settings("service")) as client:
        yield client


async def heard(client, subject):
    messages = []

    async def note(message):
        messages.append(message)

    await client.nats.driver.subscribe(subject, cb=note)
    await client.nats.driver.flush()
    return messages


async def test_a_caller_may_send_and_fetch_what_exceeds_a_message(caller):
    run = await caller.invoke("demo", "x" * 1_500_000, thread_id="large")
    await run.result()

    assert len((await caller.thread_messages("large")).messages[0].text) == 1_500_000


async def test_a_caller_may_cancel_and_list_runs(caller):
    await caller.cancel("unwanted")

    run = await caller.invoke("demo", "Hi", run_id="unwanted")

    assert [event.kind async for event in run.events()][-1] == "run.cancelled"
    assert "unwanted" in [each.run_id for each in (await caller.runs()).runs]


async def test_a_caller_who_applies_is_told_that_it_may_not(caller):
    with_code = caller.apply(ROOT / "deploy/example/hotplug.yaml")
    without = caller.apply(Manifest({"agents": {"mine": {"model": "demo"}}}))

    errors = await asyncio.gather(with_code, without, return_exceptions=True)

    assert [type(error) for error in errors] == [PermissionDenied, PermissionDenied]
    assert "publish to hotplug.api.registry.change" in errors[1].message


@pytest.mark.parametrize(
    "subject",
    [
        "hotplug.events.r1.run.completed",
        "hotplug.revision.log",
        "hotplug.code.abc",
        "hotplug.outbox.event",
        "hotplug.api.threads.delete",
        "hotplug.api.runs.delete",
        "hotplug.api.documents.put",
        "hotplug.idempotency.key",
        "$JS.API.CONSUMER.INFO.hotplug_invoke.runtimes",
        "$JS.API.STREAM.MSG.DELETE.hotplug_invoke",
        "hotplug.internal.replica.r.prepare",
        "$JS.API.CONSUMER.MSG.NEXT.hotplug_invoke.runtimes",
        "$JS.API.STREAM.MSG.GET.hotplug_invoke",
        "$O.hotplug_artifacts.M.abc",
    ],
)
async def test_a_caller_may_not_publish_to(subject, caller, service):
    arrived = await heard(service, subject)

    with pytest.raises(PermissionDenied, match="does not let this user publish"):
        await caller.nats.request(subject, b"forged", timeout=0.3)

    assert b"forged" not in [message.data for message in arrived]


@pytest.mark.parametrize("subject", ["hotplug.idempotency.key", "$JS.API.STREAM.MSG.DELETE.hotplug_invoke"])
async def test_an_operator_may_not_publish_to(subject, operator):
    with pytest.raises(PermissionDenied, match="does not let this user publish"):
        await operator.nats.request(subject, b"{}", timeout=0.3)


async def test_an_operator_may_ask_about_documents(operator):
    assert b'"error"' in await operator.nats.request("hotplug.api.documents.list", b"{}", timeout=30)


async def test_a_denial_ends_a_long_wait_and_no_other(caller):
    denied = caller.nats.request("hotplug.api.threads.delete", b"{}", timeout=3600)

    refusal, page = await asyncio.wait_for(asyncio.gather(denied, caller.runs(), return_exceptions=True), 60)

    assert isinstance(refusal, PermissionDenied)
    assert not isinstance(page, Exception)


@pytest.mark.parametrize("subject", ["hotplug.invoke.>", "hotplug.api.>", "$O.>", ">"])
async def test_a_caller_may_not_subscribe_to(subject, caller, operator, caplog):
    arrived = await heard(caller, subject)

    await (await operator.invoke("demo", "Hi")).result()

    assert f"does not let this user subscribe to {subject.lower()}" in caplog.text
    assert not arrived


async def test_a_caller_sees_no_reply_to_another(caller, operator):
    arrived = await heard(caller, "_INBOX.>")

    await operator.status()
    await caller.runs()

    await eventually(lambda: arrived)
    assert [message.subject.split(".")[1] for message in arrived] == ["hotplug-caller"]


@pytest.mark.parametrize("target", ["hotplug.revision.log", "hotplug.events.r1.run.completed"])
async def test_a_callers_reply_subject_does_not_reach_into_the_fleet(target, caller, service):
    arrived = await heard(service, target)

    await caller.nats.publish("hotplug.invoke.agent.demo", b'{"input": "Hi"}', reply=target)
    await caller.nats.publish("hotplug.api.runs.list", b"{}", reply=target)
    await (await caller.invoke("demo", "Hi")).result()

    assert not arrived


async def test_a_wrong_namespace_is_named_as_a_possible_cause(compose):
    async with Client(settings=compose.settings("caller").model_copy(update={"namespace": "other"})) as client:
        with pytest.raises(PermissionDenied, match="HOTPLUG_NAMESPACE"):
            await client.nats.request(client.nats.names.api("runs.list"), b"{}", timeout=0.3)


@pytest.mark.parametrize(
    ("changes", "error", "remedy"),
    [
        ({"nats_user": "hotplug-service"}, PermissionDenied, "HOTPLUG_NATS_PASSWORD_FILE"),
        ({"nats_user": None, "nats_password_file": None}, PermissionDenied, "HOTPLUG_NATS_USER"),
        ({"nats_password_file": None}, InvalidRequest, "Set both"),
        ({"nats_tls_ca": None}, Unavailable, "HOTPLUG_NATS_TLS_CA"),
        ({"nats_tls_ca": ROOT / "LICENSE"}, InvalidRequest, "PEM"),
    ],
)
async def test_a_failed_connection_names_its_remedy(compose, changes, error, remedy):
    with pytest.raises(error, match=remedy):
        await Client(settings=compose.settings("caller").model_copy(update=changes), patience=0.5).__aenter__()


def test_a_missing_secret_file_is_named_by_its_variable(tmp_path):
    with pytest.raises(InvalidRequest, match="HOTPLUG_NATS_PASSWORD_FILE"):
        Settings.load(nats_password_file=tmp_path / "absent")


@pytest.mark.parametrize("command", [("GET", "other:key"), ("SCAN", 0), ("FLUSHALL",), ("CONFIG", "GET", "dir")])
async def test_the_redis_user_is_confined_to_its_namespace(compose, command):
    async with shared_link(compose.redis_url()) as link:
        with pytest.raises(PermissionDenied, match="ACL"):
            await link.call(*command)


async def test_redis_refuses_a_client_without_the_password(compose):
    async with shared_link(compose.redis_url().replace("redis-password", "nats-password")) as link:
        with pytest.raises(Unavailable, match="refused this user"):
            await link.check("hotplug:probe")


@pytest.mark.parametrize(
    "url",
    [
        "http://localhost",
        "redis+sentinel://localhost",
        "redis+ring://localhost",
        "redis+cluster://localhost/3",
        "redis://localhost?ssl_ca_certs=ca.crt",
        "redis://localhost?no_such_option=1&password=not-to-be-shown",
    ],
)
def test_a_redis_url_that_cannot_work_is_refused(url):
    with pytest.raises(InvalidManifest, match="is not a Redis URL") as refused:
        connect(url, None)

    assert "not-to-be-shown" not in refused.value.message
