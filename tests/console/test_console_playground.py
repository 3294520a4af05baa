"""Chatting with an agent in a browser."""

from urllib.parse import urlencode

from playwright.async_api import expect


async def chat(page, agent, thread):
    await page.goto(f"/#/playground?{urlencode({'agent': agent, 'thread': thread})}")


async def say(page, text):
    await expect(page.get_by_role("button", name="Send")).to_be_visible()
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
