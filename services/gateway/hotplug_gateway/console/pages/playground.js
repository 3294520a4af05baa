// Chat with an agent on a thread.

import { action } from "../lib/access.js";
import { get, getAll, path, post, send, withQuery } from "../lib/api.js";
import { ask } from "../lib/dialogs.js";
import { eachFrame, h, show } from "../lib/dom.js";
import { kindOf, nameOf, randomId } from "../lib/format.js";
import { follow, patiently } from "../lib/live.js";
import { button, empty, heading } from "../lib/widgets.js";
import { cancel, Questions } from "../run/controls.js";
import { RunTree } from "../run/tree.js";
import { liveTurn, storedTurn } from "./chat.js";
import { readThread } from "./thread.js";

const NEAR_END = 60;

export async function playground({ element, query, signal }) {
  const load = (read) => patiently(signal, read);
  const agents = await load(() => agentNames(signal));
  if (!agents.length) {
    return show(
      element,
      heading("Playground"),
      empty("There is no agent yet", "Add one under ", h("code", "agents"), " and apply it."),
    );
  }
  const agent = query.agent || (await load(() => latestAgent(query.thread, signal))) || agents[0];
  if (!agents.includes(agent)) {
    const advice = h("a", { href: "#/playground" }, "Start a new thread with another agent");
    return show(element, heading("Playground"), empty(`There is no agent named ${agent}`, advice));
  }
  const chat = new Chat(agent, query.thread || randomId("chat"), signal);
  if (query.thread) await load(() => chat.load());
  element.classList.add("filling");
  element.append(heading("Playground", "Each message is a real run.", settings(chat, agents)), chat.element);
  chat.remember();
  chat.field.focus();
  await chat.signedOut.promise;
}

/** The agents, and then their aliases. */
async function agentNames(signal) {
  const list = (kind) => getAll("registry/components", "components", { query: { kind }, signal });
  const [agents, aliases] = await Promise.all([list("agent"), list("alias")]);
  return [...agents, ...aliases.filter((alias) => kindOf(alias.target) === "agent")].map((each) => each.name);
}

/** The name of the agent that a thread's latest turn went to, if there is one. */
async function latestAgent(thread, signal) {
  if (!thread) return null;
  const { runs } = await get(path`threads/${thread}/runs`, { query: { limit: 1 }, signal });
  return nameOf(runs[0]?.component);
}

function settings(chat, agents) {
  const go = (thread) => location.assign(withQuery("#/playground", { agent: chat.agent, thread }));
  const options = agents.map((name) => h("option", { selected: name === chat.agent }, name));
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

/** One thread's conversation, and the field in which its next message is written. */
class Chat {
  /** Rejects when the gateway no longer takes the token. */
  signedOut = Promise.withResolvers();
  redraw = eachFrame(() => this.#draw());
  field = h("textarea", { "aria-label": "Message", placeholder: "Write a message", rows: 1, onkeydown: sendOnEnter });
  #turns = [];
  /** The latest message whose sending is not confirmed, with its idempotency key. */
  #unconfirmed = null;
  #welcome = h("div");
  #log = h("div.transcript", { role: "log", "aria-label": "Conversation", tabindex: 0 }, this.#welcome);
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

  async load() {
    for (const turn of await readThread(this.thread, this.signal)) {
      if (turn.run) this.#watch(turn.run);
      else this.#log.append(storedTurn(turn));
    }
  }

  /** The turn in progress. A message waits in the field meanwhile. */
  get #busy() {
    return this.#turns.find(({ run, trouble }) => !trouble && ["queued", "running"].includes(run.status));
  }

  /** A message that is sent again, because the reply was lost, has the same key and so makes no second turn. */
  async #send() {
    const input = this.field.value;
    if (!input.trim() || this.#busy) return;
    if (this.#unconfirmed?.input !== input) this.#unconfirmed = { input, key: randomId("message") };
    const headers = { Prefer: "respond-async", "Idempotency-Key": this.#unconfirmed.key };
    const run = await post(path`agents/${this.agent}/invoke`, { input, thread_id: this.thread }, { headers });
    this.#unconfirmed = null;
    this.#watch(run, input);
    this.field.value = this.field.value.replace(input, "");
    this.#draw();
    this.#log.scrollTop = this.#log.scrollHeight;
  }

  #watch(run, input) {
    const turn = { run, input, tree: new RunTree(), questions: new Questions(), element: h("div.turn") };
    const onRun = (run) => {
      turn.run = run;
      this.redraw();
    };
    const onEvent = (event) => {
      turn.tree.add(event);
      this.redraw();
    };
    this.#turns.push(turn);
    this.#log.append(turn.element);
    follow(run, this.signal, { onRun, onEvent }).catch((error) => {
      if (error.status === 401) this.signedOut.reject(error);
      turn.trouble = error;
      this.redraw();
    });
  }

  #draw() {
    const log = this.#log;
    const atEnd = !this.#buttons.firstChild || log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END;
    const deciding = log.querySelector(".question fieldset:enabled");
    const busy = this.#busy;
    const stop = action("invoke", () => cancel(busy.run.run_id));
    const welcome = empty(`Chat with ${this.agent}`, "Enter sends. Shift and Enter start a new line.");
    show(this.#welcome, !log.querySelector(".turn") && welcome);
    for (const turn of this.#turns) show(turn.element, liveTurn(turn));
    show(
      this.#buttons,
      busy && h("button", { key: "stop", type: "button", onclick: stop }, "Stop"),
      h("button.primary", { disabled: Boolean(busy) }, "Send"),
    );
    if (atEnd && !deciding) log.scrollTop = log.scrollHeight;
  }
}

function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.currentTarget.form.requestSubmit();
}
