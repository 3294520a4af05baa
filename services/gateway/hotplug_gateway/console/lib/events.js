// Reading a run's events. They come over a WebSocket, since a browser shares six HTTP connections among all its tabs.

import { get, path, socketProtocols, unreachable, withQuery } from "./api.js";
import { parse } from "./format.js";

const NORMAL_CLOSURE = 1000;

/** Reports the events after the id `after`. Resolves when there are no more for now, and rejects after a break. */
export async function readEvents(runId, after, signal, onEvent) {
  let socket;
  try {
    socket = await connect(withQuery("events/stream", { run_id: runId, last_event_id: after }));
  } catch {
    // A browser does not say why a socket failed. A plain request does, and also passes a proxy that allows none.
    return readStored(runId, after, signal, onEvent);
  }
  const close = () => socket.close();
  signal.addEventListener("abort", close);
  if (signal.aborted) close();
  socket.onmessage = ({ data }) => onEvent(parse(data));
  const { code } = await new Promise((resolve) => (socket.onclose = resolve));
  signal.removeEventListener("abort", close);
  if (code !== NORMAL_CLOSURE) throw unreachable();
}

function connect(route) {
  const address = new URL(route, document.baseURI);
  address.protocol = address.protocol.replace("http", "ws");
  return new Promise((resolve, reject) => {
    const socket = new WebSocket(address, socketProtocols());
    socket.onopen = () => resolve(socket);
    socket.onclose = reject;
  });
}

/** Reports the stored events after the id `after`. For a long log, pages are much quicker than a message for each. */
export async function readStored(runId, after, signal, onEvent) {
  for (;;) {
    const { events } = await get(path`runs/${runId}/events`, { query: { after }, signal });
    if (!events.length) return;
    for (const event of events) onEvent(event);
    after = events.at(-1).id;
  }
}
