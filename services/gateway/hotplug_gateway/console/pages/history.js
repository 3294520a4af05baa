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
      listed.map((entry, index) => revisionCard(entry, revisions[index + 1], live, rollout)),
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

function revisionCard(entry, previous, live, rollout) {
  const { number, time: when, author, message } = entry;
  const title = `Revision ${number}`;
  const about = [summaryOf(entry, previous), author && [" · by ", h("bdi", author)], when && [" · ", time(when)]];
  return h(
    "section.card",
    { key: number, "aria-label": title },
    h(
      "header",
      h("h2", title),
      h("span.muted", about),
      revisionControl(number, live, rollout),
    ),
    message && h("p.note.prose", message),
    changeRows(entry),
  );
}

/** `rollout` is the one that is running, if any. Its candidate is promoted or aborted, and is nothing to go back to. */
function revisionControl(number, live, rollout) {
  if (number === live) return badge("current", "completed");
  if (rollout && number >= rollout.candidate_revision) return h("a.button", { href: "#/rollout" }, "See the rollout");
  const onclick = action("admin", () => rollBack(number));
  return button("Roll back to this", onclick);
}

/** Such as "304 components removed, 1 component added." */
function tally(differences) {
  const byAction = Map.groupBy(differences, (each) => each.action);
  const parts = [...byAction].map(([action, members]) => `${count(members.length, "component")} ${action}`);
  return `${parts.join(", ") || "Nothing differs"}.`;
}

function rollBack(number) {
  let previewed;
  return ask({
    title: `Roll back to revision ${number}?`,
    content: h("p", "Every replica checks the change, then all switch together. Runs in flight keep their revision."),
    action: "Roll back",
    style: "danger",
    async preview() {
      previewed = await get("status");
      const change = await post("registry/rollback", { revision: number, dry_run: true });
      const { rollout } = previewed;
      return [
        rollout && h("strong", `This also aborts the rollout of revision ${rollout.candidate_revision}.`),
        h("strong", tally(change.differences)),
        h("div.card.changes", changeRows(change)),
      ];
    },
    async submit() {
      const current = await get("status");
      if (current.revision !== previewed.revision || current.rollout?.id !== previewed.rollout?.id) {
        throw new Error("The registry has changed since this preview. Close it, and look at the history again.");
      }
      const { committed, revision } = await post("registry/rollback", { revision: number });
      toast(
        committed ? `Rolled back. The fleet is on revision ${revision}.` : `Nothing differs from revision ${number}.`,
      );
    },
  });
}
