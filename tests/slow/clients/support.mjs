import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

// Two gateways of one fleet, and a folder for the files that the puppet waits for.
export const [GATEWAY, OTHER_GATEWAY, GATES] = process.argv.slice(2);

export async function api(path, body) {
  const response = await fetch(GATEWAY + path, body && { method: "POST", body: JSON.stringify(body) });
  return response.json();
}

export async function until(holds) {
  while (!(await holds())) await sleep(20);
}

export const runs = async (thread) => (await api(`/threads/${thread}/runs`)).runs;
export const untilStatus = (thread, status) => until(async () => (await runs(thread))[0]?.status === status);

export async function stored(thread) {
  return (await api(`/threads/${thread}/messages`)).messages.map((message) => message.content);
}

/** An input on which the puppet says "One", waits for `release()`, and says " two". */
export function held() {
  const gate = join(GATES, randomUUID());
  return { text: JSON.stringify([["One", { gate }, " two"]]), release: () => writeFileSync(gate, "") };
}
