// Starts a run and follows it to its end, through takeovers and lost messages, with only a NATS client.
//
//   node follow.js AGENT INPUT
//
// Each event goes to stdout as a line of JSON.

import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { connect } from "nats";

const SILENCE_MS = 2000;
const PASSING = new Set(["503", "TIMEOUT", "DISCONNECT", "unavailable", "not_found"]);
const namespace = process.env.HOTPLUG_NAMESPACE || "hotplug";
const servers = (process.env.HOTPLUG_NATS_URL || "nats://127.0.0.1:4222").split(",");

/** Asks the fleet, and throws its refusal. A reply too large for one message is fetched in parts. */
async function ask(nats, subject, body) {
  const request = (to, json) => nats.request(`${namespace}.${to}`, JSON.stringify(json), { timeout: 4000 });
  let reply = (await request(subject, body)).json();
  if (reply.$ref) {
    const parts = [];
    for (let index = 0; index < reply.parts; index++) {
      parts.push((await request("api.parts.get", { name: reply.$ref, index })).data);
    }
    reply = JSON.parse(Buffer.concat(parts));
  }
  if (reply.error && !reply.run_id) {
    throw Object.assign(new Error(reply.error.message ?? reply.error.description), { code: reply.error.code });
  }
  return reply;
}

/** Yields the stored events after `last`, and returns whether the run has ended or paused. */
async function* stored(nats, runId, last) {
  try {
    for (;;) {
      const page = await ask(nats, "api.runs.events", { run_id: runId, after: last?.id });
      for (last of page.events) yield last;
      if (!page.more) return !["queued", "running"].includes(page.status);
    }
  } catch (error) {
    if (!PASSING.has(error.code)) throw error;
    return false; // No runtime has taken the run yet, or none is up just now.
  }
}

/** Starts a run, and yields its events in order, with no gap and no repeat, until it ends or pauses. */
async function* invoke(nats, agent, input) {
  const runId = randomUUID();
  const live = [];
  const news = new EventEmitter();
  const callback = (error, message) => {
    if (message && !error) live.push(message.json());
    news.emit("event");
  };
  const subscription = nats.subscribe(`${namespace}.events.${runId}.>`, { callback }); // First, to miss nothing.
  try {
    await ask(nats, `invoke.agent.${agent}`, { input, run_id: runId });
    let last = { attempt: 1, seq: 0 };
    for (;;) {
      if (!live.length) await once(news, "event", { signal: AbortSignal.timeout(SILENCE_MS) }).catch(() => {});
      const event = live.shift();
      if (event && (event.attempt - last.attempt || event.seq - last.seq) <= 0) continue;
      const isNext = event?.attempt === last.attempt && event.seq === last.seq + 1;
      if (isNext && !event.payload.$ref && !event.kind.startsWith("run.")) {
        yield (last = event);
        continue;
      }
      // A gap, a new attempt, silence, a payload that came by reference, or a change of status: the log knows.
      const log = stored(nats, runId, last);
      let step;
      while (!(step = await log.next()).done) yield (last = step.value);
      if (step.value) return;
    }
  } finally {
    subscription.unsubscribe();
  }
}

const [agent, input] = process.argv.slice(2);
if (input === undefined || !/^[a-z][a-z0-9_-]*$/.test(agent)) {
  console.error("Usage: node follow.js AGENT INPUT");
  process.exit(2);
}
const nats = await connect({ servers, maxReconnectAttempts: -1 });
try {
  for await (const event of invoke(nats, agent, input)) {
    console.log(JSON.stringify(event));
    process.exitCode = event.kind === "run.completed" ? 0 : 1;
  }
} finally {
  await nats.close();
}
