// What stands above a run's timeline: its facts, and why it failed.

import { action } from "../lib/access.js";
import { orUnreachable, path, send } from "../lib/api.js";
import { download, h } from "../lib/dom.js";
import { dollars, duration, number, tokens } from "../lib/format.js";
import { ownerLinks, threadLink } from "../lib/owners.js";
import { button, componentLink, facts, failure, runLink, tag, time } from "../lib/widgets.js";
import { traceback } from "./traceback.js";
import { whyWaiting } from "./waiting.js";

const DEFAULT_PRIORITY = 3;

export function runFacts(run, tree, artifacts) {
  const artifactsLabel = run.thread_id ? "Artifacts of the whole thread" : "Artifacts";
  return facts({
    Waiting: !run.stale && whyWaiting(run),
    Invoked: run.component && componentLink(run.component),
    Owner: ownerLinks(run),
    Thread: run.thread_id && threadLink(run),
    Created: time(run.created),
    Active: tree.root && duration(tree.now),
    Tokens: tokens(tree.root?.usage ?? run.usage),
    Cost: run.cost_usd > 0 && dollars(run.cost_usd),
    Scores: Object.entries(run.scores).map(([name, value]) => tag([h("bdi", name), ` ${number(value)}`])),
    Priority: run.priority !== DEFAULT_PRIORITY && run.priority,
    Plan: run.plan,
    "Retry of": run.retry_of && runLink(run.retry_of),
    "Retried as": run.retried_as && runLink(run.retried_as),
    "Dropped from its thread": run.rewound_at && time(run.rewound_at),
    Revision: run.revision,
    Replica: run.replica && h("code", run.replica),
    Takeovers: tree.takeovers > 0 && number(tree.takeovers),
    Tags: run.tags.map(tag),
    [artifactsLabel]: artifacts.map((name) => artifactButton(run.run_id, name)),
  });
}

function artifactButton(runId, name) {
  async function save() {
    const response = await send(path`runs/${runId}/artifacts/${name}`);
    download(name, await orUnreachable(response.blob()));
  }
  return button(name, action("read", save), "link");
}

/** The error, the steps that it came up through, and the traceback. `reveal(span)` shows a step on the timeline. */
export function runFailure(run, error, causes, reveal) {
  const stepButton = (span) => button([span.name, span.position && ` (${span.position})`], () => reveal(span), "link");
  return h(
    "section.run-failure",
    { "aria-label": "Failure" },
    failure(error),
    causes.length > 0 && h("p.causes", h("span.muted", "Failed in"), causes.map(stepButton)),
    run.traceback && traceback(run.traceback),
  );
}
