// Requests to the gateway. The token lives as long as the tab, and travels in headers alone.

import { setClock } from "./clock.js";
import { parse } from "./format.js";

const TOKEN = "hotplug.token";

/** The gateway's problem JSON. Status 0 means that nothing answered. */
export class Problem extends Error {
  constructor(status, { code, detail }) {
    super(detail);
    this.status = status;
    this.code = code;
  }

  /** Whether the same request may work later. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const unreachable = () => new Problem(0, { code: "unavailable", detail: "The gateway does not answer." });

export function keepToken(token) {
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
}

export const hasToken = () => TOKEN in sessionStorage;

/** A browser cannot set a WebSocket's headers, so the token goes as a subprotocol. */
export const socketProtocols = () => (hasToken() ? ["hotplug", `bearer.${sessionStorage[TOKEN]}`] : ["hotplug"]);

/** A template tag that escapes each value as one segment of a path. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(base, query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== "")));
  return text ? `${base}?${text}` : base;
}

/** Browsers and proxies rewrite dots and slashes in a path, so the gateway takes an id that has them in the query. */
function addressOf(route, query) {
  const segments = route.split("/");
  const fragile = segments.findIndex((segment) => /^\.\.?$|%2F/.test(segment));
  if (fragile < 0) return withQuery(route, query);
  return withQuery(segments.with(fragile, "-").join("/"), { ...query, id: decodeURIComponent(segments[fragile]) });
}

/** `route` is relative, so the console also works under a proxy's path prefix. */
export async function send(route, { method, query, body, headers, signal, token = sessionStorage[TOKEN] } = {}) {
  const request = new Request(addressOf(route, query), {
    method,
    signal,
    cache: "no-store",
    body: JSON.stringify(body),
    headers: {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(body && { "Content-Type": "application/json" }),
      ...headers,
    },
  });
  const response = await orUnreachable(fetch(request), signal);
  setClock(response.headers.get("Date"));
  if (response.ok) return response;
  const detail = `The gateway answered with status ${response.status}.`;
  throw new Problem(response.status, { detail, ...(await response.json().catch(() => ({}))) });
}

/**
 * Waits for a reply or its body. Any failure is an outage, unless `signal` called the request off.
 * The error itself does not tell which: in Firefox, a reply that breaks off is an `AbortError` too.
 */
export async function orUnreachable(transfer, signal) {
  try {
    return await transfer;
  } catch {
    signal?.throwIfAborted();
    throw unreachable();
  }
}

export async function get(route, options) {
  const response = await send(route, options);
  return parse(await orUnreachable(response.text(), options?.signal));
}

export const post = (route, body, options) => get(route, { method: "POST", body, ...options });

/** The pages of a list, each as it arrives. */
export async function* eachPage(route, { query, signal } = {}) {
  let after;
  do {
    const page = await get(route, { query: { ...query, after }, signal });
    yield page;
    after = page.next;
  } while (after != null);
}

/** Every page of a list. */
export const getPages = (route, options) => Array.fromAsync(eachPage(route, options));

/** The items under `field` on every page of a list. */
export async function getAll(route, field, options) {
  return (await getPages(route, options)).flatMap((page) => page[field]);
}
