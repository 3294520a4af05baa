// Chat with an agent on a thread.

import { action } from "../lib/access.js";
import { get, getAll, path, post, send, withQuery } from "../lib/api.js";
import { ask, toast } from "../lib/dialogs.js";
import { eachFrame, h, show } from "../lib/dom.js";
import { randomId } from "../lib/format.js";
import { finished, follow, patiently } from "../lib/live.js";
import { button, empty, heading } from "../lib/widgets.js";
import { cancel } from "../run/controls.js";
import { RunTree } from "../run/tree.js";
import { stored, turn } from "./chat.js";

const NEAR_END = 60;

export async function playground({ element, query, signal }) {
  const load = (read) => patiently(signal, read);
  const agents = await load(() => getAll("registry/components", "components", { query: { kind: "agent" }, signal }));
  if (!agents.length) {
    return show(
      element,
      heading("Playground"),
      empty("There is no agent yet", "Add one under ", h("code", "agents"), " and apply it."),
    );
  }
  const agent = (agents.find((each) => each.name === query.agent) ?? agents[0]).name;
  const chat = new Chat(agent, query.thread || randomId("chat"), signal);
  if (query.thread) await load(() => chat.load());
  element.classList.add("filling");
  element.append(heading("Playground", "Each message is a real run.", settings(chat, agents)), chat.element);
  chat.remember();
  chat.field.focus();
}

function settings(chat, agents) {
  const go = (thread) => location.assign(withQuery("#/playground", { agent: chat.agent, thread }));
  const options = agents.map(({ name }) => h("option", { selected: name === chat.agent }, name));
  const thread = { value: chat.thread, maxlength: 256, onchange: (event) => go(event.currentTarget.value) };
  const erase = {
    title: "Delete this thread?",
    content: h("p", "Its messages, its runs and all that they stored are deleted for good."),
    action: "Delete",
    style: "danger",
    submit: () => send(path`threads/${chat.thread}`, { method: "DELETE" }),
  };
  return [
    h("label.inline", "Agent", h("select", { onchange: (event) => chat.remember(event.currentTarget.value) }, options)),
    h("label.inline", "Thread", h("input", thread)),
    button("New thread", () => go(null)),
    button(
      "Delete",
      action("invoke", async () => (await ask(erase)) && go(null)),
    ),
  ];
}

class Chat {
  redraw = eachFrame(() => this.#draw());
  field = h("textarea", { "aria-label": "Message", placeholder: "Write a message", rows: 1, onkeydown: sendOnEnter });
  #history = h("div.turn");
  #turns = [];
  #live = h("div.turn");
  #log = h("div.transcript", { role: "log", "aria-label": "Conversation", tabindex: 0 }, this.#history, this.#live);
  #buttons = h("div.actions");

  constructor(agent, thread, signal) {
    Object.assign(this, { agent, thread, signal });
    const composer = h("form.composer", { onsubmit: action("invoke", () => this.#send()) }, this.field, this.#buttons);
    this.element = h("div.card.chat", this.#log, composer);
  }

  /** Puts the agent and the thread in the address, so that a reload or a link comes back to them. */
  remember(agent = this.agent) {
    this.agent = agent;
    history.replaceState(null, "", withQuery("#/playground", { agent, thread: this.thread }));
    this.redraw();
  }

  /** The latest turn, if it is unfinished, is drawn from its events, and not from what its pause stored. */
  async load() {
    const { signal, thread } = this;
    const [latest] = (await get(path`threads/${thread}/runs`, { query: { limit: 1 }, signal })).runs;
    const messages = await getAll(path`threads/${thread}/messages`, "messages", { signal });
    if (latest && !finished(latest.status)) {
      const hasPaused = latest.status === "interrupted" || Object.keys(latest.answers).length > 0;
      if (hasPaused) messages.splice(messages.findLastIndex((message) => message.role === "user"));
      this.#watch(latest);
    }
    show(this.#history, stored(messages));
  }

  /** The turn in progress. A message waits in the field meanwhile: a browser opens only a few streams at once. */
  get #busy() {
    return this.#turns.find(({ run }) => ["queued", "running"].includes(run.status));
  }

  async #send() {
    const input = this.field.value;
    if (!input.trim() || this.#busy) return;
    const headers = { Prefer: "respond-async" };
    this.#watch(await post(path`agents/${this.agent}/invoke`, { input, thread_id: this.thread }, { headers }), input);
    this.field.value = this.field.value.replace(input, "");
    this.#log.scrollTop = this.#log.scrollHeight;
  }

  #watch(run, input) {
    const state = { run, input, tree: new RunTree() };
    const onRun = (run) => {
      state.run = run;
      this.redraw();
    };
    const onEvent = (event) => {
      state.tree.add(event);
      this.redraw();
    };
    this.#turns.push(state);
    follow(run.run_id, this.signal, { onRun, onEvent }).catch(
      (error) => this.signal.aborted || toast(error.message, "failed"),
    );
  }

  #draw() {
    const log = this.#log;
    const atEnd = !this.#buttons.firstChild || log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END;
    const blank = !this.#turns.length && !this.#history.firstChild;
    const busy = this.#busy;
    const stop =
      busy &&
      h("button", { key: "stop", type: "button", onclick: action("invoke", () => cancel(busy.run.run_id)) }, "Stop");
    show(
      this.#live,
      blank
        ? empty(`Chat with ${this.agent}`, "Enter sends. Shift and Enter start a new line.")
        : this.#turns.map(turn),
    );
    show(this.#buttons, stop || h("button.primary", "Send"));
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
}

function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.currentTarget.form.requestSubmit();
}
