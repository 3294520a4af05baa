"""Checks the promises from outside: with plain NATS requests, the tools' own notes, and no code of Hotplug's."""

import asyncio
import json
from base64 import b64decode
from collections import Counter, defaultdict
from itertools import groupby, pairwise
from time import monotonic

ENDINGS = {"run.completed", "run.failed", "run.cancelled"}
CLOSINGS = {"tool.completed", "tool.failed", "model.completed", "agent.completed"}


async def check(storm):
    """The broken promises, as sentences, and counts of what the runs went through."""
    fleet, broken, seen = storm.fleet, [], Counter()

    async def ask(subject, **body):
        return json.loads((await fleet.nats.request(subject, json.dumps(body).encode(), 30)).data)

    audited = await _audit(ask, fleet)
    by_thread = groupby(sorted(storm.sent, key=lambda sent: sent.thread_id), lambda sent: sent.thread_id)
    for thread_id, turns in ((thread_id, list(turns)) for thread_id, turns in by_thread):
        logs = [(await ask(f"{fleet.namespace}.api.runs.events", run_id=sent.run_id))["events"] for sent in turns]
        for sent, log in zip(turns, logs, strict=True):
            record = await ask(f"{fleet.namespace}.api.runs.get", run_id=sent.run_id)
            faults = [
                *_log_faults(sent, record, log, audited[sent.run_id]),
                *_effect_faults(log, storm.shop.effects(sent)),
            ]
            broken += [f"{sent.run_id}: {fault}" for fault in faults]
            seen[record["status"]] += 1
            seen["carried on by another attempt"] += record["attempt"] > 1 + _kinds(log).count("run.interrupted")
            seen["outcome unknown"] += "outcome_unknown" in json.dumps(log)
        history = (await ask(f"{fleet.namespace}.api.threads.messages", thread_id=thread_id))["messages"]
        broken += [f"{thread_id}: {fault}" for fault in _thread_faults(logs, history)]
    broken, seen = broken + storm.bad_code.broken, seen + storm.bad_code.seen
    broken_by_retries, retries = await storm.retries.check()
    broken_by_backtests, backtests = await storm.backtests.check()
    return broken + broken_by_retries + broken_by_backtests, seen + retries + backtests


def _kinds(log):
    return [event["kind"] for event in log]


async def _caught_up(ask, outbox):
    """After a crash NATS 2.9 can keep, and count, notices that it will never deliver again. So a long rest will do."""
    last, since = None, monotonic()
    while (await ask(f"$JS.API.STREAM.INFO.{outbox}"))["state"]["messages"] and monotonic() - since < 20:
        if (delivered := (await ask(f"$JS.API.CONSUMER.INFO.{outbox}.audit"))["delivered"]["consumer_seq"]) != last:
            last, since = delivered, monotonic()
        await asyncio.sleep(0.2)


async def _audit(ask, fleet):
    """The ids in the publisher's stream, by run, once the publishers have caught up."""
    async with asyncio.timeout(120):
        await _caught_up(ask, f"{fleet.namespace}_outbox")
    audited, last = defaultdict(list), (await ask("$JS.API.STREAM.INFO.AUDIT"))["state"]["last_seq"]
    for start in range(1, last + 1, 200):
        seqs = range(start, min(start + 200, last + 1))
        for found in await asyncio.gather(*(ask("$JS.API.STREAM.MSG.GET.AUDIT", seq=seq) for seq in seqs)):
            event = json.loads(b64decode(found["message"]["data"]))
            audited[event["run"]["root_run_id"]].append(event["id"])
    return audited


def _log_faults(sent, record, log, audited):
    kinds = _kinds(log)
    if [kind for kind in kinds if kind in ENDINGS] != [f"run.{record['status']}"] or kinds[-1] not in ENDINGS:
        yield f"it did not end once, as {record['status']}: {kinds}"
    if record["status"] != "completed" and not (sent.cancelled and record["status"] == "cancelled"):
        yield f"it is {record['status']}: {record['error']}"
    for attempt, events in groupby(log, lambda event: event["attempt"]):
        if (seqs := [event["seq"] for event in events]) != list(range(1, len(seqs) + 1)):
            yield f"attempt {attempt} has a gap or a repeat: {seqs}"
    versions = {
        event["payload"]["output"]
        for event in log
        if event["kind"] == "tool.completed" and event["component"][:4] == "tool"
    }
    if len({event["revision"] for event in log}) > 1 or len(versions) > 1:
        yield f"it mixed revisions: {versions}"
    if "run.started" in kinds and record["revision"] < sent.floor:
        yield f"it ran on revision {record['revision']} after {sent.floor} was applied"
    if sent.read != [event["id"] for event in log if event["kind"] != "model.delta"]:
        yield f"its reader got {sent.read}, which is not its log"
    if audited != [event["id"] for event in log if event["kind"].startswith(("run.", "tool."))]:
        yield f"the publisher delivered {audited}, which is not its log"


def _effect_faults(log, effects):
    done = Counter(effect["key"].rpartition("-")[2] for effect in effects)
    spans = defaultdict(list)
    for event in log:
        spans[event["run"]["span_id"]].append(event)
    for span in done.keys() - spans.keys():
        yield f"a tool ran with no stored intent: {span}"
    for span, events in spans.items():
        kinds, tool = _kinds(events), events[0]["component"] or ""
        closings = [event for event in events if event["kind"] in CLOSINGS and "error" not in event["payload"]]
        if len(closings) > 1 or (closings and kinds[-1] == "tool.started"):
            yield f"a finished step was repeated: {kinds}"
        if tool.startswith("tool:") and "tool.completed" in kinds and not done[span]:
            yield f"{tool} completed without running"
        if done[span] > (kinds.count("tool.started") if tool == "tool:safe_slow" else 1):
            yield f"{tool} ran {done[span]} times: {kinds}"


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
    if calls != [message["tool_call_id"] for message in history if message["role"] == "tool"] or len(set(calls)) < len(
        calls
    ):
        yield "its history does not have one result for each call"
    if (users := sum(message["role"] == "user" for message in history)) != sum(
        "agent.started" in _kinds(log) for log in logs
    ):
        yield f"its history has {users} turns"
