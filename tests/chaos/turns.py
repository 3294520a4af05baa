"""The bulk of the storm: threads of four turns, with tools, children, approvals and cancels.

They are checked from outside: with plain NATS requests, the tools' own notes, and no code of Hotplug's.
"""

import asyncio
import json
import random
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from time import monotonic

from nats.js.api import AckPolicy, ConsumerConfig

from hotplug import errors
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload, for_each

PLANS = [
    ["quick"],
    ["slow", "quick"],
    ["safe_slow", "slow"],
    [["slow", "safe_slow", "quick"], "quick"],
    ["child", "slow"],
    ["quick", "refund", "slow"],
]
TURNS = 4
AUDIT = {"type": "jetstream", "stream": "AUDIT", "subject": "audit", "filter": {"kinds": ["run.*", "tool.*"]}}
ENDINGS = {"run.completed", "run.failed", "run.cancelled"}
CLOSINGS = {"tool.completed", "tool.failed", "model.completed", "agent.completed"}
PROGRESS_EVERY = 10_000
"""Runs."""


@dataclass(slots=True)
class Sent:
    """What a caller knows of a run that the queue accepted."""

    run_id: str
    floor: int
    """The latest revision whose `apply` had returned when it was sent."""
    cancelled: bool
    read: str = ""
    """The ids that `run.events()` gave, deltas aside, as by `_listed`."""


