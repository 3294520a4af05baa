"""The list of runs with its batches, and the inbox, in a browser."""

import asyncio
import re
from datetime import timedelta

import pytest
from playwright.async_api import expect

from hotplug.types.base import utc_now
from tests.console.test_console_runs import button


def rows(page):
    return page.locator(".run-list tbody tr")


def batch(page):
    return page.get_by_role("region", name="Batch")


def tally(page):
    return batch(page).locator(".facts > div")


def questions(page):
    return page.get_by_role("region", name="Open questions").locator(".item")


def opened(page):
    return page.locator(".opened:visible")


async def filter_by(page, label, text):
    await page.get_by_label(label, exact=True).fill(text)
    await page.keyboard.press("Enter")


async def settled(shop, name, input="Go.", **options):
    """The record of a new run, once it has ended or paused."""
    return await (await shop.client.invoke(name, input, **options)).wait()


async def delayed(shop, count, tenant):
    submit = shop.client.submit
    return await asyncio.gather(*(submit("echo", "hi", admit=True, tenant=tenant, delay="3h") for _ in range(count)))


async def test_filters_are_kept_in_the_address_and_a_waiting_run_says_until_when(page, shop):
    await settled(shop, "echo", tenant="filtered", user="ann", thread_id="t1")
    await shop.client.submit("echo", "hi", admit=True, tenant="filtered", user="bo", thread_id="t1", delay="3h")
    await page.goto("/#/runs")

    await filter_by(page, "Tenant", "filtered")
    await expect(rows(page)).to_have_count(2)
    await page.get_by_label("Waiting").select_option("start")
    await page.reload()
    await expect(rows(page)).to_have_text([re.compile(r"Delayed, starts in (2 h 59|3 h 0) min.*filteredbo")])

    await filter_by(page, "Since", "yesterday")
    await expect(page.get_by_role("alert")).to_contain_text("Write how long ago")
    await filter_by(page, "Since", "1h")
    await rows(page).get_by_role("link", name="t1").click()
    await expect(page).to_have_url(re.compile(r"#/runs\?thread=t1&tenant=filtered&user=bo$"))
    await expect(rows(page)).to_have_count(1)


async def test_a_selection_is_retried_and_the_account_names_the_run_that_was_refused(page, shop):
    kept, deleted = [await settled(shop, "checkout", {}, tenant="retrier") for _ in range(2)]
    await settled(shop, "echo", tenant="retrier")
    await page.goto("/#/runs?tenant=retrier")
    await page.get_by_label("Select every run on this page").check()
    await button(page, "Retry selected").click()
    await expect(page.get_by_role("dialog")).to_contain_text("This will retry 2 runs.")
    await shop.client.delete_run(deleted.run_id)

    await button(page, "Retry runs").dblclick()

    await expect(tally(page).filter(has_text="Retried")).to_have_text("Retried1")
    await expect(batch(page).get_by_role("row").filter(has_text="Refused")).to_contain_text(deleted.run_id)
    await expect(batch(page)).to_contain_text((await shop.client.get_run(kept.run_id)).retried_as)


@pytest.mark.usefixtures("interception")
async def test_all_that_match_are_cancelled_on_every_page_with_a_stop_and_an_outage_between(page, shop):
    (spared,) = await delayed(shop, 1, "spared")
    await delayed(shop, 55, "doomed")
    held = asyncio.Queue()
    await page.route("**/cancel", lambda route: held.put_nowait(route))
    await page.goto("/#/runs?tenant=doomed")
    await button(page, "Cancel all that match").click()
    await expect(page.get_by_role("dialog")).to_contain_text("This will cancel 55 runs.")
    await button(page, "Cancel runs").click()

    first, second, third = [await asyncio.wait_for(held.get(), 60) for _ in range(3)]
    await button(batch(page), "Stop").click()
    await asyncio.gather(first.continue_(), second.continue_(), third.abort())

    await expect(batch(page).get_by_role("status")).to_have_text("Cancelling 55 runs: stopped")
    await expect(tally(page).filter(has_text="No reply")).to_have_text("No reply, so not known1")
    await expect(tally(page).last).to_have_text("Not tried52")
    await page.unroute("**/cancel")
    await button(page, "Go on").click()
    await expect(batch(page).get_by_role("status")).to_have_text("Cancelling 55 runs: finished")
    await page.get_by_role("radio", name="Queued").check()
    await expect(page.get_by_text("No run matches")).to_be_visible()
    assert (await spared.info()).status == "queued"


