"""The web page of `examples/support`, in Chromium, started as its README says."""

import asyncio
import json
import os
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.console.conftest import QUIET
from tests.harness import free_port
from tests.plugins.tools.model_server import model_server

EXAMPLE = Path(__file__).parents[2] / "examples" / "support"
HOTPLUG = ("-m", "hotplug_cli")
ANSWER = "<b>Refunded</b> in full."


@asynccontextmanager
async def python(folder, env, *arguments):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-u", *arguments, cwd=folder, env=env, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def until_it_says(process, words):
    async for line in process.stdout:
        if words in line.decode():
            return
    pytest.fail(f"It ended without saying {words!r}.")


@pytest.fixture
async def product(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "support", ignore=shutil.ignore_patterns(".hotplug", "*.db"))
    gateway_port, page_port = str(free_port()), str(free_port())
    async with model_server() as model:
        model.page, model.gateway = f"http://127.0.0.1:{page_port}", f"http://127.0.0.1:{gateway_port}"
        env = {name: value for name, value in os.environ.items() if not name.startswith("HOTPLUG_")}
        env |= {"MODEL_URL": model.url, "MODEL_KEY": "not-a-real-key", "CHAT_MODEL": "chat", "EMBEDDING_MODEL": "words"}
        dev_env = env | {"HOTPLUG_GATEWAY_ORIGINS": model.page}

        async def hotplug(*arguments):
            async with python(folder, env, *HOTPLUG, *arguments) as command:
                output, _ = await command.communicate()
            assert command.returncode == 0
            return output.decode()

        async with python(folder, dev_env, *HOTPLUG, "dev", "--port", gateway_port) as dev:
            await until_it_says(dev, "Ready.")
            for shop in ("summit", "tidewater"):
                await hotplug("ingest", f"policies/{shop}", "--metadata", json.dumps({"tenant": shop}))
            model.token = (await hotplug("token", "--tenant", "summit", "--user", "c-100")).strip()
            async with python(folder, env, "web.py", "--gateway", model.gateway, "--port", page_port) as web:
                await until_it_says(web, "Running on")
                yield model


@pytest.fixture
async def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No chromium on PATH. Install Debian's `chromium`.")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.mark.timeout(240)
async def test_a_customer_gets_a_refund_that_only_their_shops_staff_see(product, browser):
    faults = []

    async def signed_in(person):
        page = await browser.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        await page.goto(product.page)
        await page.get_by_role("button", name=person).click()
        await expect(page.locator("#customer:visible, #staff:visible")).to_have_count(1)
        return page

    product.replies = [("refund", {"order_id": 42, "cents": 24900, "reason": "Torn"}), ANSWER]
    customer = await signed_in("Customer 100 at Summit")
    await customer.get_by_label("Message").fill("My tent arrived torn and damaged.")
    await customer.get_by_role("button", name="Send").click()
    await expect(customer.get_by_text("Waiting for a member of staff.")).to_be_visible()

    await expect((await signed_in("Staff at Tidewater")).locator("#approvals li")).to_have_count(0)
    staff = await signed_in("Staff at Summit")
    await expect(staff.locator("#approvals li")).to_contain_text("c-100 asks for $249.00 on order 42: Torn")
    await staff.get_by_role("button", name="Approve").click()

    await expect(customer.locator("#messages li")).to_have_text(["My tent arrived torn and damaged.", ANSWER])
    await customer.reload()
    await customer.get_by_role("button", name=ANSWER).click()
    await expect(customer.locator("#messages li")).to_have_count(2)
    for stranger in ("Customer 200 at Summit", "Customer 100 at Tidewater"):
        await expect((await signed_in(stranger)).locator("#threads li")).to_have_count(0)

    listed = await customer.request.get(
        f"{product.gateway}/threads", headers={"authorization": f"Bearer {product.token}"}
    )
    assert [thread["last_message"]["text"] for thread in (await listed.json())["threads"]] == [ANSWER]
    assert json.loads(product.chats[-1][-1]["content"]) == {"order_id": 42, "refunded_cents": 24900}
    assert faults == []
