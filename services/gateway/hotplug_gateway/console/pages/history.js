// Revisions with their differences, and rollback.

import { action } from "../lib/access.js";
import { get, post } from "../lib/api.js";
import { changeRows } from "../lib/changes.js";
import { ask, toast } from "../lib/dialogs.js";
import { h, show } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { badge, button, empty, heading, time } from "../lib/widgets.js";

const PAGE = 20;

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
    changeRows(entry),
  );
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
      const change = await post("registry/rollback", { revision: number, dry_run: true });
      return [h("strong", tally(change.differences)), h("div.card.changes", changeRows(change))];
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
