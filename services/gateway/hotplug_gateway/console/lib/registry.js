// What several pages read from the registry.

import { get, getAll } from "./api.js";

/** The components of one kind, or all if `kind` is null. */
export function listComponents(kind, signal) {
  return getAll("registry/components", "components", { query: { kind }, signal });
}

/** The report of the latest rollout, or null if there has been none. */
export async function latestRollout(signal) {
  try {
    return await get("registry/rollout", { signal });
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}