class Turns(Workload):
    promises = (
        Promise.TOGETHER,
        Promise.ONE_REVISION_A_RUN,
        Promise.EVERY_INVOKE_ENDS,
        Promise.STEPS_NEVER_REPEAT,
        Promise.ONE_OWNER,
        Promise.THREADS_STAY_WHOLE,
        Promise.EVENTS_CAN_BE_TRUSTED,
    )

    async def prepare(self):
        return {"event_publishers": {"audit": AUDIT}}

    async def lead(self):
        self._threads = {}
        """The turns of each thread that has come to its end."""
        self._began = monotonic()
        await for_each(range(self.options.runs // TURNS), self._converse, self.options.at_once)

    async def _converse(self, number):
        """Sends a thread's turns back to back, and follows each to its end."""
        thread_id, chance = f"t{number}", random.Random(f"{self.options.seed}-{number}")
        turns, followers = [], []
        async with self.in_time(Promise.EVERY_INVOKE_ENDS, f"the thread {thread_id}"):
            for turn in range(TURNS):
                sent = Sent(f"r{number}-{turn}", self.stage.revision, cancelled=chance.random() < 0.05)
                plan = chance.choice(PLANS)
                if "child" in plan:
                    self.shop.open(sent)
                run = await self.start(*plan, run_id=sent.run_id, thread_id=thread_id)
                turns.append(sent)
                followers.append(partial(_follow, run, sent, chance.random() / 2))
            await asyncio.gather(*(follow() for follow in followers))
            self._threads[thread_id] = turns
            if (ended := TURNS * len(self._threads)) % PROGRESS_EVERY == 0:
                print(f"{ended:,} runs after {monotonic() - self._began:.0f} s", flush=True)

    async def check(self):
        async with self.in_time(Promise.EVENTS_CAN_BE_TRUSTED, "the publisher"):
            await self._until_published()
        self._audited = await self._read_audit()
        await for_each(self._threads, self._check_thread, at_once=32)

    async def _until_published(self):
        """After a crash NATS 2.9 can keep, and count, notices that it will never deliver again. So a rest will do."""
        outbox = f"{self.fleet.namespace}_outbox"
        last, since = None, monotonic()
        while (await self.ask(f"$JS.API.STREAM.INFO.{outbox}"))["state"]["messages"] and monotonic() - since < 20:
            consumer = await self.ask(f"$JS.API.CONSUMER.INFO.{outbox}.audit")
            if consumer["delivered"]["consumer_seq"] != last:
                last, since = consumer["delivered"]["consumer_seq"], monotonic()
            await asyncio.sleep(0.2)

    async def _read_audit(self):
        """The ids in the publisher's stream, by run, as by `_listed`."""
        audited = defaultdict(str)
        left = (await self.ask("$JS.API.STREAM.INFO.AUDIT"))["state"]["messages"]
        config = ConsumerConfig(ack_policy=AckPolicy.NONE)
        reader = await self.fleet.nats.jetstream(timeout=60).pull_subscribe("", "checker", "AUDIT", config)
        while left > 0:
            for message in await reader.fetch(min(left, 2000), timeout=60):
                event = json.loads(message.data)
                audited[event["run"]["root_run_id"]] += f"{event['id']} "
                left -= 1
        return audited

    async def _check_thread(self, thread_id):
        logs = []
        for sent in self._threads[thread_id]:
            record = await self.ask_api("runs.get", run_id=sent.run_id)
            logs.append((await self.ask_api("runs.events", run_id=sent.run_id))["events"])
            self._check_run(sent, record, logs[-1])
        history = (await self.ask_api("threads.messages", thread_id=thread_id))["messages"]
        self.findings.check(Promise.THREADS_STAY_WHOLE, "threads", thread_id, _thread_faults(logs, history))

    def _check_run(self, sent, record, log):
        kinds, effects = _kinds(log), self.shop.effects(sent)
        was_replayed = record["attempt"] > 1
        was_taken_over = record["attempt"] > 1 + kinds.count("run.interrupted")

        def check(promise, kind, faults, exercised=True):
            self.findings.check(promise, kind, sent.run_id, faults, exercised=exercised)

        check(Promise.TOGETHER, "runs", _floor_faults(sent, record, kinds), "run.started" in kinds)
        check(Promise.ONE_REVISION_A_RUN, "runs of several attempts", _revision_faults(log), was_replayed)
        check(Promise.EVERY_INVOKE_ENDS, "runs", _ending_faults(sent, record, kinds))
        check(Promise.STEPS_NEVER_REPEAT, "runs of several attempts", _step_faults(log, effects), was_replayed)
        check(Promise.ONE_OWNER, "runs that changed hands", _owner_faults(log, effects), was_taken_over)
        check(Promise.EVENTS_CAN_BE_TRUSTED, "runs", _event_faults(log, sent.read, self._audited[sent.run_id]))
        self.findings.seen[f"turns {record['status']}"] += 1


async def _follow(run, sent, delay):
    if sent.cancelled:
        await asyncio.sleep(delay)
        await retry(run.cancel)
    after = None
    while True:
        async for event in run.events(after):
            after = event.id
            if event.kind != "model.delta":
                sent.read += f"{event.id} "
        if run.status != "interrupted":
            return
        if answers := {each.id: True for each in (await retry(run.info)).interrupts}:
            with suppress(errors.Conflict):
                await retry(partial(run.resume, answers))


def _kinds(log):
    return [event["kind"] for event in log]


def _listed(events):
    """Their ids in one string, which takes far less memory than a list, and nothing of the garbage collector."""
    return "".join(f"{event['id']} " for event in events)


def _calls_by_span(effects):
    return Counter(effect["key"].rpartition("-")[2] for effect in effects)


def _floor_faults(sent, record, kinds):
    if "run.started" in kinds and record["revision"] < sent.floor:
        yield f"it ran on revision {record['revision']} after {sent.floor} was applied"


def _revision_faults(log):
    results = [event for event in log if event["kind"] == "tool.completed" and event["component"].startswith("tool:")]
    versions = {event["payload"]["output"] for event in results}
    revisions = {event["revision"] for event in log}
    if len(revisions) > 1 or len(versions) > 1:
        yield f"it mixed the revisions {revisions}, with the code {versions}"


def _ending_faults(sent, record, kinds):
    status = record["status"]
    if [kind for kind in kinds if kind in ENDINGS] != [f"run.{status}"] or kinds[-1] not in ENDINGS:
        yield f"it did not end once, as {status}: {kinds}"
    if status != "completed" and not (sent.cancelled and status == "cancelled"):
        yield f"it is {status}: {record['error']}"


def _step_faults(log, effects):
    calls, spans = _calls_by_span(effects), defaultdict(list)
    for event in log:
        spans[event["run"]["span_id"]].append(event)
    for span, events in spans.items():
        kinds, tool = _kinds(events), events[0]["component"] or ""
        closings = [event for event in events if event["kind"] in CLOSINGS and "error" not in event["payload"]]
        if len(closings) > 1 or (closings and kinds[-1] == "tool.started"):
            yield f"a finished step was repeated: {kinds}"
        if tool.startswith("tool:") and "tool.completed" in kinds and not calls[span]:
            yield f"{tool} completed without running"
        if calls[span] > (kinds.count("tool.started") if tool == "tool:safe_slow" else 1):
            yield f"{tool} ran {calls[span]} times: {kinds}"


def _owner_faults(log, effects):
    attempts = [event["attempt"] for event in log]
    if attempts != sorted(attempts):
        yield f"an attempt stored events after a later one had: {attempts}"
    for span in _calls_by_span(effects).keys() - {event["run"]["span_id"] for event in log}:
        yield f"a tool ran with no stored intent: {span}"


def _event_faults(log, read, audited):
    for attempt, events in groupby(log, lambda event: event["attempt"]):
        if (seqs := [event["seq"] for event in events]) != list(range(1, len(seqs) + 1)):
            yield f"attempt {attempt} has a gap or a repeat: {seqs}"
    if read != (stored := _listed(event for event in log if event["kind"] != "model.delta")):
        yield f"its reader got {read}, and its log has {stored}"
    if audited != (stored := _listed(event for event in log if event["kind"].startswith(("run.", "tool.")))):
        yield f"the publisher delivered {audited}, and its log has {stored}"


def _thread_faults(logs, history):
    started = [log for log in logs if "run.started" in _kinds(log)]
    if any(earlier[0]["time"] > later[0]["time"] for earlier, later in pairwise(started)):
        yield "its turns started out of order"
    marks = sorted(
        (event["time"], event["run"]["run_id"], event["kind"])
        for log in started
        for event in log
        if event["kind"].startswith("run.")
    )
    working = set()
    for _, run_id, kind in marks:
        working = working | {run_id} if kind in ("run.started", "run.resumed") else working - {run_id}
        if len(working) > 1:
            yield f"turns ran at the same time: {working}"
    calls = [call["id"] for message in history for call in message["tool_calls"]]
    results = [message["tool_call_id"] for message in history if message["role"] == "tool"]
    if calls != results or len(set(calls)) < len(calls):
        yield "its history does not have one result for each call"
    questions = sum(message["role"] == "user" for message in history)
    if questions != sum("agent.started" in _kinds(log) for log in logs):
        yield f"its history has {questions} turns"
