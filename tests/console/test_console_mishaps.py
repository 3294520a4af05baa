"""Double clicks, lost replies, old links, many tabs, reloads and outages, in a browser."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import expect

from tests.console.shopfront import ADMIN_TOKEN, READ_TOKEN, Shopfront, sign_in
from tests.console.test_console_fleet import greet_with
from tests.console.test_console_runs import button, chat, say, step, title


async def click_again(page, target):
    """The second click of a double click, which lands on whatever has come under the pointer."""
    await target.click(trial=True)
    await target.hover()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)


async def test_answering_one_question_leaves_the_other_in_place_with_its_text(page, shop):
    run = await shop.watch(page, "accountant", "Refund both.")
    small, large = page.locator("form.question").first, page.locator("form.question").last
    await expect(large).to_contain_text("9000")
    await large.get_by_label("Reason").fill("Too much")

    await button(small, "Approve").click()

    await expect(button(small, "Approve")).to_be_disabled()
    await expect(step(page, "Paused")).to_have_count(2)
    await expect(large.get_by_label("Reason")).to_have_value("Too much")
    await click_again(page, button(large, "Approve"))
    await button(large, "Deny").click()
    await expect(title(page)).to_contain_text("completed")
    results = [str(event.payload) async for event in run.events() if event.kind == "tool.completed"]
    assert len([result for result in results if "refunded" in result]) == 1


async def test_a_double_click_on_send_does_not_stop_the_run(page, gate):
    await chat(page, "writer", "double-click")
    await page.get_by_label("Message").fill(str(gate))

    await button(page, "Send").click()
    await click_again(page, button(page, "Stop"))

    await expect(button(page, "Send")).to_be_disabled()
    gate.touch()
    await expect(page.locator("footer")).to_contain_text("completed")


@pytest.mark.usefixtures("interception")
async def test_a_message_sent_again_after_a_lost_reply_makes_one_turn(page, shop):
    async def lose_reply(route):
        await route.fetch()
        await route.abort()

    await chat(page, "echo", "lost-reply")
    await page.route("**/invoke", lose_reply, times=1)
    await page.get_by_label("Message").fill("Once")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("The gateway does not answer.")).to_be_visible()

    await page.keyboard.press("Enter")

    await expect(page.locator(".bubble")).to_have_text(["Once", "You said: Once"])
    assert len((await shop.client.thread_runs("lost-reply")).runs) == 1


@pytest.mark.usefixtures("interception")
async def test_a_rollback_is_previewed_and_its_refusal_shows_after_the_page_is_left(page, shop):
    good = await greet_with(shop, "Before the extra agent")
    await shop.fleet.apply({"agents": {"extra": {"model": "parrot"}}})
    await page.goto("/#/history")
    await page.get_by_role("region", name=f"Revision {good}", exact=True).get_by_role("button").click()
    await sign_in(page, ADMIN_TOKEN)
    dialog = page.get_by_role("dialog")
    await expect(dialog).to_contain_text("1 component removed.")
    await expect(dialog).to_contain_text("agent:extra")
    held = asyncio.Queue()
    await page.route("**/registry/rollback", lambda route: held.put_nowait(route))

    await button(dialog, "Roll back").click()

    request = await asyncio.wait_for(held.get(), 60)
    await expect(button(dialog, "Not now")).to_be_disabled()
    await page.evaluate("location.hash = '#/runs'")
    await expect(dialog).to_have_count(0)
    await shop.client.lock()
    try:
        await request.continue_()
        await expect(page.locator(".toast")).to_contain_text("locked")
    finally:
        await shop.client.unlock()


async def test_a_link_opens_the_agent_that_it_names_or_none(page):
    await chat(page, "retired", "old-link")
    await expect(page.get_by_text("There is no agent named retired")).to_be_visible()
    await expect(page.get_by_label("Message")).to_have_count(0)

    await chat(page, "mirror", "old-link")
    await say(page, "Hi")

    await expect(page.locator(".bubble")).to_have_text(["Hi", "You said: Hi"])


async def test_a_run_is_cancelled_while_six_other_tabs_follow_it(page, profile, shop, gate):
    run = await shop.watch(page, "writer", str(gate))
    async with AsyncExitStack() as tabs:
        for _ in range(6):
            tab = await tabs.enter_async_context(await profile.new_page())
            await tab.goto(f"/#/runs/{run.run_id}")
            await expect(step(tab, "The first half")).to_be_visible()

        await button(page, "Cancel run").click()
        await button(page.get_by_role("dialog"), "Cancel run").click()

        await expect(title(page)).to_contain_text("cancelled")


async def test_a_reload_keeps_a_stopped_turn_and_the_question_of_an_earlier_one(page, shop, gate):
    await chat(page, "cashier", "reloaded")
    await say(page, "Refund it.")
    await expect(button(page, "Approve")).to_be_visible()
    await page.get_by_label("Agent").select_option("writer")
    await say(page, str(gate))
    await expect(page.get_by_text("The first half")).to_be_visible()
    await button(page, "Stop").click()
    await expect(page.locator("footer").last).to_contain_text("cancelled")

    await page.reload()

    await expect(page.locator("footer .badge")).to_have_text(["interrupted", "cancelled"])
    await button(page, "Approve").click()
    await expect(page.locator("footer .badge")).to_have_text(["completed", "cancelled"])


@pytest.mark.parametrize("server", ["nats", "redis"])
async def test_a_run_is_not_called_running_while_a_server_is_away(page, shop, gate, server):
    await page.set_viewport_size({"width": 390, "height": 500})
    await chat(page, "writer", f"without-{server}")
    await say(page, str(gate))
    await expect(page.get_by_text("The first half")).to_be_visible()
    away = getattr(shop.fleet.servers, server)

    away.kill()
    try:
        await expect(page.locator("footer")).to_contain_text("status unknown")
        await expect(page.locator("#outage")).to_contain_text("Trying again")
        await button(page, "Stop").click(trial=True)  # The banner does not cover it.
    finally:
        away.start()
        await shop.fleet.servers.up()
        await shop.fleet.ready(*shop.fleet.runtimes, shop.gateway)

    gate.touch()
    await expect(page.locator("footer")).to_contain_text("completed")
    await expect(page.locator("#outage")).to_be_empty()


async def test_killed_runtimes_are_listed_as_gone_and_a_runs_status_is_then_unknown(page, profile, shop):
    run = await shop.watch(page, "packer", "sleep")
    await expect(page.get_by_text("Sleeping")).to_be_visible()
    runtimes = shop.fleet.runtimes
    async with await profile.new_page() as fleet_page:
        await fleet_page.goto("/")
        await expect(fleet_page.locator(".revision")).to_have_count(len(runtimes))

        for runtime in runtimes:
            runtime.kill()
        try:
            await expect(title(page)).to_contain_text("status unknown")
            await expect(page.locator("#outage")).to_contain_text("No runtime is running")
            await expect(fleet_page.get_by_role("region", name="Gone since")).to_contain_text(runtimes[0].id)
        finally:
            for runtime in runtimes:
                runtime.start()
            await shop.fleet.ready(*runtimes)

    await expect(page.get_by_text("Sleeping")).to_be_visible()
    await run.cancel()


async def test_a_token_that_is_no_longer_known_leads_to_signing_in(page, shop, gate):
    closed = Shopfront(shop.fleet, open=False)
    await shop.fleet.ready(closed.gateway)
    await shop.client.submit("writer", str(gate), admit=True, thread_id="rotated")
    await page.goto(f"{closed.url}/#/playground?agent=writer&thread=rotated")
    await sign_in(page, READ_TOKEN)
    await expect(page.get_by_text("The first half")).to_be_visible()

    await page.evaluate("sessionStorage['hotplug.token'] = 'rotated-away'")

    await sign_in(page, READ_TOKEN)
    await expect(page.get_by_text("The first half")).to_be_visible()
    await closed.gateway.stop()
