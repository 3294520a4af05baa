// A change to the registry as people read it: the values of each component, and the lines of each file of code.

import { lineDiff, patchDiff } from "./diff.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { badge } from "./widgets.js";

const MAX_SHOWN = 200;
const MAX_UNFOLDED = 4;

/**
 * A row that unfolds for each component and file, to go in a card.
 * `change` is an entry of the history, or the answer to a diff or a dry run. A rollout's start shows its candidate.
 */
export function changeRows({ differences, candidate, edits }) {
  const components = candidate?.length ? candidate : differences;
  const valuesOf = Map.groupBy(edits.values, (edit) => edit.component);
  const isCodeOnly = (each) => each.action === "replaced" && !valuesOf.has(each.component) && hasNewCode(each);
  const codeOnly = components.filter(isCodeOnly);
  const edited = components.filter((each) => !isCodeOnly(each));
  const open = edited.length + edits.files.length <= MAX_UNFOLDED;
  return [
    capped(edits.files, (file) => row(file.path, file.action, open, fileDiff(file))),
    capped(edited, (each) => row(each.component, each.action, open, entryDiff(each, valuesOf.get(each.component)))),
    codeOnly.length > 0 && codeOnlyRow(codeOnly),
  ];
}

function hasNewCode({ before, after }) {
  return before.$code !== after.$code;
}

function capped(items, draw) {
  const hidden = items.length - MAX_SHOWN;
  return [items.slice(0, MAX_SHOWN).map(draw), hidden > 0 && h("p.cut", `And ${count(hidden, "more change")}.`)];
}

function row(name, action, open, content) {
  return h("details.difference", { key: name, open }, h("summary", h("code", name), badge(action)), content);
}

/** One edit of a file gives new code to every component that uses the file, so they share a row. */
function codeOnlyRow(differences) {
  const names = differences.map((each) => h("code", each.component));
  const summary = h("summary", `New code for ${count(differences.length, "component")}`);
  return h("details.difference", { key: "new code" }, summary, h("div.wrap", names));
}

function fileDiff({ lines }) {
  if (lines.length) return patchDiff(lines);
  return h("p.muted", "Its lines are not shown: it is empty, it is not text, or its name starts with a dot.");
}

function entryDiff({ action, before, after }, valueEdits) {
  if (action === "replaced" && !valueEdits) return h("p.muted", "It is built again, with the same settings.");
  const edits = valueEdits ?? wholeEntry(action, before ?? after);
  return edits.map((edit) => h("section.labelled", h("h3", edit.path.join(".")), valueDiff(edit)));
}

/** An entry that is added or removed, as an edit of each of its values. Keys that start with `$` are the registry's. */
function wholeEntry(action, entry) {
  const written = Object.entries(entry).filter(([key]) => !key.startsWith("$"));
  return written.map(([key, value]) => ({ path: [key], action, before: value, after: value }));
}

function valueDiff({ action, before, after }) {
  // Text is shown without quotes, unless they are needed to tell "1" from 1.
  const needsQuotes = action === "replaced" && typeof before !== typeof after;
  const shown = (value) => (needsQuotes ? JSON.stringify(value, null, 2) : value);
  return lineDiff(action === "added" ? undefined : shown(before), action === "removed" ? undefined : shown(after));
}
