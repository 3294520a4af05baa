"""What a browser fetches for a page, and what it does when that is no longer there."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.console.shopfront import WATCH_FOR_AN_OUTAGE

FILES = """() => performance.getEntriesByType("resource")
    .filter((each) => each.name.includes("/console/"))
    .map((each) => ({ name: each.name.split("/").slice(5).join("/"), bytes: each.transferSize }))"""
PRELOADED = """links => links.map((link) => link.href.split("/").slice(5).join("/"))"""


async def open_schedules(page):
    await page.goto("/#/schedules")
    await expect(page.get_by_role("heading", name="Schedules")).to_be_visible()


async def test_a_page_loads_the_preloaded_modules_and_its_own_and_the_next_visit_fetches_none(page):
    await open_schedules(page)
    preloaded = await page.locator("link[rel=modulepreload]").evaluate_all(PRELOADED)
    scripts = {file["name"] for file in await page.evaluate(FILES) if file["name"].endswith(".js")}
    assert scripts == {"main.js", *preloaded, "pages/schedules.js"}

    await page.goto("about:blank")
    await open_schedules(page)
    assert [file["name"] for file in await page.evaluate(FILES) if file["bytes"]] == []


@pytest.mark.usefixtures("interception")
async def test_a_page_that_is_first_opened_in_an_outage_comes_once_that_is_over(page):
    await open_schedules(page)
    await page.route("**/pages/budgets.js", lambda route: route.abort())
    await page.get_by_role("link", name="Budgets").click()
    await expect(page.locator("#outage")).to_contain_text("The gateway does not answer")

    await page.unroute("**/pages/budgets.js")
    await expect(page.get_by_role("heading", name="Budgets")).to_be_visible()


@pytest.mark.usefixtures("interception")
async def test_leaving_a_page_that_waits_for_a_reply_is_no_outage(page):
    await open_schedules(page)
    asked = asyncio.Event()
    await page.route("**/schedules", lambda route: asked.set())
    await asked.wait()
    await page.evaluate(WATCH_FOR_AN_OUTAGE)

    await page.get_by_role("link", name="Budgets").click()

    await expect(page.get_by_role("heading", name="Budgets")).to_be_visible()
    assert await page.evaluate("hadOutage") is False


@pytest.mark.usefixtures("interception")
async def test_a_tab_from_before_an_upgrade_offers_to_reload(page):
    await open_schedules(page)
    await page.route("**/pages/budgets.js", lambda route: route.fulfill(status=404), times=1)
    await page.get_by_role("link", name="Budgets").click()
    await expect(page.get_by_role("alert")).to_contain_text("another version of the console")

    await page.get_by_role("button", name="Reload").click()
    await expect(page.get_by_role("searchbox", name="Tenant")).to_be_visible()
