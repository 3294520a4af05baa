// The buttons at the top of a run's page. Each asks before it acts.

import { action } from "../lib/access.js";
import { path, send } from "../lib/api.js";
import { ask, toast } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { finished } from "../lib/live.js";
import { runHref } from "../lib/widgets.js";
import { cancelButton, canRetry, retry, retryOptions } from "./controls.js";

export function runActions(run) {
  const { run_id: runId, status } = run;
  if (!finished(status)) return cancelButton(runId);
  return [canRetry(run) && askingButton("Retry", askToRetry, runId), askingButton("Delete", askToDelete, runId)];
}

function askingButton(label, askFirst, runId) {
  const onclick = action("invoke", () => askFirst(runId));
  return h("button", { key: label, type: "button", onclick }, label);
}

function askToRetry(runId) {
  return ask({
    title: "Retry this run?",
    content: retryOptions(),
    action: "Retry",
    async submit(form) {
      const { run_id: retryId } = await retry(runId, form);
      location.hash = runHref(retryId);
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
