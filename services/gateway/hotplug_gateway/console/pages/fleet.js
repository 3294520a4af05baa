// The replicas and the queue, and a change as it lands.

import { get } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { badge, card, componentLink, empty, heading, row, table, time } from "../lib/widgets.js";

const RECENT = 4;
const NAMED = 6;
/** The services that build components, and so are on a revision. */
const FOLLOWERS = ["runtime", "publisher"];

export async function fleet({ element, signal }) {
  let opening, known, revisions;
  const seen = new Map();
  await poll(signal, async () => {
    const status = await get("status", { signal });
    if (status.revision !== known)
      ({ revisions } = await get("registry/history", { query: { limit: RECENT }, signal }));
    known = status.revision;
    opening ??= known;
    for (const replica of status.replicas) seen.set(replica.id, replica);
    show(
      element,
      heading("Fleet", landing(status), status.locked && badge("registry locked", "interrupted")),
      h("dl.figures", figures(status)),
      card("Replicas", replicas(status, opening)),
      lost(seen, status),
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
  return h("span", { role: "status" }, `Revision ${revision} is live on ${share} that run components.`);
}

function figures(status) {
  const ready = status.replicas.filter((replica) => replica.ready).length;
  const slots = status.replicas.reduce((sum, replica) => sum + replica.slots, 0);
  const figure = (label, value, note) =>
    h("div.card", h("dt", label), h("dd", h("b", number(value)), h("small", note)));
  return [
    figure("Revision", status.revision, status.locked ? "locked" : "open to changes"),
    figure("Replicas ready", ready, `of ${status.replicas.length}`),
    figure("In flight", status.in_flight, `of ${count(slots, "slot")}`),
    figure("Queued", status.queued, "waiting for a runtime"),
    figure("Dead letters", status.dead_letters, "could not start"),
  ];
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
  const line = ({ number, time: when, differences, locked }) =>
    row(
      number,
      h("a", { href: "#/history" }, `Revision ${number}`),
      h("div.wrap", differences.slice(0, NAMED).map(named), rest(differences.length, locked)),
      when && time(when),
    );
  return table(["Revision", "Components", "Applied"], revisions.map(line));
}

function rest(changes, locked) {
  if (changes === 0) return locked ? "Locked" : "Unlocked";
  return changes > NAMED && h("span.muted", `and ${number(changes - NAMED)} more`);
}
