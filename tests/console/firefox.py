"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a build of its own, or a newer one than Debian has."""

import json
from contextlib import suppress
from itertools import count

import psutil
from websockets.asyncio.client import connect

from tests.harness import free_port
from tests.harness.processes import Process, eventually, listening

ENTER = "\ue007"
QUIET = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}
"""It makes no requests of its own, and looks up no host."""
FIND = """(selector, text) => [...document.querySelectorAll(selector)].find(
    (element) => element.checkVisibility() && !element.matches(":disabled") && element.textContent.includes(text)
)"""


class Firefox:
    """One tab at a time. `errors` collects what its pages throw, and what they log as errors."""

    def __init__(self, program, folder):
        self.errors = []
        self.tab = None
        self._ids = count()
        self._port = free_port()
        profile = folder / "profile"
        profile.mkdir()
        preferences = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in QUIET.items()]
        (profile / "user.js").write_text("\n".join(preferences))
        command = [program, "--headless", "--profile", profile, "--remote-debugging-port", str(self._port)]
        self._process = Process(command, folder / "firefox.log", {"HOME": str(folder)})

    async def __aenter__(self):
        try:
            await eventually(lambda: listening(self._port) and "WebDriver BiDi listening" in self._process.log)
            self._socket = await connect(f"ws://127.0.0.1:{self._port}/session", proxy=None, max_size=None)
            await self.send("session.new", capabilities={})
            await self.send("session.subscribe", events=["log.entryAdded"])
        except BaseException:
            self._kill()
            raise
        return self

    async def __aexit__(self, *exc_info):
        await self._socket.close()
        self._kill()

    def _kill(self):
        children = psutil.Process(self._process.pid).children(recursive=True) if self._process.alive else []
        self._process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()

    async def send(self, method, **params):
        """Returns the command's result. Log entries that come before it are taken in on the way."""
        command_id = next(self._ids)
        await self._socket.send(json.dumps({"id": command_id, "method": method, "params": params}))
        while (message := json.loads(await self._socket.recv())).get("id") != command_id:
            if message.get("method") == "log.entryAdded" and message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    async def goto(self, url):
        """Loads the page in a new tab, so that nothing of the one before it can be found.

        In a tab whose page has just changed its own address, Firefox now and then never answers a navigation.
        """
        await self.close_tab()
        self.tab = (await self.send("browsingContext.create", type="tab"))["context"]
        await self.send("browsingContext.setViewport", context=self.tab, viewport={"width": 1360, "height": 860})
        await self.navigate(url)

    async def navigate(self, url):
        await self.send("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    async def close_tab(self):
        if self.tab:
            await self.send("browsingContext.close", context=self.tab)
            self.tab = None

    async def evaluate(self, expression):
        """The value as BiDi describes it, with its `type` and its `value`."""
        answer = await self.send(
            "script.evaluate", expression=expression, target={"context": self.tab}, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return answer["result"]

    async def find(self, selector, text=""):
        """Waits for an element that is visible, is enabled and has this text. Returns a reference to it."""

        async def reference():
            found = await self.evaluate(f"({FIND})({json.dumps(selector)}, {json.dumps(text)})")
            return found.get("sharedId")

        return {"sharedId": await eventually(reference, f"{selector} with the text {text!r}", timeout=30)}

    async def click(self, selector, text=""):
        element = await self.find(selector, text)
        scroll = "(element) => element.scrollIntoView({block: 'nearest'})"
        options = {"target": {"context": self.tab}, "awaitPromise": False}
        await self.send("script.callFunction", functionDeclaration=scroll, arguments=[element], **options)
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": element}}
        await self._perform("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    async def type(self, text):
        await self._perform("key", [{"type": motion, "value": key} for key in text for motion in ("keyDown", "keyUp")])

    async def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        await self.send("input.performActions", context=self.tab, actions=[source])
        # Firefox would count the next click as this one's second, which the console ignores.
        await self.send("input.releaseActions", context=self.tab)
