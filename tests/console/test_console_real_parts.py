"""The console with the parts that stand around it in production: a provider on HTTP, a proxy, and Firefox."""

import re

import httpx
import pytest
from playwright.async_api import expect

from tests.console.firefox import ENTER, Firefox
from tests.console.proxy import Proxy
from tests.console.relay import Relay
from tests.console.shopfront import ADMIN_TOKEN, WATCH_FOR_AN_OUTAGE, Shopfront, installed, sign_in
from tests.console.test_console_fleet import greet_with
from tests.console.test_console_runs import button, chat, details, say, title
from tests.plugins.providers.server import KEY, ModelServer, Refuse, Say, Send, chunk, sse

BROKEN_OFF = Send(sse(chunk(content="Your parcel is lo")), drop=True)
OVERLOADED = Refuse(503, {"message": "Overloaded."}, {"retry-after": "0"})


@pytest.fixture(scope="module")
async def provider(shop):
    """It serves the agent `remote`. Each whole answer takes 100 tokens in and 10 out, and costs 11 cents."""
    async with ModelServer() as server:
        key_file = shop.fleet.write("provider-key", KEY)
        entry = server.entry("openai", api_key=f"${{file:{key_file}}}", prices={"input": 1000, "output": 1000})
        await shop.fleet.apply({"chat_providers": {"far": entry}, "agents": {"remote": {"model": "far"}}})
        yield server
        await shop.client.remove("agent:remote", "chat_provider:far")


async def test_each_try_of_a_provider_is_a_row_and_only_the_last_text_counts(page, shop, provider):
    provider.will(OVERLOADED, BROKEN_OFF, "Your parcel is on its way.")

    await shop.watch(page, "remote", "Where is my parcel?")

    tries = page.locator("[role=treeitem][data-kind=model]")
    await expect(tries).to_have_text(
        [re.compile("Overloaded.*failed"), re.compile("failed$"), re.compile("on its way")]
    )
    await expect(title(page)).to_contain_text("completed")
    await expect(details(page).locator(".labelled", has_text="Output")).to_have_text("OutputYour parcel is on its way.")
    await expect(page.get_by_role("region", name="Failure")).to_have_count(0)


async def test_an_answer_cut_by_the_token_limit_is_a_failure_whose_tokens_count(page, shop, provider):
    provider.will(Say("It is a long story, which", cut_by_limit=True))
    await shop.watch(page, "remote", "Tell me all.")
    failure = page.get_by_role("region", name="Failure")

    await button(failure, "far").click()

    await expect(failure).to_contain_text("incomplete_answer")
    await expect(details(page).locator(".labelled", has_text="discarded")).to_contain_text("It is a long story, which")
    await expect(page.locator(".card > .facts")).to_contain_text("100 in (60 cached) · 10 out")
    await expect(page.locator(".card > .facts")).to_contain_text("$0.11")


async def test_a_chat_drops_the_text_of_a_try_that_was_broken_off(page, provider):
    provider.will(BROKEN_OFF, Say("It left today", stall=True))
    await chat(page, "remote", "broken-off")

    await say(page, "Where is it?")

    await expect(page.locator(".bubble")).to_have_text(["Where is it?", "It left today"])
    await button(page, "Stop").click()
    await expect(page.locator("footer")).to_contain_text("cancelled")


@pytest.fixture(scope="module")
async def proxy(shop, tmp_path_factory):
    """In front of a gateway that needs tokens, as any behind a proxy must."""
    nginx = installed("nginx", "/usr/sbin/nginx")
    closed = Shopfront(shop.fleet, open=False)
    await shop.fleet.ready(closed.gateway)
    async with Proxy(nginx, tmp_path_factory.mktemp("nginx"), closed.url) as proxy:
        yield proxy
    await closed.gateway.stop()


@pytest.mark.parametrize(("prefix", "has_sockets"), [("hotplug", True), ("plain", False)])
async def test_a_chat_and_its_run_are_followed_behind_nginx(page, proxy, gate, prefix, has_sockets):
    requested, frames = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    # nginx would tidy this id up, in a path, into that of another thread.
    await page.goto(f"{proxy.url}/{prefix}/#/playground?agent=writer&thread={prefix}//a/../b")
    await sign_in(page, ADMIN_TOKEN)

    await say(page, str(gate))
    await expect(page.get_by_text("The first half")).to_be_visible()
    gate.touch()
    await expect(page.locator("footer")).to_contain_text("completed")
    await page.reload()

    await expect(page.locator(".bubble")).to_have_text([str(gate), "The first half and the second."])
    assert bool(frames) == has_sockets
    assert all(url.startswith(f"{proxy.url}/{prefix}/") for url in requested)


async def test_a_stream_passes_nginxs_buffering_and_an_address_keeps_its_prefix(proxy, gate):
    headers = {"authorization": f"Bearer {ADMIN_TOKEN}", "accept": "text/event-stream"}
    async with (
        httpx.AsyncClient(base_url=proxy.url, headers=headers, timeout=30) as http,
        http.stream("POST", "/hotplug/agents/writer/invoke", json={"input": str(gate)}) as response,
    ):
        async for line in response.aiter_lines():
            if "The first half" in line:
                gate.touch()  # The run would never end if nginx held this line back.

    assert response.headers["location"] == f"{proxy.url}/hotplug/runs/{response.headers['hotplug-run-id']}"
    assert gate.exists()


