// The replicas with their workers, the queue, the providers' gates, and a change as it lands.

import { get, withQuery } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { figure } from "../lib/figures.js";
import { count, number } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { badge, card, componentLink, empty, heading, row, table, time } from "../lib/widgets.js";

const RECENT = 4;
const NAMED = 6;
/** The services that build components, and so are on a revision. */
const FOLLOWERS = ["runtime", "publisher"];
const GATE_STATES = {
  open: { tone: "completed" },
  failing: { tone: "interrupted", meaning: "The last call failed. Calls still pass." },
  opening: { tone: "running", meaning: "It answers again, and the rate is rising." },
  paused: { tone: "interrupted", meaning: "The provider has asked for a pause." },
  shut: { tone: "failed", meaning: "Several runs failed in a row. Only probes pass." },
};
const WORKER_TONES = { live: "completed", candidate: "running", draining: "interrupted", on_demand: "neutral" };

export async function fleet({ element, signal }) {
  let opening, known, revisions;
  const seen = new Map();
  await poll(signal, async () => {
    const status = await get("status", { signal });
    // A step of a rollout, or a lock, can add to the history and leave the live revision as it is.
    const head = `${status.revision} ${status.rollout?.step} ${status.locked}`;
    if (head !== known) ({ revisions } = await get("registry/history", { query: { limit: RECENT }, signal }));
    known = head;
    opening ??= status.revision;
    for (const replica of status.replicas) seen.set(replica.id, replica);
    show(
      element,
      heading("Fleet", landing(status), status.locked && badge("registry locked", "interrupted")),
      notices(status),
      h("dl.figures", figures(status)),
      card("Replicas", replicas(status, opening)),
      lost(seen, status),
      providers(status),
      workers(status),
      publishers(status),
      card("Recent changes", recent(revisions)),
    );
  });
}

function landing({ revision, replicas }) {
  const followers = replicas.filter((replica) => FOLLOWERS.includes(replica.service));
  const landed = followers.filter((replica) => replica.revision >= revision).length;
  if (!followers.some((replica) => replica.service === "runtime"))
    return "No runtime is up, so invokes wait in the queue.";
  const share = `${landed} of ${count(followers.length, "replica")}`;
  return h("span", { role: "status" }, `Revision ${revision} is live on ${share} with components.`);
}

/** What holds the fleet back or is under way, which the figures do not show. */
function notices({ shortages, may_lack_replicas, migration, rollout }) {
  const notice = (tone, ...content) => h("p.card.notice", { "data-tone": tone }, content);
  const candidate = rollout && `Revision ${rollout.candidate_revision} gets ${rollout.percent}% of new runs. `;
  return [
    shortages.map((text) => h("div.failure", { role: "alert" }, h("p", text))),
    may_lack_replicas &&
      notice("interrupted", "A replica may be missing below: a runtime did not answer, or NATS or Redis is unsteady."),
    migration && notice("interrupted", "The fleet is held still for a migration or a backup. Invokes wait meanwhile."),
    rollout && notice("running", candidate, h("a", { href: "#/rollout" }, "See the rollout")),
  ];
}

function figures(status) {
  const ready = status.replicas.filter((replica) => replica.ready).length;
  const slots = status.replicas.reduce((sum, replica) => sum + replica.slots, 0);
  return [
    figure("Revision", number(status.revision), openness(status)),
    figure("Replicas ready", number(ready), `of ${status.replicas.length}`),
    figure("In flight", number(status.in_flight), `of ${count(slots, "slot")}`),
    figure("Queued", number(status.queued), "for a slot or a thread"),
    figure("Waiting", number(status.waiting), "runs and schedules"),
    figure("Dead letters", number(status.dead_letters), "could not start"),
  ];
}

function openness({ locked, migration, rollout }) {
  if (locked) return "locked";
  if (migration) return "held still";
  return rollout ? "beside a candidate" : "open to changes";
}

function replicas(status, opening) {
  const line = (replica) =>
    row(
      replica.id,
      h("code", replica.id),
      replica.service,
      [state(replica), replica.problem && h("p.muted", replica.problem)],
      FOLLOWERS.includes(replica.service) ? revision(replica, status.revision, opening) : "–",
      replica.slots ? load(replica) : "–",
      replica.draining.length ? h("div.wrap", replica.draining.map(componentLink)) : "–",
    );
  const rank = (replica) => FOLLOWERS.toReversed().indexOf(replica.service);
  const sorted = status.replicas.toSorted((a, b) => rank(b) - rank(a));
  return table(["Replica", "Service", "State", "Revision", "Load", "Draining"], sorted.map(line));
}