async def test_one_run_is_cancelled_from_its_row(page, shop):
    run, other = await delayed(shop, 2, "single")
    await page.goto("/#/runs?tenant=single")

    await button(rows(page).filter(has_text=run.run_id), "Cancel").click()
    await button(page, "Cancel runs").click()

    await expect(rows(page).filter(has_text=run.run_id)).to_contain_text("cancelled")
    assert (await other.info()).status == "queued"


async def test_the_inbox_has_the_soonest_first_by_the_servers_clock_and_keeps_what_was_typed(page, shop):
    for name in ("cashier", "poll", "dispatcher"):
        await settled(shop, name, tenant="sorted")
    await settled(shop, "cashier", tenant="another")
    await page.add_init_script(f"Date.now = () => {(utc_now() + timedelta(days=1)).timestamp() * 1000}")
    await page.goto("/#/inbox")

    await filter_by(page, "Tenant", "sorted")

    expected = [r"Questionin [78] min", r"dispatchin (1 h 5\d|2 h 0) min", "refund"]
    await expect(questions(page)).to_have_text([re.compile(each) for each in expected])
    await expect(page.get_by_role("navigation").locator(".count")).to_have_text(re.compile(r"^([4-9]|\d\d+)"))
    await opened(page).get_by_label("Answer", exact=True).fill("large")
    await questions(page).last.click()
    await opened(page).get_by_label("Reason").fill("Too late")
    await button(page, "Deny").dblclick()
    await expect(opened(page)).to_contain_text(re.compile("Denied.*Too late", re.DOTALL))
    await button(page, "Next question").click()
    await expect(opened(page).get_by_label("Answer", exact=True)).to_have_value("large")
    await expect(questions(page)).to_have_count(2)


async def test_an_edit_that_does_not_fit_is_refused_in_place_and_a_mended_one_runs(page, shop):
    run = await settled(shop, "dispatcher", tenant="editor")
    await page.goto("/#/inbox?tenant=editor")

    await page.get_by_label("parcels").fill("12")
    await page.get_by_label("Reason").fill("Split it")
    await button(page, "Approve").click()

    await expect(opened(page).get_by_role("alert")).to_have_text("parcels: 12 is greater than the maximum of 9.")
    await expect(page.get_by_label("parcels")).to_have_attribute("aria-invalid", "true")
    await page.get_by_label("parcels").fill("3")
    await button(page, "Approve").click()
    await expect(opened(page).get_by_role("heading", level=2)).to_have_text("Approved with changes")
    await expect(opened(page).get_by_role("alert")).to_have_count(0)
    (answer,) = (await shop.client.get_run(run.run_id)).answers.values()
    assert answer == {"approved": True, "reason": "Split it", "arguments": {"parcels": 3}}


async def test_of_two_people_who_answer_at_once_the_later_is_told_and_answers_nothing_else(page, shop):
    run = await settled(shop, "accountant", tenant="rivals")
    small, large = run.interrupts

    async def let_the_other_go_first(route):
        await shop.client.resume(run.run_id, {small.id: False})
        await route.continue_()

    await page.route("**/resume", let_the_other_go_first)
    await page.goto("/#/inbox?tenant=rivals")

    await button(page, "Approve").dblclick()

    await expect(opened(page).get_by_role("heading", level=2)).to_have_text("Denied elsewhere")
    await expect(opened(page).get_by_role("alert")).to_contain_text("has a different answer already")
    await expect(questions(page)).to_have_text([re.compile("9000")])
    assert large.id not in (await shop.client.get_run(run.run_id)).answers
