"""A fleet with a gateway, and a real browser on its console."""

from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.console.shopfront import Shopfront, installed
from tests.harness import Fleet, Servers

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
async def browser():
    chromium = installed("chromium", "chromium-browser")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-sync"])


@pytest.fixture(scope="package")
async def shop(browser, tmp_path_factory):
    """It has servers of its own, which a test may stop if it starts them again."""
    folder = tmp_path_factory.mktemp("console")
    async with Servers(folder / "servers") as servers, Fleet(servers, folder, registries=0, runtimes=0) as fleet:
        shop = Shopfront(fleet)
        await fleet.ready(*map(fleet.start, ["registry", "runtime", "runtime"]))
        await fleet.client.apply(Path(__file__).parent / "shop" / "hotplug.yaml")
        await fleet.ready(shop.gateway)
        yield shop


@pytest.fixture(scope="package")
async def profile(browser, shop):
    return await browser.new_context(base_url=shop.url, viewport={"width": 1360, "height": 860})


@pytest.fixture
async def page(profile, shop):
    """Any test fails if its page throws, breaks the content security policy, alerts, or calls another host."""
    faults = []
    async with await profile.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: shop.is_proper(request.url) or faults.append(request.url))
        yield page
    assert faults == []


@pytest.fixture
async def interception(page):
    """For a test that adds or removes a route on a page that is already open.

    The first route turns interception on, and Chromium may still let a request through just after that. This keeps it
    on from the start. Other tests go without, because it also turns off the browser's cache.
    """
    await page.route("**/never-requested", lambda route: route.fallback())


@pytest.fixture
def gate(tmp_path):
    """The input for the agent `writer`, which stops in mid-answer until this file is touched."""
    yield (path := tmp_path / "gate")
    path.touch()
