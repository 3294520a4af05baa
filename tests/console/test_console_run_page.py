"""What a run's page says of failures, waits, owners and lost calls, and what it lets an operator do about them."""

import re

import pytest
from playwright.async_api import expect

from hotplug.types.errors import NotFound
from tests.console.test_console_runs import button, details, step, title

LEFT_EDGES_OF_FIRST_AND_LAST_CHARACTER = """({ firstChild: text }) => [0, text.length - 1].map((at) => {
    const range = new Range();
    range.setStart(text, at);
    range.setEnd(text, at + 1);
    return range.getBoundingClientRect().left;
})"""


def fact(page, label):
    return page.locator(".card > .facts > div", has=page.get_by_text(label, exact=True)).locator("dd")


async def test_a_failure_in_code_names_its_step_and_its_line_and_quotes_nothing_sensitive(page, shop):
    run = await shop.watch(page, "packer", "weigh")
    failure = page.get_by_role("region", name="Failure")

    await expect(page.locator("[role=treeitem][data-kind=step] strong")).to_have_text(["pick a box", "weigh"])
    await button(failure, "weigh").click()

    await expect(details(page).get_by_role("heading", level=2)).to_have_text("weigh")
    await expect(failure.locator(".traceback").first).to_contain_text(re.compile(r'tools\.py", line \d+, in weigh'))
    await expect(failure.locator(".traceback").first).not_to_contain_text("engine")
    assert "DOOR-8841" in (await run.info()).traceback
    await expect(page.locator("main")).not_to_contain_text("DOOR-8841")


async def test_a_call_that_code_made_and_that_was_refused_shows_its_arguments(page, shop):
    await shop.watch(page, "packer", "ship")

    await button(page.get_by_role("region", name="Failure"), "ship").click()

    await expect(details(page).locator(".labelled", has_text="Arguments")).to_contain_text('"speed": "rocket"')


async def test_items_are_numbered_and_the_failure_leads_to_its_own(page, shop):
    await shop.watch(page, "stocktake", [*range(60), "top", *range(9)])

    await button(page.get_by_role("region", name="Failure"), "stock (item 60)").click()

    await expect(page.get_by_role("treeitem", selected=True)).to_contain_text("item 60")
    await page.get_by_label("Filter steps").fill("item 2")
    await expect(page.get_by_role("treeitem")).to_have_text([re.compile('item 2.*"shelf":2}')])


async def test_a_run_says_whose_it_is_why_it_waits_and_how_it_was_scored(page, shop):
    run = await shop.watch(page, "packer", "sleep", tenant="acme", user="ada")

    await expect(fact(page, "Waiting")).to_have_text(re.compile(r"Sleeping, wakes in (2 h 0|1 h 5\d) min"))
    await expect(fact(page, "Owner")).to_have_text("acmeada")
    await expect(page.get_by_role("treeitem").first).to_have_attribute("data-status", "waiting")
    await shop.client.cancel(run.run_id)
    await run.wait()
    await shop.client.score(run.run_id, "helpful", 0.75)
    await page.reload()
    await expect(fact(page, "Scores")).to_have_text("helpful 0.75")


async def test_a_cancelled_run_is_retried_and_then_deleted(page, shop, gate):
    first = await shop.watch(page, "writer", str(gate))
    await expect(step(page, "The first half")).to_be_visible()
    await first.cancel()
    gate.touch()

    await button(page, "Retry").click()
    await button(page.get_by_role("dialog"), "Retry").click()

    await expect(title(page)).to_contain_text("completed")
    await fact(page, "Retry of").get_by_role("link", name=first.run_id).click()
    await expect(fact(page, "Retried as")).to_be_visible()
    await expect(button(page, "Retry")).to_have_count(0)
    await button(page, "Delete").click()
    await button(page.get_by_role("dialog"), "Delete").click()
    await expect(page).to_have_url(re.compile("#/runs$"))
    with pytest.raises(NotFound):
        await shop.client.get_run(first.run_id)


async def test_long_names_and_right_to_left_text_stay_in_place_on_a_phone(page, shop):
    long_name = "x" * 250
    await page.set_viewport_size({"width": 390, "height": 800})
    await shop.watch(page, "packer", "שלום!", thread_id=long_name, tenant=long_name, tags=[long_name[:60]])

    await expect(button(page, long_name)).to_be_visible()

    await expect(button(page, "Delete")).to_be_in_viewport(ratio=1)
    assert await page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
    greeting = details(page).get_by_text("שלום!", exact=True).first
    first, last = await greeting.evaluate(LEFT_EDGES_OF_FIRST_AND_LAST_CHARACTER)
    assert last < first
