"""Files, edits, owners and rollouts in the playground, in a browser."""

import re
from base64 import b64decode

import pytest
from playwright.async_api import expect

from tests.console.test_console_runs import button, chat, say

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
HAND_OVER_FILE = """(element, [type, name]) => {
    const files = new DataTransfer();
    files.items.add(new File([`Text of ${name}`], name, { type: "text/plain" }));
    const event = new Event(type, { bubbles: true, cancelable: true });
    element.dispatchEvent(Object.assign(event, { dataTransfer: files, clipboardData: files }));
}"""


def bubbles(page):
    return page.locator(".bubble")


async def said(shop, thread, **owner):
    return [message.text for message in (await shop.client.thread_messages(thread, **owner)).messages]


async def talked(shop, thread, *texts, **owner):
    for text in texts:
        await (await shop.client.invoke("echo", text, thread_id=thread, **owner)).result()


async def test_files_are_picked_dropped_and_pasted_and_come_back_after_a_reload(page, shop):
    await chat(page, "echo", "files")
    picture = {"name": "dot.png", "mimeType": "image/png", "buffer": b64decode(PIXEL)}
    hollow = {"name": "hollow.pdf", "mimeType": "application/pdf", "buffer": b""}

    await page.get_by_label("Message").evaluate(HAND_OVER_FILE, ["paste", "pasted.txt"])
    await page.get_by_role("log").evaluate(HAND_OVER_FILE, ["drop", "dropped.txt"])
    await page.get_by_role("log").evaluate(HAND_OVER_FILE, ["drop", "unwanted.txt"])
    async with page.expect_file_chooser() as chooser:
        await button(page, "Attach a file").click()
    await (await chooser.value).set_files([picture, hollow])
    await expect(page.get_by_role("alert")).to_have_text("hollow.pdf was not attached. It is empty.")
    await button(page, "Remove unwanted.txt").click()
    await say(page, "Look")

    await expect(page.locator("footer")).to_contain_text("completed")
    _, pasted, dropped, image = (await shop.client.thread_messages("files")).messages[0].parts
    assert (pasted.file.content(), dropped.file.filename) == (b"Text of pasted.txt", "dropped.txt")
    assert image.image_url.url == f"data:image/png;base64,{PIXEL}"
    await page.reload()
    await expect(page.locator(".attached .file")).to_have_text(["pasted.txt", "dropped.txt"])
    await expect(page.get_by_role("img", name="An attached picture")).to_be_visible()


async def test_an_owners_thread_is_opened_from_the_list_edited_and_regenerated(page, shop):
    owner = {"tenant": "edits & co", "user": "ann"}
    await talked(shop, "shared-id", "Not hers", tenant="edits & co", user="bo")
    await talked(shop, "shared-id", "One", "Two", "Three", **owner)
    await page.goto("/#/threads?tenant=edits+%26+co")
    await page.get_by_role("row").filter(has_text="ann").get_by_role("link", name="shared-id").click()
    await page.get_by_label("Message").fill("Half a thought")

    await button(page, "Edit").nth(1).click()
    await expect(page.get_by_text("Sending this replaces 2 turns.")).to_be_visible()
    await page.get_by_label("Message").fill("Deux")
    await page.keyboard.press("Enter")

    edited = ["One", "You said: One", "Deux", "You said: Deux"]
    await expect(bubbles(page)).to_have_text(edited)
    await expect(page.get_by_label("Message")).to_have_value("Half a thought")
    await button(page, "Regenerate").click()
    await expect(page.locator("details", has_text="replaced").locator("a")).to_have_count(3)
    await expect(page.locator("footer .badge")).to_have_text(["completed", "completed"])
    assert await said(shop, "shared-id", **owner) == edited
    assert await said(shop, "shared-id", tenant="edits & co", user="bo") == ["Not hers", "You said: Not hers"]


@pytest.mark.usefixtures("interception")
async def test_an_edit_that_is_refused_loses_nothing_and_one_whose_reply_is_lost_counts_once(page, shop):
    async def send_to_removed_agent(route):
        await route.continue_(url=route.request.url.replace("/echo/", "/removed/"))

    async def lose_reply(route):
        await route.fetch()
        await route.abort()

    await talked(shop, "refused-edit", "One", "Two")
    await chat(page, "echo", "refused-edit")
    await button(page, "Edit").first.click()
    await expect(page.get_by_label("Message")).to_have_value("One")
    await page.get_by_label("Message").fill("Uno")

    await page.route("**/invoke?*", send_to_removed_agent, times=1)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("removed")
    assert len(await said(shop, "refused-edit")) == 4

    await page.route("**/invoke?*", lose_reply, times=1)
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("no longer in the thread")).to_be_visible()
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Message")).to_be_empty()
    await expect(bubbles(page)).to_have_text(["Uno", "You said: Uno"])
    assert len((await shop.client.thread_runs("refused-edit")).runs) == 3


async def test_acting_as_a_user_keeps_the_draft_and_sends_and_deletes_as_them(page, shop):
    await talked(shop, "acted", "Nobody's")
    await chat(page, "echo", "acted")
    await page.get_by_label("Message").fill("Mine")

    await button(page, "Act as…").click()
    await page.get_by_label("Tenant", exact=True).fill("acme")
    await page.get_by_label("User", exact=True).fill("cy")
    await button(page, "Act as them").click()
    await expect(page.get_by_text("Chat with echo")).to_be_visible()
    await button(page, "Send").click()

    await expect(page.locator("footer")).to_contain_text("completed")
    assert await said(shop, "acted", tenant="acme", user="cy") == ["Mine", "You said: Mine"]
    await button(page, "Delete").click()
    await button(page.get_by_role("dialog"), "Delete").click()
    await expect(page).to_have_url(re.compile("thread=chat-.*tenant=acme&user=cy"))
    assert await said(shop, "acted", tenant="acme", user="cy") == []
    assert len(await said(shop, "acted")) == 2


async def test_the_candidate_of_a_rollout_is_chosen_until_that_ends(page, shop):
    await shop.fleet.apply({"chat_providers": {"parrot": {"type": "scripted", "replies": ["New!"]}}}, canary=0.001)
    try:
        await chat(page, "echo", "sides")
        await page.get_by_label("Side").select_option("candidate")
        await say(page, "Hi")

        await expect(bubbles(page)).to_have_text(["Hi", "New!"])
        await expect(page.locator("footer")).to_contain_text("the candidate")
    finally:
        await shop.client.abort()
    await say(page, "Again")
    await expect(bubbles(page).last).to_have_text("You said: Again")
    await expect(page.get_by_text("That rollout is no longer running")).to_be_visible()
    await expect(page.get_by_label("Side")).to_have_count(0)
