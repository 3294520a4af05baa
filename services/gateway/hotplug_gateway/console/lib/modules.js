// Loading a page's code when it is first needed.

import { orUnreachable, Problem, unreachable } from "./api.js";
import { retrying } from "./live.js";

/** A module that this tab can no longer load. Only a reload helps. */
export class NeedsReload extends Problem {
  constructor(detail) {
    super(404, { detail });
  }
}

/**
 * Imports a module by its path in the console's folder, and waits through an outage of the gateway.
 * A browser never repeats an import that has failed, so the file is fetched first, which leaves it in the cache.
 */
export async function load(name, signal) {
  const address = new URL(`../${name}`, import.meta.url);
  await retrying(signal, async () => {
    const response = await orUnreachable(fetch(address));
    if (response.status === 404) throw new NeedsReload("The gateway has another version of the console by now.");
    if (!response.ok) throw unreachable();
    await orUnreachable(response.blob());
  });
  try {
    return await import(address);
  } catch (error) {
    throw new NeedsReload(`This page's code did not load. ${error.message}`);
  }
}
