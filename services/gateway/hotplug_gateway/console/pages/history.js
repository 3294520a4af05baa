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
    const { revision: live, rollout } = await get("status", { signal });
    // Times such as "3 min ago" change each minute.
    const state = `${live} ${rollout?.step} ${new Date().getMinutes()}`;
    if (state === shown) return;
    // One more is read than is shown, since a revision is described by how it differs from the one before.
    const page = { before: query.before, limit: PAGE + 1 };
    const { revisions } = await get("registry/history", { query: page, signal });
    const listed = revisions.slice(0, PAGE);
    const oldest = listed.at(-1)?.number;
    shown = state;
    show(
      element,
      heading("History", "Every change to the registry, newest first. A rollback is one more revision."),
      listed.map((entry, index) => revisionCard(entry, revisions[index + 1], live)),
      !oldest && empty("Nothing has been applied yet", "Start with ", h("code", "hotplug apply FILE"), "."),
      h(
        "div.actions",
        query.before && h("a.button", { href: "#/history" }, "Newest"),
        oldest > 1 && h("a.button", { href: `#/history?before=${oldest}` }, "Older"),
      ),
    );
  });
}

function summaryOf({ number, differences, locked, rollout, migration, rollback_to: rollbackTo }, previous) {
  if (rollout?.step === number) {
    const state = rollout.state === "running" ? `at ${rollout.percent}%` : rollout.state;
    return `Candidate ${rollout.candidate_revision} ${state}`;
  }
  if (rollbackTo != null) return `Rollback to revision ${rollbackTo}`;
  if (differences.length) return count(differences.length, "change");
  if (locked !== Boolean(previous?.locked)) return locked ? "Locked" : "Unlocked";
  if (migration) return migration.copier ? "Fleet held for a migration" : "Fleet held";
  return previous?.migration ? "Fleet released" : "No component changed";
}

function revisionCard(entry, previous, live) {
  const { number, time: when, author, message } = entry;
  const title = `Revision ${number}`;
  const about = [summaryOf(entry, previous), author && [" · by ", h("bdi", author)], when && [" · ", time(when)]];
  const onRollBack = action("admin", () => rollBack(number));
  return h(
    "section.card",
    { key: number, "aria-label": title },
    h(
      "header",
      h("h2", title),
      h("span.muted", about),
      number === live ? badge("current", "completed") : button("Roll back to this", onRollBack),
    ),
    message && h("p.note.prose", message),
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
