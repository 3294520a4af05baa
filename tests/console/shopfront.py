"""The gateway that the browser talks to, and finding the programs that the tests need."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

from tests.harness import free_port

ADMIN_TOKEN = "admin-token-of-the-console-tests"
READ_TOKEN = "read-token-of-the-console-tests"
WATCH_FOR_AN_OUTAGE = """{
    window.hadOutage = false;
    const observer = new MutationObserver((changes) => {
        window.hadOutage ||= changes.some((change) => change.addedNodes.length > 0);
    });
    observer.observe(document.getElementById("outage"), { childList: true });
}"""
"""A script that sets `hadOutage` if the page reports an outage, however briefly."""


def installed(package, *other_names):
    """The path of a Debian package's program. Without it, a test is skipped; or it fails, where `CI` is set."""
    for name in (package, *other_names):
        if path := shutil.which(name):
            return path
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"No {package} on PATH. Install Debian's `{package}`.")


class Shopfront:
    """If it is `open`, callers may read and invoke without a token, as under `hotplug dev`."""

    def __init__(self, fleet, *, open=True):
        self.fleet, self.client, port = fleet, fleet.client, free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = {"OPEN": str(open), "ADMIN_TOKENS": ADMIN_TOKEN, "READ_TOKENS": READ_TOKEN}
        env = {f"HOTPLUG_GATEWAY_{name}": value for name, value in settings.items()}
        self.gateway = fleet.start("gateway", "--port", str(port), env=env)

    @staticmethod
    def is_proper(url):
        local = urlsplit(url.removeprefix("blob:")).hostname == "127.0.0.1"
        return local and ADMIN_TOKEN not in url and READ_TOKEN not in url

    async def watch(self, page, name, input, **options):
        """Starts a run, and opens its page."""
        run = await self.client.submit(name, input, admit=True, **options)
        await page.goto(f"/#/runs/{run.run_id}")
        return run


async def sign_in(page, token):
    await page.get_by_role("dialog").get_by_label("Token").fill(token)
    await page.keyboard.press("Enter")
