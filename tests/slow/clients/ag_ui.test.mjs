import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { HttpAgent } from "@ag-ui/client";

import { GATEWAY, OTHER_GATEWAY, api, held, runs, stored, until, untilStatus } from "./support.mjs";

const LOCATE = { name: "locate", description: "Where the user is.", parameters: { type: "object" } };

function open(name, { gateway = GATEWAY, query = "", ...config } = {}) {
  return new HttpAgent({ url: `${gateway}/agents/${name}/ag-ui${query}`, threadId: randomUUID(), ...config });
}

function say(agent, content, parameters, subscriber) {
  agent.addMessage({ id: randomUUID(), role: "user", content });
  return agent.runAgent(parameters, subscriber);
}

function resolve(agent, payload, status = "resolved") {
  return { resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status, payload })) };
}

const texts = (agent) => agent.messages.map((message) => message.content).filter(Boolean);

async function chatOf(...questions) {
  const agent = open("puppet");
  for (const question of questions) await say(agent, question);
  return agent;
}

test("a front-end tool is called, and its result goes to the same run", async () => {
  const agent = open("locator");
  let pending;
  await say(agent, "Where?", { tools: [LOCATE] }, { onRunFinishedEvent: (end) => void (pending = end.pendingToolCallIds) });
  assert.deepEqual(pending, [agent.messages[1].toolCalls[0].id]);

  agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: pending[0], content: "Oslo" });
  await agent.runAgent({ tools: [LOCATE] });

  assert.deepEqual(texts(agent), ["Where?", "Oslo", "You are in Oslo"]);
  assert.equal((await runs(agent.threadId)).length, 1);
});

test("a front-end tool cannot shadow the agent's own", async () => {
  let error;
  const tools = [{ ...LOCATE, name: "add" }];
  await say(open("adder"), "2 + 3?", { tools }, { onRunErrorEvent: ({ event }) => void (error = event) });
  assert.match(error.message, /add/);
});

test("regenerating stores the question once", async () => {
  const agent = await chatOf("a", "b");
  agent.setMessages(agent.messages.slice(0, -1));
  await agent.runAgent();
  assert.deepEqual(await stored(agent.threadId), ["a", "a", "b", "a|b"]);
});

for (const keepsId of [true, false]) {
  test(`an edit ${keepsId ? "that keeps the" : "with a new"} id drops the later turns`, async () => {
    const agent = await chatOf("a", "b", "c");
    const [first, answer, second] = agent.messages;
    agent.setMessages([first, answer, { ...second, id: keepsId ? second.id : randomUUID(), content: "B" }]);
    await agent.runAgent();
    assert.deepEqual(await stored(agent.threadId), ["a", "a", "B", "a|B"]);
  });
}

test("a tab that has missed a turn drops nothing", async () => {
  const agent = await chatOf("a");
  const stale = agent.clone();
  await say(agent, "b");
  await say(stale, "c");
  assert.equal(texts(stale).at(-1), "a|b|c");
});

test("a client that sends only its last message drops nothing", async () => {
  const agent = await chatOf("a");
  agent.setMessages([]);
  await say(agent, "b");
  assert.equal(texts(agent).at(-1), "a|b");
});

test("an edit that is refused drops nothing", async () => {
  const agent = await chatOf("a");
  agent.setMessages([{ ...agent.messages[0], content: "A" }]);
  await assert.rejects(agent.runAgent({ tools: [LOCATE, LOCATE] }), /Two tools/);
  assert.deepEqual(await stored(agent.threadId), ["a", "a"]);
});

test("the same runId again gives the same answer and no new turn", async () => {
  const agent = open("puppet");
  await say(agent, "a", { runId: "once" });
  agent.setMessages(agent.messages.slice(0, 1));
  await agent.runAgent({ runId: "once" });
  assert.deepEqual([texts(agent), (await runs(agent.threadId)).length], [["a", "a"], 1]);
});

