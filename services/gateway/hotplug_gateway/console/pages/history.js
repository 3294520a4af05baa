// Revisions with their differences, and rollback.

import { action } from "../lib/access.js";
import { get, post } from "../lib/api.js";
import { ask, toast } from "../lib/dialogs.js";
import { h, show } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { badge, button, empty, heading, time } from "../lib/widgets.js";

const PAGE = 20;
const MOST_DIFFERENCES = 200;
const MOST_UNFOLDED = 4;

export async function history({ element, query, signal }) {
  let shown;
  await poll(signal, async () => {
    const { revision: head, rollout } = await get("status", { signal });
    const state = `${head} ${rollout?.step} ${new Date().getMinutes()}`;
    if (state === shown) return;
    const { revisions } = await get("registry/history", { query: { before: query.before, limit: PAGE }, signal });
    const oldest = revisions.at(-1)?.number;
    shown = state;
    show(
      element,
      heading("History", "Every change to the registry, newest first. A rollback is one more revision."),
      revisions.map((each) => revision(each, head)),
      !oldest && empty("Nothing has been applied yet", "Start with ", h("code", "hotplug apply FILE"), "."),
      h(
        "div.actions",
        query.before && h("a.button", { href: "#/history" }, "Newest"),
        oldest > 1 && h("a.button", { href: `#/history?before=${oldest}` }, "Older"),
      ),
    );
  });
}

function summaryOf({ number, differences, locked, rollout }) {
  if (rollout?.step === number) {
    const state = rollout.state === "running" ? `at ${rollout.percent}%` : rollout.state;
    return `Candidate ${rollout.candidate_revision} ${state}`;
  }
  return differences.length ? count(differences.length, "change") : locked ? "Locked" : "Unlocked";
}

function revision(entry, head) {
  const { number, time: when, message } = entry;
  const differences = entry.candidate.length ? entry.candidate : entry.differences;
  const title = `Revision ${number}`;
  const summary = summaryOf(entry);
  return h(
    "section.card",
    { key: number, "aria-label": title },
    h(
      "header",
      h("h2", title),
      h("span.muted", summary, when && [" · ", time(when)]),
      number === head
        ? badge("current", "completed")
        : button(
            "Roll back to this",
            action("admin", () => rollBack(number)),
          ),
    ),
    message && h("p", message),
    listed(differences),
  );
}

function listed(differences) {
  const hidden = differences.length - MOST_DIFFERENCES;
  return [
    differences.slice(0, MOST_DIFFERENCES).map((each) => difference(each, differences.length <= MOST_UNFOLDED)),
    hidden > 0 && h("p.cut", `And ${count(hidden, "more change")}.`),
  ];
}

function difference({ component, action, before, after }, open) {
  const [old, now] = [leaves(before ?? {}), leaves(after ?? {})];
  const changes = [...new Set([...old.keys(), ...now.keys()])].map((key) => change(key, old.get(key), now.get(key)));
  return h("details.difference", { open }, h("summary", h("code", component), badge(action)), h("div.diff", changes));
}

/** Lines that both sides start or end with are left out, so an edit in long instructions stands alone. */
function change(key, old = [], now = []) {
  const most = Math.min(old.length, now.length);
  let [start, end] = [0, 0];
  while (start < most && old[start] === now[start]) start++;
  while (start + end < most && old.at(-1 - end) === now.at(-1 - end)) end++;
  const label = (index) => (Math.max(old.length, now.length) > 1 ? `${key}, line ${start + index + 1}` : key);
  const side = (tag, lines) =>
    lines.slice(start, lines.length - end).map((line, index) => h(tag, `${label(index)}: ${line}`));
  return [side("del", old), side("ins", now)];
}

/** An entry's values by their dotted paths, each as its lines. A list of plain values is one value. */
function leaves(value, path = [], found = new Map()) {
  const nested = (each) => each !== null && typeof each === "object" && !JSON.isRawJSON?.(each);
  const opens = Array.isArray(value) ? value.some(nested) : nested(value) && Object.keys(value).length > 0;
  const lines = typeof value === "string" && value.includes("\n") ? value.split("\n") : null;
  if (opens) for (const [key, inner] of Object.entries(value)) leaves(inner, [...path, key], found);
  else if (path.length) found.set(path.join("."), lines ?? [JSON.stringify(value)]);
  return found;
}

/** Such as "304 components removed, 1 component added." */
function tally(differences) {
  const byAction = Map.groupBy(differences, (each) => each.action);
  const parts = [...byAction].map(([action, members]) => `${count(members.length, "component")} ${action}`);
  return `${parts.join(", ") || "Nothing differs"}.`;
}

function rollBack(number) {
  const currentRevision = async () => (await get("status")).revision;
  let previewedAt;
  return ask({
    title: `Roll back to revision ${number}?`,
    content: h("p", "Every replica checks the change, then all switch together. Runs in flight keep their revision."),
    action: "Roll back",
    style: "danger",
    async preview() {
      previewedAt = await currentRevision();
      const { differences } = await post("registry/rollback", { revision: number, dry_run: true });
      return [h("strong", tally(differences)), h("div.card.changes", listed(differences))];
    },
    async submit() {
      if ((await currentRevision()) !== previewedAt) {
        throw new Error("The registry has changed since this preview. Close it, and look at the history again.");
      }
      const { committed, revision } = await post("registry/rollback", { revision: number });
      toast(
        committed ? `Rolled back. The fleet is on revision ${revision}.` : `Nothing differs from revision ${number}.`,
      );
    },
  });
}
