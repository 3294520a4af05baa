// The page: sign-in, a customer's conversations, and the staff's approvals. All text goes in as text, never as HTML.

import { Gateway } from "./gateway.js";

const POLL_MILLISECONDS = 2000;

const byId = (id) => document.getElementById(id);
const settings = await (await fetch("settings")).json();
const gateway = new Gateway(settings.gateway, sessionStorage.getItem("token"));
let threadId = crypto.randomUUID();
let nextLook;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Wraps an action so that its failure is shown. A token that has expired leads back to the sign-in.
function reporting(action) {
  return async (...values) => {
    try {
      await action(...values);
    } catch (error) {
      if (error.status === 401) signOut();
      const isUnreachable = error instanceof TypeError;
      const remedy = `Is the gateway at ${settings.gateway}, with HOTPLUG_GATEWAY_ORIGINS=${location.origin}?`;
      byId("problem").textContent = isUnreachable ? `${error.message}. ${remedy}` : error.message;
    }
  };
}

function button(label, action) {
  return element("button", { onclick: reporting(action) }, label);
}

function lookAgainSoon(show) {
  clearTimeout(nextLook);
  nextLook = setTimeout(reporting(show), POLL_MILLISECONDS);
}

// Signing in

async function signIn(person) {
  const response = await fetch("sign-in", { method: "POST", body: person });
  sessionStorage.setItem("token", (await response.json()).token);
  location.reload();
}

function signOut() {
  sessionStorage.removeItem("token");
  location.reload();
}

// A customer

async function showThreads() {
  const threads = await gateway.all("/threads", "threads");
  byId("threads").replaceChildren(...threads.map(threadItem));
}

function threadItem(thread) {
  const open = button(thread.last_message?.text ?? "No messages", () => openThread(thread.thread_id));
  open.append(element("time", {}, new Date(thread.updated).toLocaleString()));
  open.ariaCurrent = thread.thread_id === threadId;
  return element("li", {}, open);
}

function bubble(role, text) {
  return byId("messages").appendChild(element("li", { className: role }, text));
}

async function openThread(id) {
  threadId = id;
  clearTimeout(nextLook);
  const path = `/threads/${encodeURIComponent(id)}`;
  // The runs are read first, so that the messages are complete if none of them is still going.
  const runs = await gateway.all(`${path}/runs`, "runs");
  const messages = await gateway.all(`${path}/messages`, "messages");
  if (id !== threadId) return;

  byId("messages").replaceChildren();
  for (const message of messages) {
    if (message.role !== "tool" && message.content) bubble(message.role, message.content);
  }
  if (runs.some((run) => run.status === "interrupted")) bubble("note", "Waiting for a member of staff.");
  if (runs[0]?.error) bubble("note", `That did not work: ${runs[0].error.message}`);
  if (runs.some((run) => ["queued", "running", "interrupted"].includes(run.status))) {
    lookAgainSoon(() => openThread(id));
  }
  await showThreads();
}

async function send(event) {
  event.preventDefault();
  const id = threadId;
  const input = byId("text").value;
  clearTimeout(nextLook);
  byId("text").value = "";
  byId("problem").textContent = "";
  bubble("user", input);

  let answer;
  for await (const { kind, payload } of gateway.invoke("support", { input, thread_id: id })) {
    if (kind === "model.started") answer = null;
    if (kind === "model.delta" && id === threadId) {
      answer ??= bubble("assistant", "");
      answer.append(payload.text);
    }
  }
  await openThread(threadId);
}

// A member of staff

async function showApprovals() {
  lookAgainSoon(showApprovals);
  const runs = await gateway.all("/runs", "runs", { status: "interrupted" });
  const items = runs.flatMap((run) => run.interrupts.map((interrupt) => approvalItem(run, interrupt)));
  byId("approvals").replaceChildren(...items);
}

function approvalItem(run, interrupt) {
  const refund = interrupt.payload.arguments;
  const summary = `${run.user} asks for $${(refund.cents / 100).toFixed(2)} on order ${refund.order_id}: ${refund.reason}`;
  const answer = async (approved) => {
    await gateway.json(`/runs/${run.run_id}/resume`, { answers: { [interrupt.id]: approved } });
    await showApprovals();
  };
  const approve = button("Approve", () => answer(true));
  const deny = button("Deny", () => answer(false));
  return element("li", {}, element("span", {}, summary), approve, deny);
}

// The start

async function start() {
  if (!gateway.token) {
    const people = settings.people.map((person) => element("li", {}, button(person, () => signIn(person))));
    byId("people").replaceChildren(...people);
    byId("sign-in").hidden = false;
    return;
  }
  byId("sign-out").hidden = false;
  const { end_user: user } = await gateway.json("/auth");
  byId("who").textContent = `${user.user} at ${user.tenant}`;
  await (user.may_approve ? showApprovals() : showThreads());
  byId(user.may_approve ? "staff" : "customer").hidden = false;
}

byId("sign-out").onclick = signOut;
byId("new-thread").onclick = reporting(() => openThread(crypto.randomUUID()));
byId("compose").onsubmit = reporting(send);
await reporting(start)();
