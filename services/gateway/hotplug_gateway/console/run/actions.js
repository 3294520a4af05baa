// The buttons at the top of a run's page. Each asks before it acts.

import { action } from "../lib/access.js";
import { path, post, send } from "../lib/api.js";
import { ask, toast } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { finished } from "../lib/live.js";
import { cancelButton } from "./controls.js";

export function runActions({ run_id: runId, status, retried_as: retriedAs }) {
  if (!finished(status)) return cancelButton(runId);
  const canRetry = status !== "completed" && !retriedAs;
  return [canRetry && askingButton("Retry", askToRetry, runId), askingButton("Delete", askToDelete, runId)];
}

function askingButton(label, askFirst, runId) {
  const onclick = action("invoke", () => askFirst(runId));
  return h("button", { key: label, type: "button", onclick }, label);
}

function askToRetry(runId) {
  return ask({
    title: "Retry this run?",
    content: [
      h("p", "A new run carries on from where this one ended. The steps that succeeded are not taken again."),
      h("label.inline", h("input", { type: "checkbox", name: "latest" }), "Use the live revision, not the run's own"),
    ],
    action: "Retry",
    async submit(form) {
      const retry = await post(path`runs/${runId}/retry`, { latest: form.has("latest") });
      location.hash = path`#/runs/${retry.run_id}`;
    },
  });
}

function askToDelete(runId) {
  return ask({
    title: "Delete this run?",
    content: h("p", "Its record, children, steps and events are gone for good. Its messages on a thread stay."),
    action: "Delete",
    style: "danger",
    async submit() {
      await send(path`runs/${runId}`, { method: "DELETE" });
      toast(`Run ${runId} is deleted.`);
      location.replace("#/runs");
    },
  });
}
