// How two texts differ: by line, as in a code review, or side by side. Changed words are marked in both forms.

import { diffArrays } from "../vendor/diff/libesm/diff/array.js";
import { h } from "./dom.js";
import { asText, count } from "./format.js";

const CONTEXT_LINES = 3;
const MAX_LINES = 2000;
/** Texts that take more edits than this to turn into each other are shown as replaced whole, which keeps pages quick. */
const MAX_EDITS = 1000;
/** A word, a run of spaces, or any other character. Scripts that use no spaces go character by character. */
const WORD = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]|[\p{L}\p{M}\p{N}_]+|\s+|./gu;
const HUNK_HEADER = /^@@ -(\d+),\d+ \+(\d+),\d+ @@/;
const PATCH_SIGNS = { " ": "kept", "-": "removed", "+": "added" };
const LINE_TAGS = { kept: "div", removed: "del", added: "ins" };

/** The lines that differ between two values, with a few around them. `undefined` stands for no value. */
export function lineDiff(before, after) {
  const lines = [];
  const next = { old: 1, new: 1 };
  for (const { action, parts } of compare(linesOf(before), linesOf(after))) {
    for (const text of parts) lines.push(numbered(action, text, next));
  }
  return drawLines(lines.filter((_, index) => isNearChange(lines, index)));
}

/** The same drawing, from the lines of a unified diff, such as a `FileEdit` has. */
export function patchDiff(patch) {
  const lines = [];
  let next;
  for (const line of patch) {
    const header = line.match(HUNK_HEADER);
    const action = PATCH_SIGNS[line[0]];
    if (header) next = { old: Number(header[1]), new: Number(header[2]) };
    else if (action) lines.push(numbered(action, line.slice(1), next));
  }
  return drawLines(lines);
}

/** Two whole values in two columns, such as an old answer and a new one. */
export function sideBySide(before, after, [beforeTitle, afterTitle] = ["Before", "After"]) {
  const [oldWords, newWords] = markWords(asText(before, 2), asText(after, 2));
  const side = (title, words, tone) =>
    h("section.labelled", h("h3", title), h("div.value.prose", { "data-tone": tone }, words));
  return h("div.side-by-side", side(beforeTitle, oldWords, "removed"), side(afterTitle, newWords, "added"));
}

/** Stretches of two lists of strings, in order, each with its `action`: kept, removed or added. */
function compare(before, after) {
  const replacedWhole = [
    { removed: true, value: before },
    { added: true, value: after },
  ];
  const stretches = diffArrays(before, after, { maxEditLength: MAX_EDITS }) ?? replacedWhole;
  return stretches.map((stretch) => ({ action: actionOf(stretch), parts: stretch.value }));
}

function actionOf({ added, removed }) {
  if (added) return "added";
  return removed ? "removed" : "kept";
}

function linesOf(value) {
  return value === undefined ? [] : asText(value, 2).split("\n");
}

/** A line with its number on each side that has it. `next` holds the numbers to give, and is moved on. */
function numbered(action, text, next) {
  const oldNumber = action === "added" ? null : next.old++;
  const newNumber = action === "removed" ? null : next.new++;
  return { action, text, oldNumber, newNumber };
}

function isNearChange(lines, index) {
  const around = lines.slice(Math.max(0, index - CONTEXT_LINES), index + CONTEXT_LINES + 1);
  return around.some((line) => line.action !== "kept");
}

/** The content of both texts, with the words that the other lacks in `mark` elements. */
function markWords(before, after) {
  const oldContent = [];
  const newContent = [];
  for (const { action, parts } of compare(before.match(WORD) ?? [], after.match(WORD) ?? [])) {
    const text = parts.join("");
    if (action !== "added") oldContent.push(action === "kept" ? text : h("mark", text));
    if (action !== "removed") newContent.push(action === "kept" ? text : h("mark", text));
  }
  return [oldContent, newContent];
}

/** Where some lines give way to as many others, each pair is most likely one edited line, so its words are marked. */
function markEditedLines(lines) {
  let removed = [];
  let added = [];
  for (const line of [...lines, { action: "kept" }]) {
    if (line.action === "removed") removed.push(line);
    else if (line.action === "added") added.push(line);
    else {
      if (removed.length === added.length) removed.forEach((old, index) => markPair(old, added[index]));
      removed = [];
      added = [];
    }
  }
}

function markPair(oldLine, newLine) {
  [oldLine.marked, newLine.marked] = markWords(oldLine.text, newLine.text);
}

function drawLines(all) {
  const lines = all.slice(0, MAX_LINES);
  const hidden = all.length - lines.length;
  markEditedLines(lines);
  return h(
    "div.diff",
    lines.map((line, index) => [skipsLines(lines[index - 1], line) && h("hr"), drawLine(line)]),
    hidden > 0 && h("p.cut", `And ${count(hidden, "more line")}.`),
  );
}

function skipsLines(previous, line) {
  return previous?.action === "kept" && line.action === "kept" && line.oldNumber > previous.oldNumber + 1;
}

/** The style sheet draws the numbers, so that they are not copied with the text. */
function drawLine({ action, text, marked, oldNumber, newNumber }) {
  const properties = { "data-tone": action, "data-old": oldNumber, "data-new": newNumber };
  return h(`${LINE_TAGS[action]}.line`, properties, h("span.prose", marked ?? text));
}