test("a thread is restored with its documents, and can be edited", async () => {
  const source = { type: "data", value: "JVBERg==", mimeType: "application/pdf" };
  const content = [{ type: "text", text: "a" }, { type: "document", source, metadata: { filename: "a.pdf" } }];
  const { threadId } = await chatOf(content, "b");

  const agent = open("puppet", { threadId });
  await agent.runAgent();
  assert.deepEqual(texts(agent), [content, "a", "b", "a|b"]);

  agent.setMessages([...agent.messages.slice(0, 2), { ...agent.messages[2], content: "B" }]);
  await agent.runAgent();
  assert.equal(texts(agent).at(-1), "a|B");
});

test("a restored thread has its open approval", async () => {
  const first = open("refunder");
  await say(first, "Refund it.");
  const agent = open("refunder", { threadId: first.threadId });
  await agent.runAgent();
  await agent.runAgent(resolve(agent, true));
  assert.deepEqual(texts(agent), ["Refund it.", "refunded 42", "Result: refunded 42"]);
});

test("aborting cancels the run, and the next turn has both questions once", async () => {
  const agent = open("puppet");
  const { text } = held();
  await say(agent, text, {}, { onTextMessageContentEvent: () => agent.abortRun() }).catch(() => {});
  await untilStatus(agent.threadId, "cancelled");
  await say(agent, "b");
  assert.equal(texts(agent).at(-1), `${text}|b`);
});

test("with on_disconnect=continue, a page that comes back gets the whole answer", async () => {
  const first = open("puppet", { query: "?on_disconnect=continue" });
  const { text, release } = held();
  await say(first, text, {}, { onTextMessageContentEvent: () => first.abortRun() }).catch(() => {});

  const agent = open("puppet", { threadId: first.threadId, gateway: OTHER_GATEWAY });
  await agent.runAgent({}, { onTextMessageContentEvent: release });
  assert.deepEqual(texts(agent), [text, "One two"]);
});

test("reasoning is a message of its own", async () => {
  const agent = open("thinker");
  await say(agent, "2 + 2?");
  const told = agent.messages.map(({ role, content }) => [role, content]);
  assert.deepEqual(told.slice(1), [["reasoning", "Let me think."], ["assistant", "Four."]]);
  await say(agent, "Again?");
});

test("a tool's progress is an activity", async () => {
  const agent = open("exporter");
  await say(agent, "Export it.");
  const { content } = agent.messages.find((message) => message.role === "activity");
  assert.deepEqual([content.message, content.percent], ["Half way", 50]);
});

test("an approval can edit the arguments that are editable, and no others", async () => {
  const agent = open("payer");
  await say(agent, "Pay.");
  await assert.rejects(agent.runAgent(resolve(agent, { approved: true, editedArgs: { to: "bob", amount: 9 } })), /400/);
  await agent.runAgent(resolve(agent, { approved: true, editedArgs: { to: "ada", amount: 9 } }));
  assert.equal(texts(agent).at(-1), "Result: paid 9 to ada");
});

test("an approval that was settled elsewhere gives the outcome that stands", async () => {
  const agent = open("refunder");
  await say(agent, "Refund it.");
  const [run] = await runs(agent.threadId);
  await api(`/runs/${run.run_id}/resume`, { answers: { [run.interrupts[0].id]: false } });
  await agent.runAgent(resolve(agent, true));
  assert.match(texts(agent).at(-1), /denied/);
  assert.deepEqual(agent.pendingInterrupts, []);
});

test("an approval whose run was cancelled elsewhere frees the client", async () => {
  const agent = open("refunder");
  await say(agent, "Refund it.");
  await api(`/runs/${(await runs(agent.threadId))[0].run_id}/cancel`, {});
  await agent.runAgent(resolve(agent, true));
  assert.deepEqual(agent.pendingInterrupts, []);
});

test("a new question in place of an approval cancels the run that waited", async () => {
  const agent = open("refunder");
  await say(agent, "Refund it.");
  await say(agent, "No, the other one.", resolve(agent, undefined, "cancelled"));
  await until(async () => (await runs(agent.threadId)).length === 2);
  assert.deepEqual((await runs(agent.threadId)).map((run) => run.status), ["interrupted", "cancelled"]);
});
