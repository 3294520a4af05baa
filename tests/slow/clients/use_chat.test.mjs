import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

// `useChat` is this class, held in a React hook.
import { Chat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApprovals,
  lastAssistantMessageIsCompleteWithToolCalls as hasResults,
  validateUIMessages,
} from "ai";

import { GATEWAY, OTHER_GATEWAY, api, held, runs, stored, until, untilStatus } from "./support.mjs";

const TOOLS = { locate: { description: "Where the user is.", parameters: { type: "object" } } };
const RELOAD_MS = 5000;

function open(target, { gateway = GATEWAY, body, ...options } = {}) {
  const transport = new DefaultChatTransport({ api: `${gateway}/${target}/chat`, body });
  return new Chat({ transport, sendAutomaticallyWhen: (chat) => hasApprovals(chat) || hasResults(chat), ...options });
}

async function reload(target, { id }, options) {
  const messages = await validateUIMessages({ messages: await api(`/${target}/chat/${id}/messages`) });
  return open(target, { id, messages, gateway: OTHER_GATEWAY, ...options });
}

const partsOf = (chat, type) => chat.messages.flatMap((message) => message.parts).filter((part) => part.type === type);
const texts = (chat) => partsOf(chat, "text").map((part) => part.text);

async function untilSaid(chat, pattern) {
  await until(() => chat.error || (chat.status === "ready" && pattern.test(texts(chat).at(-1))));
  assert.ifError(chat.error);
}

async function chatOf(...questions) {
  const chat = open("agents/puppet");
  for (const text of questions) await chat.sendMessage({ text });
  return chat;
}

async function midAnswer() {
  const chat = open("agents/puppet");
  const { text, release } = held();
  chat.sendMessage({ text });
  await until(() => texts(chat).at(-1) === "One");
  return { chat, text, release };
}

test("the agent's own tool call is shown, and not given to the page", async () => {
  const chat = open("agents/adder", { onToolCall: assert.fail });
  await chat.sendMessage({ text: "2 + 3?" });
  const [{ input, output }] = partsOf(chat, "tool-add");
  assert.deepEqual([input, output, texts(chat)], [{ a: 2, b: 3 }, 5, ["2 + 3?", "Adding.", "The sum is 5."]]);

  const again = await reload("agents/adder", chat);
  assert.deepEqual([partsOf(again, "tool-add")[0].output, texts(again)], [5, texts(chat)]);
  assert.equal(again.lastMessage.id, chat.lastMessage.id);
});

test("the page runs its own tool, once", async () => {
  const calls = [];
  const chat = open("agents/locator", {
    body: { tools: TOOLS },
    onToolCall({ toolCall }) {
      calls.push(toolCall.input);
      chat.addToolOutput({ tool: "locate", toolCallId: toolCall.toolCallId, output: "Oslo" });
    },
  });
  await chat.sendMessage({ text: "Where?" });
  await untilSaid(chat, /You are in Oslo/);
  assert.deepEqual([calls, chat.messages.length, partsOf(chat, "tool-locate").length], [[{ exact: true }], 2, 1]);
});

for (const [agent, approved, state, said] of [
  ["refunder", true, "output-available", /refunded 42/],
  ["refunder", false, "output-denied", /denied.*Too much/],
  ["boss", true, "output-available", /It said.*refunded 42/],
]) {
  test(`${agent}'s approval is answered with ${approved}`, async () => {
    const chat = open(`agents/${agent}`);
    await chat.sendMessage({ text: "Refund it." });
    await chat.addToolApprovalResponse({ id: partsOf(chat, "tool-refund")[0].approval.id, approved, reason: "Too much" });
    await untilSaid(chat, said);
    assert.equal(partsOf(chat, "tool-refund")[0].state, state);
  });
}

test("an approval is still there after a reload, and one that was settled elsewhere stands", async () => {
  const first = open("agents/refunder");
  await first.sendMessage({ text: "Refund it." });
  const chat = await reload("agents/refunder", first);
  await chat.resumeStream();

  for (const [page, approved] of [[chat, true], [first, false]]) {
    await page.addToolApprovalResponse({ id: partsOf(page, "tool-refund")[0].approval.id, approved });
    await untilSaid(page, /refunded 42/);
  }
});

