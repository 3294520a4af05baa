"""What a webhook's receiver gets, and what its answers mean."""

import asyncio
import time
from base64 import b64encode
from email.utils import formatdate

import pytest
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from hotplug import Manifest
from hotplug.events.publishing import TargetBusy
from hotplug.plugins.http import proxy_for
from hotplug.types.errors import EventRefused, InvalidManifest, TimedOut, Unavailable
from tests.plugins.publishers.support import SECRET, Receiver, made_up

OTHER_SECRET = "whsec_" + b64encode(b"another key of at least 24 bytes").decode()


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture
async def webhook(receiver, monkeypatch):
    built = []

    async def build(key=SECRET, **entry):
        monkeypatch.setenv("HOOK_SECRET", key)
        entry = {"type": "webhook", "url": receiver.url, "secret": "${HOOK_SECRET}"} | entry
        built.append(await Manifest({"event_publishers": {"hook": entry}}).into_extensions(queue=True))
        return built[-1].event_publishers.get("hook")

    yield build
    for extensions in built:
        await extensions.aclose()


async def test_the_standards_own_library_verifies_a_delivery(webhook, receiver):
    event = made_up(text="héllo\n")

    await (await webhook()).publish([event])

    (delivery,) = receiver.deliveries
    assert Webhook(SECRET).verify(delivery.body, delivery.headers) == event.model_dump(mode="json")
    assert delivery.headers["webhook-id"] == f"hook:_:1:{event.seq}"
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER_SECRET).verify(delivery.body, delivery.headers)


async def test_while_a_secret_is_rotated_both_verify(webhook, receiver):
    await (await webhook(f"{SECRET} {OTHER_SECRET}")).publish([made_up()])

    (delivery,) = receiver.deliveries
    assert all(Webhook(secret).verify(delivery.body, delivery.headers) for secret in (SECRET, OTHER_SECRET))


async def test_a_cloud_event_carries_the_event_as_its_data(webhook, receiver):
    event = made_up()

    await (await webhook(format="cloudevents")).publish([event])

    (delivery,) = receiver.deliveries
    assert delivery.headers["Content-Type"] == "application/cloudevents+json"
    assert delivery.event == {
        "specversion": "1.0",
        "id": event.id,
        "source": "/hotplug/hotplug",
        "type": "hotplug.order.shipped",
        "subject": "_",
        "time": event.model_dump(mode="json")["time"],
        "datacontenttype": "application/json",
        "data": event.model_dump(mode="json"),
    }


async def test_the_entrys_rules_redact_what_is_sent(webhook, receiver):
    await (await webhook(redact={"keys": ["email"]})).publish([made_up(user={"email": "ada@example.com", "id": 7})])

    assert receiver.accepted[0]["payload"] == {"user": {"email": "[redacted]", "id": 7}, "redacted": True}


async def test_the_proxy_variables_apply(webhook, receiver, monkeypatch):
    monkeypatch.setenv("http_proxy", receiver.url.removesuffix("/hook"))
    monkeypatch.setenv("no_proxy", "")

    await (await webhook(url="http://behind.invalid/hook")).publish([made_up()])

    assert [each.headers["Host"] for each in receiver.deliveries] == ["behind.invalid"]
    assert [proxy_for(f"http://{host}:8080") for host in ("localhost", "127.0.0.1", "[::1]")] == [None] * 3


async def test_a_redirect_is_a_failure_and_is_not_followed(webhook, receiver):
    receiver.answer = lambda event: web.Response(status=307, headers={"Location": "/elsewhere"})

    with pytest.raises(Unavailable, match="Redirects are not followed"):
        await (await webhook()).publish([made_up()])

    assert [each.path for each in receiver.deliveries] == ["/hook"]


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, EventRefused),
        (413, EventRefused),
        (422, EventRefused),
        (401, Unavailable),
        (404, Unavailable),
        (429, Unavailable),
        (500, Unavailable),
    ],
)
async def test_only_a_fault_in_the_event_refuses_it_for_good(webhook, receiver, status, error):
    receiver.answer = lambda event: status

    with pytest.raises(error, match=str(status)):
        await (await webhook()).publish([made_up()])


async def test_retry_after_is_passed_on(webhook, receiver):
    receiver.answer = lambda event: web.Response(status=503, headers={"Retry-After": "12"})

    with pytest.raises(TargetBusy) as caught:
        await (await webhook()).publish([made_up()])

    assert caught.value.seconds == 12


async def test_retry_after_may_be_a_date(webhook, receiver):
    date = formatdate(time.time() + 200, usegmt=True)
    receiver.answer = lambda event: web.Response(status=429, headers={"Retry-After": date})

    with pytest.raises(TargetBusy) as caught:
        await (await webhook()).publish([made_up()])

    assert 100 < caught.value.seconds <= 200


async def test_an_endpoint_that_is_gone_is_sent_nothing_more(webhook, receiver):
    receiver.answer, publisher = lambda event: 410, await webhook()
    with pytest.raises(EventRefused):
        await publisher.publish([made_up()])

    with pytest.raises(Unavailable, match="hotplug reload event_publisher:hook"):
        await publisher.publish([made_up()])

    assert len(receiver.deliveries) == 1


async def test_a_silent_endpoint_times_out(webhook, receiver):
    receiver.answer = lambda event: asyncio.Event().wait()

    with pytest.raises(TimedOut, match="timeout"):
        await (await webhook(timeout=0.05)).publish([made_up()])


async def test_a_failure_does_not_quote_the_urls_path(webhook, receiver):
    publisher = await webhook(url=f"{receiver.url}/private-path")
    await receiver.stop()

    with pytest.raises(Unavailable, match="could not be reached") as caught:
        await publisher.publish([made_up()])

    assert "private-path" not in caught.value.message


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"secret": SECRET}, "must not be written here"),
        ({"key": "whsec_c2hvcnQ="}, "at least 24 bytes"),
        ({"key": "not base64!"}, "at least 24 bytes"),
        ({"url": "ftp://127.0.0.1/"}, "url"),
        ({"url": "http:///hook"}, "must be like"),
        ({"headers": {"Webhook-Id": "x"}}, "cannot be set"),
        ({"headers": {"X-Team": "a\r\nb"}}, "line break"),
    ],
)
async def test_a_faulty_entry_is_refused_with_the_cause(webhook, entry, message):
    with pytest.raises(InvalidManifest, match=message):
        await webhook(**entry)
