// One turn of a conversation in the playground.

import { h, show } from "../lib/dom.js";
import { asText, dollars, duration, tokens } from "../lib/format.js";
import { follow } from "../lib/live.js";
import { badge, failure, runHref, statusBadge } from "../lib/widgets.js";
import { Questions } from "../run/controls.js";
import { RunTree } from "../run/tree.js";
import { whyWaiting } from "../run/waiting.js";
import { bubble, liveAnswer, storedMessages } from "./chat.js";

/** A user's message, the answer to it, and how its run is doing. */
export class Turn {
  /** The error that keeps the run from being followed, if there is one. */
  trouble = null;
  #stored;
  #tree = null;
  #questions = new Questions();
  #answer = h("div.contents");
  #footer = h("footer");

  /**
   * Takes a turn as `readThread` gives it, or `{ runId, run, content }` for a message that was just sent.
   * `content` is that message's, and stays undefined if the turn did not begin with exactly one user's message.
   */
  constructor({ runId, run, stored, messages = [], content = openingOf(messages) }) {
    this.runId = runId;
    this.run = run;
    this.content = content;
    this.#stored = stored;
    // The message may hold megabytes of pictures, so it is drawn once, apart from what changes.
    this.element = h("div.turn", bubble("user", content), this.#answer, this.#footer);
    // Only events tell the whole of a turn that did not complete: its questions, its error and where it was cut.
    if (!stored || (run && run.status !== "completed")) this.#tree = new RunTree();
    else show(this.#answer, storedMessages(messages.slice(content === undefined ? 0 : 1), stored.pending_calls));
  }

  get isActive() {
    return !this.trouble && ["queued", "running"].includes(this.run?.status);
  }

  /** Whether a later message would have to wait. A run that waits for a time or a signal lets it go first. */
  get holdsThread() {
    return this.isActive && !["start", "sleep", "signal"].includes(this.run.waiting?.reason);
  }

  /** Follows the run until it has ended, unless the stored turn says it all. Resolves then, or once that fails. */
  async follow(signal, onChange) {
    if (!this.#tree) return;
    const onRun = (run) => {
      this.run = run;
      onChange();
    };
    const onEvent = (event) => {
      this.#tree.add(event);
      onChange();
    };
    try {
      await follow(this.run, signal, { onRun, onEvent });
    } catch (error) {
      this.trouble = error;
      onChange();
    }
  }

  /** `buttons` go in the footer. `rollout` is the one that is running, if any. */
  draw(buttons, rollout) {
    const tree = this.#tree;
    if (tree) {
      show(
        this.#answer,
        this.content === undefined && bubble("user", asText(tree.root?.input)),
        liveAnswer(tree),
        this.#questions.draw(this.run),
        tree.error && failure(tree.error),
        this.trouble && failure(this.trouble),
      );
    }
    const link = h("a", { href: runHref(this.runId) }, "Open the run");
    show(this.#footer, this.#state(), h("span", this.#figures(rollout)), link, buttons);
  }

  #state() {
    if (this.run) return [statusBadge(this.run), !this.run.stale && whyWaiting(this.run)];
    const { status, error_code: code } = this.#stored;
    return [status && badge(status), code && h("code", code)];
  }

  #figures(rollout) {
    const { run } = this;
    if (!run) return "";
    const root = this.#tree?.root;
    const figures = [
      run.revision && revisionName(run.revision, rollout),
      root && duration(this.#tree.now),
      tokens(root?.usage ?? run.usage),
      run.cost_usd > 0 && dollars(run.cost_usd),
    ];
    return figures.filter(Boolean).join(" · ");
  }
}

function openingOf([first, second]) {
  const isAlone = !["user", "system"].includes(second?.role);
  return first?.role === "user" && isAlone ? first.content : undefined;
}

function revisionName(revision, rollout) {
  if (revision === rollout?.candidate_revision) return `revision ${revision}, the candidate`;
  return revision === rollout?.live_revision ? `revision ${revision}, live` : `revision ${revision}`;
}
