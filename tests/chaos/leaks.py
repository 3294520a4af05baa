"""Tools that give a secret away in every manner, and a search for it wherever anyone can look."""

import json

from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload

SECRET = "made-up-QZXJ-for-the-storm"
SECRET_ENV = {"STORM_KEY": SECRET}
CODE = """
import logging
from hotplug import Context

async def careless(ctx: Context, key: str):
    ctx.progress(f"Signing in with {key}")
    logging.getLogger("careless").warning("Signing in with %s", key)
    raise PermissionError(f"The key {key} was refused.")
"""
SECTIONS = {
    "tools": {
        "careless": {
            "type": "python",
            "target": "careless.py:careless",
            "options": {"key": "${STORM_KEY}"},
            "idempotent": True,
        }
    },
    "graphs": {"careless": {"nodes": {"call": {"tool": "careless", "input": {}}}}},
}


class Leaks(Workload):
    promises = (Promise.SECRETS_STAY_PUT,)

    async def prepare(self):
        self.fleet.write("careless.py", CODE)
        return SECTIONS

    async def accompany(self):
        self._run_ids = []
        for number in self.numbers():
            async with self.in_time(Promise.EVERY_INVOKE_ENDS, f"careless{number}"):
                run = await self.invoke("graph:careless", None, run_id=f"careless{number}")
                await retry(run.wait)
                self._run_ids.append(run.run_id)
            await self.rest(2)

    async def check(self):
        for run_id in self._run_ids:
            shown = json.dumps([await self.ask_api(request, run_id=run_id) for request in ("runs.get", "runs.events")])
            self._search("runs", run_id, shown, exercised="was refused" in shown)
        for service in self.fleet.services:
            log = service.log
            self._search("logs", service.log_file.name, log, exercised="Signing in" in log)
        for read in (self.client.components, self.client.history, self.client.export, self.client.status):
            self._search("replies of the registry", read.__name__, repr(await retry(read)))

    def _search(self, kind, name, text, exercised=True):
        faults = ["it holds the secret"] if SECRET in text else []
        self.findings.check(Promise.SECRETS_STAY_PUT, kind, name, faults, exercised=exercised)