@pytest.fixture(scope="module")
async def started_firefox(shop, tmp_path_factory):
    async with Firefox(installed("firefox-esr", "firefox"), tmp_path_factory.mktemp("firefox")) as firefox:
        yield firefox


@pytest.fixture
async def firefox(started_firefox):
    """Any test fails if its page throws."""
    started_firefox.errors.clear()
    yield started_firefox
    await started_firefox.close_tab()
    assert started_firefox.errors == []


async def test_firefox_draws_every_page(firefox, shop):
    await firefox.goto(shop.url)
    await firefox.find("nav a")
    links = await firefox.evaluate("[...document.querySelectorAll('nav a')].map((link) => link.href)")
    addresses = [link["value"] for link in links["value"]]
    assert len(addresses) >= 5

    for address in addresses:
        await firefox.goto(address)
        await firefox.find("main h1")
        await firefox.find("main :is(.card, .empty, table, textarea)")
        failure = await firefox.evaluate("document.querySelector('main .page > .failure')?.textContent")
        assert failure.get("value") is None, address


async def test_firefox_draws_a_graph_whose_text_fits_its_nodes(firefox, shop):
    await firefox.goto(f"{shop.url}/#/components/graph/restock")

    await firefox.find(".node", "repeat until")

    fits = "(node) => node.offsetHeight <= node.parentNode.height.baseVal.value"
    assert (await firefox.evaluate(f"[...document.querySelectorAll('.node')].every({fits})"))["value"]


async def test_firefox_chats_and_sees_the_answer_as_it_streams(firefox, shop, gate):
    await firefox.goto(f"{shop.url}/#/playground?agent=writer&thread=in-firefox")

    await firefox.click("textarea[aria-label=Message]")
    await firefox.type(f"{gate}{ENTER}")

    await firefox.find(".bubble", "The first half")
    gate.touch()
    await firefox.find(".bubble", "The first half and the second.")


async def test_firefox_approves_a_call_with_every_digit_shown(firefox, shop):
    run = await shop.client.invoke("cashier", "Refund it.")
    await firefox.goto(f"{shop.url}/#/runs/{run.run_id}")
    await firefox.find("form.question", "9007199254740993")

    await firefox.click("button", "Approve")

    await firefox.find("h1", "completed")
    await firefox.click("[role=treeitem][data-kind=tool]", "refund")
    await firefox.find(".inspector", '"refunded": 5')


async def test_firefox_signs_in_reads_a_diff_and_rolls_back(firefox, shop):
    good = await greet_with(shop, "Hello from the past")
    await greet_with(shop, "Hello from the future")
    await firefox.goto(f"{shop.url}/#/history")
    await firefox.find("ins mark", "future")

    await firefox.click(f"[aria-label='Revision {good}'] button", "Roll back")
    await firefox.find("dialog input")
    await firefox.type(f"{ADMIN_TOKEN}{ENTER}")
    await firefox.click("dialog button", "Roll back")

    await firefox.find(".toast", "Rolled back")
    assert await (await shop.client.invoke("greeter", "Hi")).result() == "Hello from the past"


MARK_A_STALLED_READ = """{
    const read = Response.prototype.text;
    Response.prototype.text = function () {
        if (this.headers.has("Stalled")) document.body.classList.add("stalled");
        return read.call(this);
    };
}"""
"""Nothing else shows that the page has a reply's headers, and now waits for its body."""


@pytest.fixture
async def stalled_relay(firefox, shop):
    """Firefox shows the schedules through this relay, and is reading a reply that has stopped halfway."""
    async with Relay(shop.url) as relay:
        await firefox.goto(f"{relay.url}/#/schedules")
        await firefox.find("main h1", "Schedules")
        await firefox.evaluate(MARK_A_STALLED_READ)
        relay.stalled_path = "/schedules"
        await firefox.find("body.stalled")
        yield relay


@pytest.mark.parametrize("cause", ["reset", "stop button"])
async def test_firefox_takes_a_break_in_mid_reply_for_an_outage_and_recovers(firefox, stalled_relay, cause):
    if cause == "reset":
        stalled_relay.reset_stalled()
    else:
        await firefox.evaluate("window.stop()")

    await firefox.find("#outage", "The gateway does not answer")

    stalled_relay.stalled_path = None
    stalled_relay.reset_stalled()
    await firefox.find("body:has(#outage:empty)")
    await firefox.find("main .empty, main table")


@pytest.mark.usefixtures("stalled_relay")
async def test_firefox_leaves_for_another_site_in_mid_reply_without_an_error(firefox, shop):
    await firefox.navigate(shop.url)

    await firefox.find("main h1", "Fleet")
    assert firefox.errors == []


@pytest.mark.usefixtures("stalled_relay")
async def test_firefox_goes_to_another_page_in_mid_reply_without_an_outage(firefox):
    await firefox.evaluate(WATCH_FOR_AN_OUTAGE)

    await firefox.click("nav a", "Fleet")

    await firefox.find("main h1", "Fleet")
    assert (await firefox.evaluate("hadOutage"))["value"] is False
