// Chat with an agent on a thread, as any tenant and user, and on either side of a rollout.

import { action } from "../lib/access.js";
import { get, path, send, withQuery } from "../lib/api.js";
import { ask, toast } from "../lib/dialogs.js";
import { h, show } from "../lib/dom.js";
import { kindOf, nameOf, randomId } from "../lib/format.js";
import { poll, retrying, SLOW_PERIOD } from "../lib/live.js";
import { ownerOf, threadRunsHref } from "../lib/owners.js";
import { latestRollout, listComponents } from "../lib/registry.js";
import { button, empty, heading } from "../lib/widgets.js";
import { Conversation } from "./conversation.js";

const MAX_NAME = 256;

export async function playground({ element, query, signal }) {
  const owner = ownerOf(query);
  const load = (read) => retrying(signal, read);
  const [registered, rollout, latest] = await Promise.all([
    load(() => agentNames(signal)),
    load(() => runningRollout(signal)),
    query.thread && !query.agent ? load(() => latestTarget(query.thread, owner, signal)) : null,
  ]);
  const candidates = (rollout?.new_targets ?? []).filter((id) => kindOf(id) === "agent").map(nameOf);
  const agents = [...registered, ...candidates];
  const agent = query.agent || nameOf(latest) || agents[0];
  if (kindOf(latest) === "graph" || !agents.includes(agent)) {
    return show(element, heading("Playground"), noAgent(agent, latest, { thread_id: query.thread, ...owner }));
  }

  const settings = { agent, thread: query.thread || randomId("chat"), owner, rollout, side: query.side };
  const conversation = new Conversation(settings, signal);
  if (query.thread) await conversation.load();
  const controls = new Controls(settings, agents, conversation.redraw);
  element.classList.add("filling");
  element.append(heading("Playground", "Each message is a real run.", controls.element), conversation.element);
  controls.change({});
  conversation.composer.field.focus();
  const readRollout = async () => controls.setRollout(await runningRollout(signal));
  await Promise.all([conversation.signedOut.promise, poll(signal, readRollout, SLOW_PERIOD)]);
}

/** The agents, and then their aliases. */
async function agentNames(signal) {
  const [agents, aliases] = await Promise.all([listComponents("agent", signal), listComponents("alias", signal)]);
  return [...agents, ...aliases.filter((alias) => kindOf(alias.target) === "agent")].map((each) => each.name);
}

async function runningRollout(signal) {
  const rollout = await latestRollout(signal);
  return rollout?.state === "running" ? rollout : null;
}

/** The id of the agent or graph that a thread's latest turn went to, if there is one. */
async function latestTarget(thread, owner, signal) {
  const { runs } = await get(path`threads/${thread}/runs`, { query: { ...owner, limit: 1 }, signal });
  return runs[0]?.component;
}

function noAgent(name, latest, thread) {
  if (!name) return empty("There is no agent yet", "Add one under ", h("code", "agents"), " and apply it.");
  if (kindOf(latest) === "graph") {
    return empty(`This thread went to the graph ${name}`, h("a", { href: threadRunsHref(thread) }, "Show its runs"));
  }
  const href = withQuery("#/playground", ownerOf(thread));
  return empty(`There is no agent named ${name}`, h("a", { href }, "Start a new thread with another agent"));
}

/** The controls above the conversation. They keep its settings in the address, for a reload or a link. */
class Controls {
  #settings;
  #onChange;
  #sideChoice = h("div.contents");

  constructor(settings, agents, onChange) {
    this.#settings = settings;
    this.#onChange = onChange;
    const options = agents.map((name) => h("option", { selected: name === settings.agent }, name));
    const chooseAgent = (event) => this.change({ agent: event.currentTarget.value });
    const chooseThread = (event) => this.#go({ thread: event.currentTarget.value });
    const thread = { value: settings.thread, maxlength: MAX_NAME, dir: "auto", onchange: chooseThread };
    const erase = action("invoke", () => this.#deleteThread());
    this.element = h(
      "div.contents",
      h("label.inline", "Agent", h("select", { onchange: chooseAgent }, options)),
      this.#sideChoice,
      button(actingAs(settings.owner), () => this.#chooseOwner(), "owner-choice"),
      h("label.inline", "Thread", h("input", thread)),
      button("New thread", () => this.#go({ thread: null })),
      button("Delete", erase),
    );
  }

  /** For the settings that leave the thread as it is. */
  change(changes) {
    Object.assign(this.#settings, changes);
    history.replaceState(null, "", this.#href());
    show(this.#sideChoice, this.#settings.rollout && this.#sideSelect());
    this.#onChange();
  }

  /** A side that was chosen in one rollout says nothing of the next. */
  setRollout(rollout) {
    const { rollout: previous, side } = this.#settings;
    const keepsSide = rollout && rollout.id === previous?.id;
    if (side && !keepsSide) toast("That rollout is no longer running, so no side is chosen.", "interrupted");
    this.change({ rollout, side: keepsSide ? side : null });
  }

  #href(changes) {
    const { agent, thread, owner, side } = this.#settings;
    return withQuery("#/playground", { agent, thread, ...owner, side, ...changes });
  }

  #go(changes) {
    location.assign(this.#href(changes));
  }

  #sideSelect() {
    const { rollout, side } = this.#settings;
    const sides = [
      ["", `By chance (${rollout.percent}% candidate)`],
      ["live", `Live (revision ${rollout.live_revision})`],
      ["candidate", `Candidate (revision ${rollout.candidate_revision})`],
    ];
    const options = sides.map(([value, text]) => h("option", { value, selected: value === side }, text));
    const onchange = (event) => this.change({ side: event.currentTarget.value });
    return h("label.inline", { key: rollout.id }, "Side", h("select", { onchange }, options));
  }

  async #chooseOwner() {
    let { owner } = this.#settings;
    const field = (name, label) =>
      h("label.field", label, h("input", { name, value: owner[name], maxlength: MAX_NAME, dir: "auto" }));
    const note = "Runs then count toward their plan and budget, and use their threads and their memory.";
    const isChosen = await ask({
      title: "Act as a tenant and user",
      content: [field("tenant", "Tenant"), field("user", "User"), h("p.muted", note)],
      action: "Act as them",
      submit(form) {
        owner = ownerOf({ tenant: form.get("tenant").trim(), user: form.get("user").trim() });
      },
    });
    if (isChosen) this.#go(owner);
  }

  async #deleteThread() {
    const { thread, owner } = this.#settings;
    const isDeleted = await ask({
      title: "Delete this thread?",
      content: h("p", "Its messages, its runs and all that they stored are deleted for good."),
      action: "Delete",
      style: "danger",
      submit: () => send(path`threads/${thread}`, { method: "DELETE", query: owner }),
    });
    if (isDeleted) this.#go({ thread: null });
  }
}

function actingAs({ tenant, user }) {
  if (!tenant && !user) return "Act as…";
  return ["As ", tenant && h("bdi.clipped", tenant), tenant && user && " / ", user && h("bdi.clipped", user)];
}
