// The Vercel AI SDK's OpenAI provider against the gateway. Usage: node openai_provider.mjs URL responses|chat
import assert from "node:assert/strict";
import { createOpenAI } from "@ai-sdk/openai";
import { Output, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [url, api] = process.argv.slice(2);
const openai = createOpenAI({ baseURL: `${url}/v1`, apiKey: "unused" });
const agent = (name) => (api === "chat" ? openai.chat(name) : openai(name));
const model = agent("shopper");

const city = z.object({ city: z.string() });
const weather = tool({ inputSchema: city, execute: ({ city }) => `Rain in ${city}` });
const purchase = { model, prompt: "buy", tools: { weather }, stopWhen: stepCountIs(3) };
const runOf = (step) => step.response.headers["hotplug-run-id"];

// A function's result goes back to the run that asked for it, streamed or not.
for (const result of [await generateText(purchase), streamText(purchase)]) {
  assert.match(await result.text, /^buy\|receipt-\w+\|Rain in Oslo$/);
  const [first, second] = await result.steps;
  assert.equal(runOf(first), runOf(second));
}

// The next turn sees an earlier answer, which on Responses the SDK sends by its id.
const hello = { role: "user", content: "hello" };
const said = await generateText({ model, messages: [hello] });
const repeat = { role: "user", content: "repeat" };
assert.equal((await generateText({ model, messages: [hello, ...said.response.messages, repeat] })).text, "hello");

const structured = await generateText({ model, prompt: "Where?", output: Output.object({ schema: city }) });
assert.deepEqual(structured.output, { city: "Oslo" });

if (api === "responses") {
  const providerOptions = { openai: { previousResponseId: said.providerMetadata.openai.responseId } };
  const { text } = await generateText({ ...purchase, providerOptions });
  assert.match(text, /^hello\|buy\|receipt-\w+\|Rain in Oslo$/);
}

// A pause for a person is an error with its cause, on which the SDK does not try again.
const refund = { model: agent("refunder"), prompt: "Refund me" };
await assert.rejects(generateText(refund), { name: "AI_APICallError", message: /waits for a person/ });
const errors = [];
await streamText({ ...refund, onError: ({ error }) => errors.push(error) }).consumeStream();
assert.match(JSON.stringify(errors[0]), /waits for a person/);
assert.notEqual(errors[0].name, "AI_RetryError");
