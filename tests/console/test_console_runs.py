"""Watching and steering runs, and chatting with an agent, in a browser."""

import re
from urllib.parse import urlencode

from playwright.async_api import expect

from hotplug.events.tree import build_tree

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"


def title(page):
    return page.get_by_role("heading", level=1)


def details(page):
    return page.get_by_role("complementary", name="Details")


def step(page, text):
    return page.get_by_role("treeitem").filter(has_text=text)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_text_is_seen_while_the_model_is_still_writing(page, shop, gate):
    await shop.watch(page, "writer", str(gate))

    await expect(details(page).get_by_text("The first half", exact=True)).to_be_visible()
    await expect(title(page)).to_contain_text("running")
    gate.touch()
    await expect(details(page).get_by_text("The first half and the second.", exact=True)).to_be_visible()
    await expect(title(page)).to_contain_text("completed")


async def test_approving_a_tool_lets_it_run_with_the_arguments_shown(page, shop):
    run = await shop.watch(page, "cashier", "Refund it.")

    await expect(page.get_by_role("form", name="Approve a call of refund?")).to_contain_text("9007199254740993")
    await button(page, "Approve").click()

    await expect(title(page)).to_contain_text("completed")
    assert await run.result() == 'Result: {"order":9007199254740993,"refunded":5.0}'
    await expect(step(page, "Taken over")).to_have_count(0)


async def test_denying_a_tool_tells_the_model_the_reason(page, shop):
    run = await shop.watch(page, "cashier", "Refund it.")

    await page.get_by_label("Reason").fill("Too late")
    await page.keyboard.press("Enter")  # It decides nothing.
    await button(page, "Deny").click()

    await expect(title(page)).to_contain_text("completed")
    assert "Reason: Too late" in await run.result()


async def test_a_question_is_answered_in_words(page, shop):
    run = await shop.watch(page, "survey", {})

    await page.get_by_role("textbox", name="Answer").fill("deep blue")
    await button(page, "Answer").click()

    await expect(title(page)).to_contain_text("completed")
    assert await run.result() == "deep blue"


async def test_cancelling_asks_first_and_ends_the_run(page, shop, gate):
    run = await shop.watch(page, "writer", str(gate))

    await button(page, "Cancel run").click()
    await expect(page.get_by_role("dialog")).to_be_visible()
    assert not (await run.info()).finished
    await button(page.get_by_role("dialog"), "Cancel run").click()

    await expect(title(page)).to_contain_text("cancelled")
    assert (await run.info()).status == "cancelled"


async def test_markup_in_a_tool_result_stays_text(page, shop):
    await shop.watch(page, "reader", MARKUP, thread_id=MARKUP, tags=[MARKUP])

    await expect(title(page)).to_contain_text("completed")
    await step(page, "fetch_page").filter(has_text="{}").click()

    await expect(details(page).get_by_role("heading", name="Result")).to_be_visible()
    await expect(details(page).get_by_text(MARKUP, exact=True)).to_be_visible()
    await expect(page.locator("main img, main script, main b")).to_have_count(0)


async def test_an_error_is_shown_redacted_as_the_events_have_it(page, shop):
    run = await shop.watch(page, "checkout", {})

    await step(page, "charge").last.click()

    (failed,) = [event async for event in run.events() if event.kind == "tool.failed"]
    await expect(details(page).get_by_role("alert")).to_contain_text(failed.payload["error"]["message"])
    await expect(page.locator("main")).not_to_contain_text("4111")


async def test_the_timeline_is_the_tree_that_the_library_builds(page, shop):
    run = await shop.watch(page, "claim", {"order": 1042})
    await button(page, "Yes").click()
    await expect(title(page)).to_contain_text("completed")

    def outline(span, level=1):
        return [[span.name, span.status, level], *(row for each in span.children for row in outline(each, level + 1))]

    await expect(step(page, "claim")).to_have_attribute("data-status", "completed")
    drawn = await page.locator("[role=treeitem][data-status]").evaluate_all(
        "rows => rows.map(row => [row.querySelector('strong').textContent, row.dataset.status, +row.ariaLevel])"
    )
    assert drawn == outline(build_tree([event async for event in run.events()]))
    await expect(page.get_by_title("Checkpoint saved")).to_have_count(5)


async def test_an_artifact_is_downloaded(page, shop):
    await shop.watch(page, "claim", {"order": 7})
    await button(page, "Yes").click()

    async with page.expect_download() as download:
        await button(page, "receipt.html").click()

    assert (await (await download.value).path()).read_text() == "<h1>Order 7</h1>"


async def test_a_run_of_five_thousand_events_is_walked_by_keyboard_with_few_rows_drawn(page, shop):
    await shop.watch(page, "stocktake", list(range(2500)))
    await expect(page.get_by_text(re.compile(r"^5,0\d\d events$"))).to_be_visible(timeout=120_000)
    await expect(title(page)).to_contain_text("completed")

    await page.get_by_role("tree").press("End")
    await expect(details(page)).to_contain_text('"shelf": 2499')
    assert await page.get_by_role("treeitem").count() < 60
    await page.keyboard.press("ArrowLeft")
    await page.keyboard.press("ArrowLeft")
    await expect(page.get_by_role("treeitem")).to_have_count(2)


