"""Takes one guard out of the product, to show that the storm notices.

The fleet then runs on an edited copy of the source, so the product needs no hook for this.
"""

import shutil
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tests.chaos.approvals import Approvals
from tests.chaos.backtests import Backtests
from tests.chaos.bad_code import BadCode
from tests.chaos.budgets import Budgets
from tests.chaos.changes import Swaps
from tests.chaos.deletes import Deletes
from tests.chaos.end_users import EndUsers
from tests.chaos.findings import Promise
from tests.chaos.full import FullRedis
from tests.chaos.leaks import Leaks
from tests.chaos.outages import Outages
from tests.chaos.storm import STORMS, Storm
from tests.chaos.timers import Timers
from tests.chaos.turns import Turns
from tests.chaos.waiting import Crowds, Sleepers


class Edit(NamedTuple):
    file: str
    """Its path starts with the name of its package."""
    old: str
    new: str


@dataclass(frozen=True)
class Break:
    """A guard, the promise that depends on it, and the part of a storm that checks that promise."""

    promise: Promise
    guard: str
    storm: Storm
    edits: list[Edit]

    def edited_source(self, folder):
        """Writes the packages that it edits to a folder, for `PYTHONPATH`."""
        for package in {Path(edit.file).parts[0] for edit in self.edits}:
            shutil.copytree(Path(find_spec(package).origin).parent, folder / package)
        for edit in self.edits:
            source = (folder / edit.file).read_text()
            if source.count(edit.old) != 1:
                raise LookupError(f"{edit.file} does not have {edit.old!r} once. Update tests/chaos/breaks.py.")
            (folder / edit.file).write_text(source.replace(edit.old, edit.new))
        return folder


def _part_of(name, *workloads, **changes):
    """That storm with fewer workloads. Only runtimes are struck, so that a short one gets enough done."""
    smaller = {"services": {"runtime": 2}, "targets": {"runtime": 1}} | changes
    return replace(STORMS[name], workloads=workloads, **smaller)


BREAKS = {
    "fence": Break(
        Promise.STEPS_NEVER_REPEAT,
        "Redis's refusal of an earlier attempt's writes",
        _part_of("main", Turns, services={"runtime": 2, "publisher": 1}, actions=("freeze",), freeze_seconds=(7, 7)),
        [
            Edit("hotplug/stores/redis/lua/fence.lua", "latest > tonumber(attempt)", "false"),
            Edit("hotplug/engine/attempt.py", "def lose(self) -> None:", "def lose(self) -> None:\n        return"),
        ],
    ),
    "masking": Break(
        Promise.SECRETS_STAY_PUT,
        "the masking of secrets",
        _part_of("main", Leaks),
        [Edit("hotplug/extensions/secrets.py", "if secret and len(secret) >= MIN_SECRET_LENGTH:", "if False:")],
    ),
    "turns": Break(
        Promise.WAITING_IS_FREE_AND_FAIR,
        "a turn for each tenant and target",
        _part_of("crowded", Crowds),
        [Edit("hotplug/scheduler/lua/common.lua", "job.priority .. ' ' .. job.flow", "job.priority .. ' all'")],
    ),
    "parking": Break(
        Promise.WAITING_IS_FREE_AND_FAIR,
        "the parking of a run that only waits",
        _part_of("crowded", Sleepers),
        [Edit("hotplug/engine/waiting/waits.py", "woken.set_result(False)", "pass")],
    ),
    "outage-wait": Break(
        Promise.OUTAGES_DELAY_RUNS,
        "the wait for a provider that is down",
        _part_of("main", Outages),
        [Edit("hotplug/engine/models/waiter.py", "return scope.tree.gates.default_outage_wait", "return 0")],
    ),
    "rate-limit": Break(
        Promise.OUTAGES_DELAY_RUNS,
        "a call's cost at the fleet's gate",
        _part_of("main", Outages),
        [Edit("hotplug/scheduler/lua/pace.lua", "return math.max(turn, now() - BURST) + cost", "return turn")],
    ),
    "signal-keys": Break(
        Promise.TIME_IS_DURABLE,
        "the key by which a run knows a repeated signal",
        _part_of("main", Timers),
        [Edit("hotplug/scheduler/signals.py", "if request.key is None:", "if True:")],
    ),
    "new-worker": Break(
        Promise.BAD_CODE_COSTS_ONE_WORKER,
        "the new worker in which new code is tried",
        _part_of("main", BadCode),
        [
            Edit(
                "hotplug/service/code_loader.py",
                "self._builder.prepared if self.has_code_of(entries) else self.candidate",
                "self._builder.prepared",
            )
        ],
    ),
    "approved-arguments": Break(
        Promise.WHAT_WAS_APPROVED_RUNS,
        "the record of the arguments that were shown",
        _part_of("main", Swaps, Approvals),
        [Edit("hotplug/engine/tools/approval.py", "await self._recording.step(record)", "arguments")],
    ),
    "approved-revision": Break(
        Promise.WHAT_WAS_APPROVED_RUNS,
        "a paused run's hold on its revision",
        _part_of("main", Swaps, Approvals),
        [Edit("hotplug/scheduler/worker.py", "live=only_to_end", "live=True")],
    ),
    "ownership": Break(
        Promise.A_USER_REACHES_ONLY_THEIR_OWN,
        "the gateway's comparison of users",
        _part_of("main", EndUsers),
        [
            Edit(
                "hotplug_gateway/ownership.py",
                "(found.tenant, found.user) == (caller.account.tenant, caller.account.user)",
                "found.user == caller.account.user",
            )
        ],
    ),
    "erasure": Break(
        Promise.A_USER_REACHES_ONLY_THEIR_OWN,
        "the erasure of a deleted thread's history",
        _part_of("full", Deletes),
        [
            Edit(
                "hotplug/engine/records/deletion.py",
                "await _delete(stores.session, thread, leases, partial(stores.session.open, thread))",
                "pass",
            )
        ],
    ),
    "reservation": Break(
        Promise.A_BUDGET_HOLDS,
        "the reservation of a call's estimate",
        _part_of("main", Budgets),
        [Edit("hotplug/engine/models/accounts.py", "period, max_total, held)", "period, max_total, 0)")],
    ),
    "read-only": Break(
        Promise.A_BACKTEST_HAS_NO_EFFECTS,
        "the rule that a backtest runs only `read_only` tools",
        _part_of("main", Backtests),
        [Edit("hotplug/backtest/playback.py", "if descriptor.read_only and call.id", "if call.id")],
    ),
    "reserve": Break(
        Promise.FULL_IS_NOT_STUCK,
        "the room that a full Redis keeps for ending runs",
        _part_of("full", FullRedis),
        [Edit("hotplug/stores/reserve.py", "return _ALLOWED.get()", "return False")],
    ),
}
