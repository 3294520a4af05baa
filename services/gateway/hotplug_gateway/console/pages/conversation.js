// One thread in the playground: its turns, and sending, editing and regenerating messages.

import { action } from "../lib/access.js";
import { path, post } from "../lib/api.js";
import { eachFrame, h, show } from "../lib/dom.js";
import { count, randomId } from "../lib/format.js";
import { retrying } from "../lib/live.js";
import { button, empty, folded, runLink, time } from "../lib/widgets.js";
import { cancel } from "../run/controls.js";
import { Composer } from "./composer.js";
import { readThread } from "./thread.js";
import { Turn } from "./turn.js";

/** Within so many pixels of its end, the transcript follows what is added. */
const NEAR_END = 60;

/** There is one for the tab, so a message that is half written outlives a change of thread, owner or page. */
const draft = new Composer();
/** The latest request whose reply has not come, with its idempotency key. */
let unconfirmed = null;

export class Conversation {
  /** Rejects when the gateway no longer takes the token. */
  signedOut = Promise.withResolvers();
  redraw = eachFrame(() => this.#draw());
  #settings;
  #signal;
  #turns = [];
  #dropped = [];
  /** While an earlier message is being edited: its `turn`, and the `composer` that stands in for the draft. */
  #editing = null;
  #isDrawn = false;
  #top = h("div.stack");
  #log = h("div.transcript", { role: "log", "aria-label": "Conversation", tabindex: 0 }, this.#top);
  #editingNote = h("div.editing-note");

  /** `settings` has the `agent`, the `thread` and its `owner`, and the `rollout` and `side` while there is one. */
  constructor(settings, signal) {
    this.#settings = settings;
    this.#signal = signal;
    draft.onSend = (content) => this.#send(content);
    this.element = h("div.card.chat", this.#log, this.#editingNote, draft.element);
    this.#acceptDrops();
  }

  get composer() {
    return this.#editing?.composer ?? draft;
  }

  /** Brings the turns in line with the thread. Those that stay keep their elements, and so any answer being typed. */
  async load() {
    const { thread, owner } = this.#settings;
    const before = new Map(this.#turns.map((turn) => [turn.runId, turn]));
    const { turns, dropped } = await retrying(this.#signal, () => readThread(thread, owner, this.#signal));
    const sentMeanwhile = this.#turns.filter((turn) => !before.has(turn.runId));
    const isNews = (read) => !sentMeanwhile.some((turn) => turn.runId === read.runId);
    const listed = turns.filter(isNews).map((read) => before.get(read.runId) ?? this.#newTurn(read));
    this.#dropped = dropped;
    this.#setTurns([...listed, ...sentMeanwhile]);
  }

  #newTurn(description) {
    const turn = new Turn(description);
    turn.follow(this.#signal, this.redraw).then(() => {
      if (turn.trouble?.status === 401) this.signedOut.reject(turn.trouble);
    });
    return turn;
  }

  #setTurns(turns) {
    for (const turn of this.#turns) if (!turns.includes(turn)) turn.element.remove();
    this.#turns = turns;
    let previous = this.#top;
    for (const { element } of turns) {
      if (previous.nextSibling !== element) previous.after(element);
      previous = element;
    }
    this.#draw();
  }

  /** The turn in progress. A message waits in its composer meanwhile. */
  get #isBusy() {
    return this.#turns.some((turn) => turn.holdsThread);
  }

  async #send(content) {
    if (this.#isBusy) return false;
    this.#append(await this.#invoke(content), content);
    return true;
  }

  /** Sends `content` in place of a turn and the later ones. The gateway drops those only if it takes the message. */
  async #resend(turn, content) {
    try {
      const run = await this.#invoke(content, turn.runId);
      const replaced = this.#replacedWith(turn).filter((each) => each.runId !== run.run_id);
      this.#setTurns(this.#turns.filter((each) => !replaced.includes(each)));
      this.#setEditing(null);
      this.#append(run, content);
      return true;
    } finally {
      // After an error too, since only the thread can tell what has happened to it.
      this.load().catch(this.signedOut.reject);
    }
  }

  /** A message that is sent again, because the reply was lost, has the same key and so makes no second turn. */
  async #invoke(content, rewindBefore) {
    const { agent, thread, owner, rollout, side } = this.#settings;
    const input = typeof content === "string" ? content : { messages: [{ role: "user", content }] };
    const body = { input, thread_id: thread, ...owner, side: rollout && side ? side : undefined };
    const request = JSON.stringify([agent, body, rewindBefore]);
    if (unconfirmed?.request !== request) unconfirmed = { request, key: randomId("message") };
    const headers = { Prefer: "respond-async", "Idempotency-Key": unconfirmed.key };
    const run = await post(path`agents/${agent}/invoke`, body, { headers, query: { rewind_before: rewindBefore } });
    unconfirmed = null;
    return run;
  }