test("a graph's question is a call of `ask`", async () => {
  const chat = open("graphs/asker");
  await chat.sendMessage({ text: "Go." });
  const [{ toolCallId, input }] = partsOf(chat, "tool-ask");
  assert.equal(input.question, "Which colour?");
  await chat.addToolOutput({ tool: "ask", toolCallId, output: "red" });
  await untilSaid(chat, /^red$/);
});

test("regenerating and editing rewind the thread", async () => {
  const chat = await chatOf("a", "b", "c");
  await chat.regenerate();
  assert.deepEqual(await stored(chat.id), ["a", "a", "b", "a|b", "c", "a|b|c"]);
  await chat.sendMessage({ text: "B", messageId: chat.messages[2].id });
  assert.deepEqual(await stored(chat.id), ["a", "a", "B", "a|B"]);

  const again = await reload("agents/puppet", chat);
  await again.regenerate({ messageId: again.messages[1].id });
  assert.deepEqual(await stored(chat.id), ["a", "a"]);
});

test("a new thread takes the page's earlier messages and files", async () => {
  const earlier = open("agents/adder");
  await earlier.sendMessage({ text: "a" });
  const chat = open("agents/puppet", { messages: earlier.messages });
  const file = { type: "file", mediaType: "application/pdf", filename: "a.pdf", url: "data:application/pdf;base64,JVBERg==" };
  await chat.sendMessage({ text: "b", files: [file] });

  const again = await reload("agents/puppet", chat);
  assert.deepEqual([texts(again), partsOf(again, "file")], [["a", "Adding.", "The sum is 5.", "b", "a|b"], [file]]);
});

test("stop and reload", { concurrency: true }, async (t) => {
  await Promise.all([
    t.test("stop cancels the run when no page comes back", async () => {
      const { chat } = await midAnswer();
      await chat.stop();
      await untilStatus(chat.id, "cancelled");
    }),
    t.test("a page that is reloaded keeps the run alive, and gets all of it", async () => {
      const { chat: first, text, release } = await midAnswer();
      await first.stop();
      const chat = await reload("agents/puppet", first);
      const resumed = chat.resumeStream();
      await sleep(RELOAD_MS + 1000);
      release();
      await resumed;
      assert.deepEqual(texts(chat), [text, "One two"]);
      await chat.resumeStream();
      assert.equal(chat.messages.length, 2);
    }),
  ]);
});

test("DELETE stops the run at once", async () => {
  const { chat } = await midAnswer();
  await fetch(`${OTHER_GATEWAY}/agents/puppet/chat/${chat.id}/stream`, { method: "DELETE" });
  await untilSaid(chat, /^One$/);
  assert.equal((await runs(chat.id))[0].status, "cancelled");
});

test("a stopped answer can be regenerated at once", async () => {
  const { chat, text, release } = await midAnswer();
  await chat.stop();
  const regenerated = chat.regenerate();
  await until(async () => (await runs(chat.id)).length === 2);
  release();
  await regenerated;
  assert.deepEqual(await stored(chat.id), [text, "One two"]);
});

test("reasoning and progress are parts", async () => {
  const [thinker, exporter] = [open("agents/thinker"), open("agents/exporter")];
  await Promise.all([thinker.sendMessage({ text: "2 + 2?" }), exporter.sendMessage({ text: "Export it." })]);
  assert.equal(partsOf(thinker, "reasoning")[0].text, "Let me think.");
  assert.equal(partsOf(exporter, "data-progress")[0].data.message, "Half way");
});

test("the text of a model call that is tried again is marked", async () => {
  const chat = await chatOf(JSON.stringify([["Perhaps", { fail: "now" }], ["Certainly"]]));
  const told = partsOf(chat, "text").map((part) => [part.text, part.providerMetadata?.hotplug.discarded]);
  assert.deepEqual(told.slice(1), [["Perhaps", true], ["Certainly", undefined]]);
});

test("a failure and a refusal are the chat's error", async () => {
  const failed = await chatOf(JSON.stringify([[{ fail: "for good" }]]));
  const refused = open("agents/absent");
  await refused.sendMessage({ text: "Hello" });
  assert.match(failed.error.message, /^provider_error: /);
  assert.match(refused.error.message, /^component_not_found: /);
});
