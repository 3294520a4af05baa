// Telling a run's interrupts apart: approvals, questions, and calls of the caller's own tools.

import { finished } from "./live.js";

function isAboutCall({ payload }, type) {
  return payload?.type === type && "tool" in payload && "call_id" in payload;
}

export const isApproval = (interrupt) => isAboutCall(interrupt, "approval");

/**
 * The interrupts that wait for a person. A program answers the calls of its own tools.
 * While a run works on one answer, its other interrupts stay open.
 */
export function openQuestions(run) {
  if (finished(run.status)) return [];
  return run.interrupts.filter((interrupt) => !isAboutCall(interrupt, "tool_call"));
}
