"""What an operator looks for is there to be found, in a browser."""

import re
from base64 import b64encode
from datetime import UTC, datetime, timedelta

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from tests.console.test_console_runs import button, chat, details, say, step, title


async def test_a_paused_run_offers_its_artifacts_and_says_that_they_are_the_threads(page, shop):
    await shop.watch(page, "sign_off", {}, thread_id="drafts")

    await expect(title(page)).to_contain_text("interrupted")
    await expect(button(page, "receipt.html")).to_be_visible()
    await expect(page.get_by_text("Artifacts of the whole thread")).to_be_visible()


async def test_users_of_an_alias_count_as_users_of_its_target(page):
    await page.goto("/#/components/chat_provider/parrot")

    await expect(page.get_by_role("link", name="imitator")).to_be_visible()


async def test_a_denied_call_shows_its_arguments(page, shop):
    await shop.watch(page, "cashier", "Refund it.")
    await button(page, "Deny").click()
    await expect(step(page, "cashier")).to_have_attribute("data-status", "completed")

    await page.locator("[role=treeitem][data-kind=tool][data-status=failed]").click()

    await expect(details(page).locator(".labelled", has_text="Arguments")).to_contain_text("9007199254740993")


async def test_a_whole_id_finds_a_run_that_is_not_on_the_first_page(page, shop):
    await (await shop.client.invoke("echo", "hi", run_id="long-ago", thread_id="old-thread")).result()
    await page.route(
        lambda url: "/runs?" in url and "thread_id" not in url,
        lambda route: route.fulfill(json={"runs": [], "next": "more"}),
    )

    for text in ("long-ago", "old-thread"):
        await page.goto("about:blank")
        await page.goto(f"/#/runs?q={text}")
        await expect(page.locator("tbody tr")).to_contain_text(["long-ago"])


async def test_a_thread_named_with_dots_is_listed_and_opened(page, shop):
    await (await shop.client.invoke("echo", "hi", run_id="dotted", thread_id="..")).result()

    await page.goto("/#/runs?thread=..")
    await expect(page.locator("tbody tr")).to_contain_text(["dotted"])
    await chat(page, "echo", "..")
    await expect(page.locator(".bubble")).to_have_text(["hi", "You said: hi"])


async def test_a_message_takes_its_direction_from_its_own_text(page):
    await chat(page, "echo", "hebrew")

    await say(page, "שלום!")

    await expect(page.locator(".bubble").first).to_have_css("unicode-bidi", "plaintext")


async def test_a_timeline_is_filtered_and_folded_and_leads_to_the_failure(page, shop):
    await shop.watch(page, "checkout", {})
    rows = page.get_by_role("treeitem")
    await expect(rows.first).to_have_attribute("data-status", "failed")

    await button(page, "Fold all").click()
    await expect(rows).to_have_count(2)
    await page.get_by_label("Filter steps").fill("no such step")
    await expect(rows).to_have_count(0)

    for jump in ("Next failure", "Slowest step"):
        await button(page, jump).click()
        await expect(details(page).get_by_role("heading", level=2)).to_have_text("charge")
        await rows.first.click()
        await expect(details(page).get_by_role("heading", level=2)).to_have_text("checkout")


async def test_times_follow_the_gateways_clock(page, shop):
    await page.add_init_script(f"Date.now = () => {(datetime.now(UTC) + timedelta(days=3)).timestamp() * 1000}")

    await shop.watch(page, "echo", "What time is it?")

    await expect(page.locator("time")).to_have_text(re.compile("just now|min ago"))


async def test_the_fleet_shows_the_events_that_a_publishers_target_refused(page, shop):
    async def refuse(request):
        return web.Response(status=413)

    secret = shop.fleet.write("webhook-secret", f"whsec_{b64encode(bytes(range(32))).decode()}")
    async with RawTestServer(refuse) as target:
        entry = {"type": "webhook", "url": str(target.make_url("/")), "secret": f"${{file:{secret}}}"}
        await shop.fleet.apply(
            {"event_publishers": {"audit": entry | {"filter": {"tags": ["audited"], "kinds": ["run.*"]}}}}
        )
        publisher = await shop.fleet.add("publisher")
        try:
            await shop.client.invoke("echo", "hi", tags=["audited"])
            await page.goto("/")
            await expect(page.get_by_role("region", name="Publishers")).to_contain_text(re.compile("2 events.*413"))
        finally:
            await publisher.stop()
            await shop.client.remove("event_publisher:audit", abandon_data=True)


async def test_arguments_show_their_values_and_ranges(page):
    await page.goto("/#/components/tool/ship")

    await expect(page.locator("tbody tr")).to_contain_text(
        ['"post" | "courier"', "integer, ≥ 1, ≤ 9", "Address | null", 'to.country"NO" | "SE"']
    )


async def test_an_agents_page_has_its_prompt(page):
    await page.goto("/#/components/agent/support")

    await expect(page.get_by_role("region", name="Instructions")).to_contain_text("Help the customer.")


async def test_a_graphs_drawing_has_whole_names_conditions_and_loops(page):
    await page.goto("/#/components/graph/restock")

    await expect(page.locator(".node")).to_contain_text(
        [
            "for each of =input, 4 at once",
            "only if =sum(count_every_shelf_in_the_northern_warehouse_twice) < `10`",
            "repeat until =result.status == 'delivered', 5 times at most",
            "waits for the signal payment",
            "sleeps",
        ]
    )
    await expect(page.locator(".loop")).to_have_count(1)
    fits = "node => node.scrollWidth <= node.clientWidth && node.offsetHeight <= node.parentNode.height.baseVal.value"
    assert await page.locator(".node").evaluate_all(f"nodes => nodes.every({fits})")