  #append(run, content) {
    const isShown = this.#turns.some((turn) => turn.runId === run.run_id);
    if (!isShown) this.#setTurns([...this.#turns, this.#newTurn({ runId: run.run_id, run, content })]);
    this.#log.scrollTop = this.#log.scrollHeight;
  }

  /** The turns that go if `turn` is sent again. */
  #replacedWith(turn) {
    return this.#turns.includes(turn) ? this.#turns.slice(this.#turns.indexOf(turn)) : [];
  }

  /** The thread is read again first: it may have turns from elsewhere, which the edit would drop unseen. */
  async #edit(turn) {
    await this.load();
    const composer = new Composer(turn.content);
    composer.onSend = (content) => this.#resend(turn, content);
    this.#setEditing({ turn, composer });
  }

  /** An edit that changes nothing. If that would drop later turns, or is refused, it stays open as one. */
  async #regenerate(turn) {
    await this.#edit(turn);
    if (turn === this.#turns.at(-1)) this.composer.element.requestSubmit();
  }

  #setEditing(editing) {
    const { element } = this.composer;
    this.#editing = editing;
    if (element !== this.composer.element) element.replaceWith(this.composer.element);
    this.#draw();
    this.composer.field.focus();
  }

  #acceptDrops() {
    const hasFiles = (event) => event.dataTransfer.types.includes("Files");
    const highlight = (isOn) => this.element.classList.toggle("dropping", isOn);
    this.element.addEventListener("dragover", (event) => {
      if (!hasFiles(event)) return;
      event.preventDefault();
      highlight(true);
    });
    this.element.addEventListener("dragleave", () => highlight(false));
    this.element.addEventListener("drop", (event) => {
      if (!hasFiles(event)) return;
      event.preventDefault();
      highlight(false);
      this.composer.attach(event.dataTransfer.files);
    });
  }

  #draw() {
    if (this.#signal.aborted) return; // The draft may be another conversation's by now.
    const log = this.#log;
    const isAtEnd = !this.#isDrawn || log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END;
    const isDeciding = log.querySelector(".question fieldset:enabled");
    const welcome = empty(`Chat with ${this.#settings.agent}`, "Enter sends. Drop or paste a file to attach it.");
    show(this.#top, droppedTurns(this.#dropped), !this.#turns.length && welcome);
    const replaced = this.#replacedWith(this.#editing?.turn);
    for (const turn of this.#turns) {
      turn.draw(this.#buttonsOf(turn), this.#settings.rollout);
      turn.element.classList.toggle("replaced", replaced.includes(turn));
    }
    show(this.#editingNote, this.#editing && this.#aboutEdit(replaced.length));
    this.#drawComposer();
    if (isAtEnd && !isDeciding) log.scrollTop = log.scrollHeight;
    this.#isDrawn = log.isConnected;
  }

  #buttonsOf(turn) {
    if (turn.content === undefined || this.#editing || this.#isBusy) return [];
    const offer = (label, work) => button(label, action("invoke", work), "link");
    return [
      offer("Edit", () => this.#edit(turn)),
      turn === this.#turns.at(-1) && offer("Regenerate", () => this.#regenerate(turn)),
    ];
  }

  #aboutEdit(replaced) {
    const effect = replaced
      ? `Sending this replaces ${count(replaced, "turn")}. What tools have done is not undone.`
      : "The turn that you are editing is no longer in the thread.";
    return [h("span", effect), button("Discard the edit", () => this.#setEditing(null), "quiet")];
  }

  #drawComposer() {
    const active = this.#turns.find((turn) => turn.holdsThread) ?? this.#turns.find((turn) => turn.isActive);
    const stop = action("invoke", () => cancel(active.runId));
    this.composer.showButtons(
      active && h("button", { key: "stop", type: "button", onclick: stop }, "Stop"),
      h("button.primary", { disabled: this.#isBusy && !this.#editing }, "Send"),
    );
  }
}

/** A dropped turn has left the agent's history, but its run still has all that was said. */
function droppedTurns(runs) {
  if (!runs.length) return null;
  const line = (run) => h("div.wrap", runLink(run.run_id), time(run.created));
  return folded("Turns that edits have replaced", runs.map(line));
}
