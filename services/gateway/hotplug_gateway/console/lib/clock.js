// The time by the gateway's clock. A browser's own may be hours off, and runs are stamped by the servers.

/** A `Date` header has whole seconds and takes time to arrive, so a smaller difference says nothing. */
const TOLERANCE_MS = 5000;

let offset = 0;

export const now = () => Date.now() + offset;

export function setClock(dateHeader) {
  const difference = Date.parse(dateHeader) - Date.now();
  if (Math.abs(difference - offset) > TOLERANCE_MS) offset = difference;
}