async def test_the_page_follows_a_run_through_a_takeover_and_a_gateway_restart(page, shop, gate):
    run = await shop.watch(page, "writer", str(gate))
    await expect(details(page)).to_contain_text("The first half")

    for service in (victims := [shop.gateway, await shop.fleet.owner(run.run_id)]):
        service.kill()
    await expect(page.get_by_text("The gateway does not answer.")).to_be_visible()
    for service in victims:
        service.start()
    await shop.fleet.ready(*victims)
    await expect(step(page, "Taken over")).to_be_visible()
    gate.touch()

    await expect(title(page)).to_contain_text("completed")
    tries = ["gatedThe first halflost", re.compile(r"^gatedThe first half and the second\.\d")]
    await expect(step(page, "gated")).to_have_text(tries)
    await expect(page.get_by_text(f"{len([event async for event in run.events()])} events")).to_be_visible()
    await expect(page.get_by_text("The gateway does not answer.")).to_be_hidden()


async def test_the_list_gains_new_runs_and_is_filtered_by_status_and_by_words(page, shop, gate):
    rows = page.locator("tbody tr")
    await page.goto("/#/runs")
    await page.get_by_role("searchbox").fill("listed")
    await expect(page.get_by_text("No run matches")).to_be_visible()

    await shop.client.invoke("echo", "hi", run_id="quick", tags=["listed"])
    await shop.client.invoke("writer", str(gate), run_id="slow", tags=["listed"])
    await expect(rows).to_have_count(2)
    await page.get_by_role("radio", name="Running").check()

    await expect(rows).to_contain_text(["slow"])
    await expect(rows).to_have_count(1)


async def test_a_child_runs_address_opens_its_row_in_its_root(page, shop):
    run = await shop.client.invoke("claim", {"order": 1})
    child, *_ = [event.run.run_id async for event in run.events() if event.run.parent_run_id]

    await page.goto(f"/#/runs/{child}")

    await expect(page).to_have_url(re.compile(rf"/runs/{run.run_id}\?child="))
    await expect(details(page).get_by_role("link", name=child)).to_be_visible()


async def test_an_unknown_run_gets_the_gateways_explanation(page):
    await page.goto("/#/runs/nope")

    await expect(page.get_by_role("alert")).to_contain_text("not_found")


async def chat(page, agent, thread):
    await page.goto(f"/#/playground?{urlencode({'agent': agent, 'thread': thread})}")


async def say(page, text):
    await expect(page.get_by_role("button", name="Send")).to_be_enabled()
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Message")).to_be_empty()


async def test_a_chat_is_kept_on_its_thread_and_comes_back_after_a_reload(page, shop):
    thread, said = "a/thread? #1 é", ["Hello", "You said: Hello", "<b>Bye</b>", "You said: <b>Bye</b>"]
    await chat(page, "echo", thread)

    await say(page, "Hello")
    await expect(page.get_by_text("completed")).to_be_visible()
    await say(page, "<b>Bye</b>")

    await expect(page.locator(".bubble")).to_have_text(said)
    await expect(page.get_by_text("completed")).to_have_count(2)
    assert [message.text for message in (await shop.client.thread_messages(thread)).messages] == said
    await page.reload()
    await expect(page.locator(".bubble")).to_have_text(said)


async def test_a_turn_that_waits_for_approval_is_finished_after_a_reload(page):
    await chat(page, "cashier", "approval")
    await say(page, "Refund it.")
    await expect(page.get_by_role("button", name="Approve")).to_be_visible()

    await page.reload()
    await page.get_by_role("button", name="Approve").click()

    await expect(page.locator(".bubble")).to_contain_text(["Refund it.", "refunded"])
    await expect(page.locator(".bubble")).to_have_count(2)


async def test_stop_cancels_an_answer_that_is_streaming(page, gate):
    await chat(page, "writer", "stopped")
    await say(page, str(gate))
    await expect(page.get_by_text("The first half")).to_be_visible()

    await page.get_by_role("button", name="Stop").click()

    await expect(page.locator("footer")).to_contain_text("cancelled")


async def test_what_an_agent_in_code_returns_is_its_answer(page):
    await chat(page, "shouter", "code")

    await say(page, "quiet")

    await expect(page.locator(".bubble")).to_have_text(["quiet", "QUIET"])


async def test_deleting_a_thread_empties_it(page, shop):
    await (await shop.client.invoke("echo", "Forget this", thread_id="doomed")).result()
    await chat(page, "echo", "doomed")

    await page.get_by_role("button", name="Delete").click()
    await page.get_by_role("dialog").get_by_role("button", name="Delete").click()

    await expect(page.get_by_text("Chat with echo")).to_be_visible()
    assert (await shop.client.thread_messages("doomed")).messages == []
