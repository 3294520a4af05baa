"""Random calls give the same results from each scheduler as from a model that is too plain to be wrong."""

import random
import time
from collections import Counter
from dataclasses import dataclass
from math import inf

import pytest

from hotplug.scheduler.interface import URGENT, Job
from tests.scheduler.test_contract import release

TOMORROW = time.time() // 1 + 86400


@dataclass
class Entry:
    job: Job
    due: float | None = None
    order: float | None = None
    """Set while it is ready."""
    worker: str | None = None
    woken: Job | None = None


class Model:
    """After each call it looks at every job, and makes ready those that nothing holds back."""

    def __init__(self):
        self.entries = {}
        self.turns = []
        self.clocks = Counter()
        self.flows = Counter()

    def ready(self):
        ready = [entry for entry in self.entries.values() if entry.order is not None]
        return sorted(ready, key=lambda entry: (entry.job.priority, entry.order, entry.job.run_id))

    def thread(self, thread):
        return [run_id for each, run_id in self.turns if each == thread]

    def join(self, job):
        if job.thread and job.run_id not in [run_id for _, run_id in self.turns]:
            self.turns.append((job.thread, job.run_id))

    def advance(self, front=None):
        if not self.ready():
            self.flows.clear()
        for run_id, entry in self.entries.items():
            job = entry.job
            if entry.due or entry.worker or entry.order is not None:
                continue
            self.join(job)
            behind = any(self.thread(thread)[0] != run_id for thread, each in self.turns if each == run_id)
            if behind and job.priority != URGENT:
                continue
            if run_id == front:
                entry.order = 0
            else:
                entry.order = max(self.clocks[job.priority], self.flows[job.priority, job.flow])
                self.flows[job.priority, job.flow] = entry.order + 1 / job.weight

    def start(self, job, worker):
        entry = self.entries.get(job.run_id)
        if entry and entry.worker:
            return entry.worker == worker
        others = [each for each in self.ready() if each.job.priority <= job.priority]
        if job.priority != URGENT and (entry or others or self.thread(job.thread)):
            return False
        self.entries[job.run_id] = Entry(job, worker=worker)
        self.join(job)
        self.advance()
        return True

    def wake(self, job):
        entry = self.entries.get(job.run_id)
        if entry and entry.worker:
            if entry.woken is None or job.priority == URGENT:
                entry.woken = job
        elif (
            entry is None
            or (job.priority == URGENT != entry.job.priority and not job.due)
            or (job.due or 0) < (entry.due or 0)
        ):
            self.entries[job.run_id] = Entry(job, job.due)
        self.advance()

    def claim(self, worker, limit):
        urgent = [entry for entry in self.ready() if entry.job.priority == URGENT]
        claimed = self.ready()[: len(urgent) + limit]
        for entry in claimed:
            self.clocks[entry.job.priority] = max(self.clocks[entry.job.priority], entry.order)
            entry.order, entry.worker = None, worker
        self.advance()
        return [entry.job.run_id for entry in claimed]

    def release(self, run_id, worker, again):
        entry = self.entries.get(run_id)
        if entry and entry.worker == worker:
            del self.entries[run_id]
            keeps_thread = again and not again.due
            was_woken_on_thread = entry.woken and entry.woken.thread == entry.job.thread
            if not keeps_thread and not was_woken_on_thread:
                self.turns = [turn for turn in self.turns if turn[1] != run_id]
                self.advance()
            if entry.woken and (not keeps_thread or entry.woken.priority == URGENT):
                self.entries[run_id] = Entry(entry.woken)
            elif again:
                self.entries[run_id] = Entry(again, again.due)
            self.advance(front=run_id if keeps_thread else None)
        return bool(self.ready())

    def counts(self):
        running = sum(bool(entry.worker) for entry in self.entries.values())
        parked = sum(bool(entry.due) for entry in self.entries.values())
        return len(self.ready()), len(self.entries) - len(self.ready()) - running - parked, running, parked


def random_job(chance, run_id, may_park=True):
    return Job(
        run_id,
        flow=chance.choice("abc"),
        priority=chance.choice([URGENT, 1, 3, 3, 3, 3, 5]),
        weight=chance.choice([1, 1, 2, 4]),
        thread=chance.choice([None, None, "s", "t", "tt"]),
        due=chance.choice([None] * 6 + [TOMORROW, inf]) if may_park else None,
    )


@pytest.mark.parametrize("seed", range(12))
async def test_the_scheduler_does_what_the_model_does(scheduler, seed):
    chance, model = random.Random(seed), Model()
    for _ in range(250):
        run_id, worker = f"r{chance.randrange(16)}", chance.choice(["w1", "w2"])
        match chance.choice(["start", "wake", "wake", "claim", "release", "release"]):
            case "start":
                job = random_job(chance, run_id, may_park=False)
                assert bool(await scheduler.start(job, worker)) == model.start(job, worker)
            case "wake":
                job = random_job(chance, run_id)
                await scheduler.wake(job)
                model.wake(job)
            case "claim":
                limit = chance.randrange(3)
                claims = await scheduler.claim(worker, limit)
                assert [each.run_id for each in claims.claimed] == model.claim(worker, limit)
            case "release":
                leased = [each for each, entry in model.entries.items() if entry.worker]
                run_id = chance.choice([*leased, run_id])
                again = chance.choice([None, None, random_job(chance, run_id)])
                assert await release(scheduler, run_id, worker, again) == model.release(run_id, worker, again)
        backlog = await scheduler.backlog()
        assert (backlog.ready, backlog.blocked, backlog.running, backlog.parked) == model.counts()
        assert await scheduler.turns("t", 100) == model.thread("t")