function state({ ready, stopping }) {
  if (stopping) return badge("stopping", "interrupted");
  return ready ? badge("ready", "completed") : badge("not ready", "failed");
}

/** A new key makes a new element, which flashes as it appears. */
function revision(replica, head, opening) {
  if (replica.revision < head) return badge(`${replica.revision} → ${head}`, "interrupted");
  return h("span.revision", { key: replica.revision, "data-landed": replica.revision !== opening }, replica.revision);
}

function load({ runs, slots }) {
  return h(
    "span.load",
    h("progress", { value: runs, max: slots, "aria-label": "Slots in use" }),
    `${number(runs)} / ${number(slots)}`,
  );
}

/** The replicas that this page has seen, and that went away without saying that they were stopping. */
function lost(seen, status) {
  const present = new Set(status.replicas.map((replica) => replica.id));
  const gone = [...seen.values()].filter((replica) => !present.has(replica.id) && !replica.stopping);
  const line = ({ id, service }) => row(id, h("code", id), service, badge("gone", "failed"));
  const columns = ["Replica", "Service", "State"];
  return gone.length > 0 && card("Gone since this page was opened", table(columns, gone.map(line)));
}

function providers({ providers: gates, rate_limits: rateLimits }) {
  const line = ([name, { state, waiting }]) => {
    const { tone, meaning } = GATE_STATES[state];
    const runsHref = withQuery("#/runs", { waiting: state === "open" ? "limit" : "provider" });
    return row(
      name,
      componentLink(`chat_provider:${name}`),
      h("div.wrap", badge(state, tone), meaning && h("span.muted", meaning)),
      waiting ? h("a", { href: runsHref }, count(waiting, "run")) : "–",
      rateLimit(rateLimits[name]),
    );
  };
  const isWell = ([, gate]) => gate.state === "open" && !gate.waiting;
  const troubledFirst = Object.entries(gates).toSorted((a, b) => isWell(a) - isWell(b));
  const columns = ["Provider", "Gate", "Waiting", "Rate limit"];
  return troubledFirst.length > 0 && card("Providers", table(columns, troubledFirst.map(line)));
}

function rateLimit(limits = {}) {
  const given = Object.entries(limits).filter(([, limit]) => limit);
  const parts = given.map(([unit, limit]) => `${number(limit)} ${unit}`);
  return parts.length ? `${parts.join(" and ")} a minute` : "–";
}

function workers(status) {
  const line = (replica, worker) =>
    row(
      worker.id,
      h("code", replica.id),
      worker.pid,
      badge(worker.role.replace("_", " "), WORKER_TONES[worker.role]),
      worker.code ? h("code", { title: worker.code }, worker.code.slice(0, 8)) : "–",
      worker.revisions.join(", ") || "–",
      number(worker.runs),
      worker.memory ? `${number(Math.round(worker.memory / 2 ** 20))} MiB` : "–",
    );
  const lines = status.replicas.flatMap((replica) => replica.workers.map((worker) => line(replica, worker)));
  const columns = ["Replica", "Process", "Role", "Code", "Revisions", "Runs", "Memory"];
  return lines.length > 0 && card("Workers", table(columns, lines));
}

function publishers(status) {
  const line = ([name, { lag, refused, last_refusal: lastRefusal, problem }]) =>
    row(
      name,
      componentLink(`event_publisher:${name}`),
      problem ? [badge("failing", "failed"), h("p.muted", problem)] : "–",
      count(lag, "notice"),
      refused ? [badge(count(refused, "event"), "failed"), h("p.muted", lastRefusal)] : "–",
    );
  const lines = Object.entries(status.publishers).map(line);
  return lines.length > 0 && card("Publishers", table(["Publisher", "Problem", "Behind by", "Refused"], lines));
}

function recent(revisions) {
  if (!revisions.length)
    return empty("Nothing has been applied yet", "Start with ", h("code", "hotplug apply FILE"), ".");
  const named = ({ action, component }) => h("span.change", { "data-tone": action, title: action }, component);
  const line = (entry) =>
    row(
      entry.number,
      h("a", { href: "#/history" }, `Revision ${entry.number}`),
      h("div.wrap", entry.differences.slice(0, NAMED).map(named), rest(entry)),
      entry.time && time(entry.time),
    );
  return table(["Revision", "Components", "Applied"], revisions.map(line));
}

function rest({ differences, locked, number: step, rollout }) {
  const changes = differences.length;
  if (changes === 0 && rollout?.step === step) return h("a", { href: "#/rollout" }, "A step of a rollout");
  if (changes === 0) return locked ? "Locked" : "Unlocked";
  return changes > NAMED && h("span.muted", `and ${number(changes - NAMED)} more`);
}
