import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, test } from "node:test";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { GATEWAY, OTHER_GATEWAY, held, untilStatus } from "./support.mjs";

async function connect() {
  // As behind a load balancer: a call and its cancellation reach different gateways.
  const balanced = (url, init) => fetch(init.body?.includes("cancelled") ? `${OTHER_GATEWAY}/mcp` : url, init);
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(`${GATEWAY}/mcp`), { fetch: balanced }));
  after(() => client.close());
  return client;
}

test("progress lets a quiet run outlive the client's timeout", async () => {
  const { text, release } = held();
  let reports = 0;
  const onprogress = () => ++reports === 3 && release();
  const options = { timeout: 9000, resetTimeoutOnProgress: true, onprogress };
  const result = await (await connect()).callTool({ name: "puppet", arguments: { input: text } }, undefined, options);
  assert.equal(result.content[0].text, "One two");
});

test("cancelling a call cancels its run, and not that of another client with the same request id", async () => {
  const calls = [];
  for (const client of [await connect(), await connect()]) {
    const [{ text, release }, thread, controller] = [held(), randomUUID(), new AbortController()];
    const request = { name: "puppet", arguments: { input: text, thread_id: thread } };
    calls.push({ thread, release, controller, result: client.callTool(request, undefined, { signal: controller.signal }) });
    await untilStatus(thread, "running");
  }
  const [cancelled, other] = calls;
  cancelled.controller.abort();
  await assert.rejects(cancelled.result);
  await untilStatus(cancelled.thread, "cancelled");
  other.release();
  assert.equal((await other.result).content[0].text, "One two");
});

test("an output fits the outputSchema that the client checks", async () => {
  const client = await connect();
  await client.listTools();
  const output = async (name) => (await client.callTool({ name, arguments: { input: "Go." } })).structuredContent;
  assert.deepEqual([await output("structured"), await output("lister")], [{ sum: 5 }, { result: [1, 2] }]);
});

test("an unknown tool is a protocol error", async () => {
  await assert.rejects((await connect()).callTool({ name: "absent" }), { code: -32602 });
});
