"""The fleet, its history and its components in a browser; and tokens, keys and themes."""

import re

from playwright.async_api import expect

from tests.console.shopfront import ADMIN_TOKEN, READ_TOKEN, Shopfront, sign_in


async def greet_with(shop, greeting):
    providers = {"greeting": {"type": "scripted", "replies": [greeting]}}
    applied = await shop.fleet.apply({"chat_providers": providers, "agents": {"greeter": {"model": "greeting"}}})
    return applied.revision


async def test_a_swap_is_seen_landing_on_every_runtime(page, shop):
    before = await greet_with(shop, "Good morning")
    await page.goto("/")
    await expect(page.locator(".revision")).to_have_text([str(before)] * 2)

    after = await greet_with(shop, "Good evening")

    await expect(page.locator(".revision[data-landed]")).to_have_text([str(after)] * 2)
    await expect(page.get_by_text(f"Revision {after} is live on 2 of 2 replicas")).to_be_visible()


async def test_history_shows_the_keys_and_the_lines_that_changed(page, shop):
    await shop.fleet.apply({"agents": {"clerk": {"instructions": "Greet.\nBe brief.\nSign off."}}})
    await page.goto("/#/history")

    edited = {"instructions": "Greet.\nBe kind.\nSign off.", "model": "small"}
    revision = (await shop.fleet.apply({"agents": {"clerk": edited}})).revision

    change = page.get_by_role("region", name=f"Revision {revision}", exact=True)
    await expect(change.locator("del")).to_have_text(["Be brief."])
    await expect(change.locator("ins")).to_have_text(["Be kind.", "small"])
    await expect(change.locator("mark")).to_have_text(["brief", "kind"])
    await expect(change.get_by_role("heading", level=3)).to_have_text(["instructions", "model"])


async def test_history_shows_the_lines_of_code_that_changed(page, shop):
    for price in (5, 7):
        shop.fleet.write("prices.py", f"def quote() -> int:\n    return {price}\n")
        applied = await shop.fleet.apply({"tools": {"quote": {"type": "python", "target": "prices.py:quote"}}})

    await page.goto("/#/history")

    change = page.get_by_role("region", name=f"Revision {applied.revision}", exact=True)
    await expect(change.locator(".line")).to_have_text(["def quote() -> int:", "return 5", "return 7"])
    await expect(change.locator("summary")).to_contain_text(["prices.py", "New code for 1 component"])
    await shop.fleet.client.remove("tool:quote")


async def test_a_rollback_takes_an_admin_token_and_brings_the_old_behaviour_back(page, shop):
    good = await greet_with(shop, "Welcome")
    await greet_with(shop, "Go away")
    await page.goto("/#/history")

    await page.get_by_role("region", name=f"Revision {good}", exact=True).get_by_role("button").click()
    await sign_in(page, READ_TOKEN)
    await expect(page.get_by_role("alert")).to_have_text("This token does not have the admin role.")
    await sign_in(page, ADMIN_TOKEN)
    await page.get_by_role("dialog").get_by_role("button", name="Roll back").click()

    await expect(page.get_by_role("region", name=f"Revision {good + 2}", exact=True)).to_contain_text("current")
    assert await (await shop.client.invoke("greeter", "Hi")).result() == "Welcome"


async def test_a_graph_is_drawn_with_each_node_below_those_that_it_waits_for(page, shop):
    edges = (await shop.client.component("graph:claim")).topology["edges"]
    await page.goto("/#/components")
    await page.get_by_role("searchbox").fill("facts claim")
    await expect(page.locator(".tile")).to_have_count(1)

    await page.locator(".tile").click()

    await expect(page.locator(".edge")).to_have_count(len(edges))
    nodes = await page.locator(".node strong").all()
    tops = {await node.text_content(): (await node.bounding_box())["y"] for node in nodes}
    assert all(tops[earlier] < tops[later] for earlier, later in edges)


async def test_a_tool_shows_its_description_its_arguments_and_its_users(page):
    await page.goto("/#/components/tool/search_help")

    await expect(page.get_by_text("Searches the help centre.")).to_be_visible()
    await expect(page.locator("tbody tr")).to_have_text(["querystringrequired", "limitinteger3"])
    await page.get_by_role("link", name="policy").click()
    await expect(page.get_by_text("Knows the returns policy.")).to_be_visible()


async def test_a_closed_gateway_shows_nothing_until_a_known_token_is_given(page, shop):
    closed = Shopfront(shop.fleet, open=False)
    await shop.fleet.ready(closed.gateway)
    run = await shop.client.invoke("echo", "psst")
    await page.goto(f"{closed.url}/#/runs/{run.run_id}")

    await sign_in(page, "not-a-token-that-it-knows")
    await expect(page.get_by_role("alert")).to_have_text("The gateway does not know this token.")
    await sign_in(page, READ_TOKEN)
    await expect(page.get_by_role("treeitem").last).to_contain_text("You said: psst")
    await page.get_by_role("button", name="Sign out").click()

    await expect(page.get_by_text("This fleet needs a token")).to_be_visible()
    await closed.gateway.stop()


async def tab_to_and_press(page, control):
    await expect(control).to_be_visible()
    for _ in range(40):
        if await control.and_(page.locator(":focus")).count():
            break
        await page.keyboard.press("Tab")
    await expect(control).to_be_focused()
    await page.keyboard.press("Enter")


async def test_a_run_is_found_and_approved_by_keyboard_alone(page, shop):
    run = await shop.client.invoke("cashier", "Refund it.", run_id="by-keyboard")
    await page.goto("/")

    await page.keyboard.type("gr")
    await expect(page.get_by_role("searchbox")).to_be_visible()
    await page.keyboard.type("/by-keyboard")
    await expect(page.locator("tbody tr")).to_have_text([re.compile("by-keyboard.*interrupted")])
    await tab_to_and_press(page, page.get_by_role("link", name="by-keyboard"))
    await tab_to_and_press(page, page.get_by_role("button", name="Approve"))

    await expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    assert "refunded" in await run.result()


async def test_the_theme_follows_the_system_until_it_is_switched(page):
    body, dark, light = page.locator("body"), "rgb(14, 15, 18)", "rgb(247, 247, 248)"
    await page.emulate_media(color_scheme="dark")
    await page.goto("/")
    await expect(body).to_have_css("background-color", dark)

    await page.get_by_role("button", name="Switch theme").click()
    await page.reload()

    await expect(body).to_have_css("background-color", light)

    # The tests share the browser's storage, so this also leaves the others a theme that follows the system.
    await page.get_by_role("button", name="Switch theme").click()
    await expect(body).to_have_css("background-color", dark)
    await page.emulate_media(color_scheme="light")
    await expect(body).to_have_css("background-color", light)
