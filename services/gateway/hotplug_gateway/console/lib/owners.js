// Whose a run or a thread is. A thread's id counts within its owner, so every link to a thread carries both.

import { withQuery } from "./api.js";
import { h } from "./dom.js";

/** The `tenant` and the `user` of a run, a thread or an address, for a query or a body. */
export function ownerOf({ tenant, user }) {
  return { tenant: tenant || null, user: user || null };
}

/** The list of the runs on the thread of a run, or of an entry in the list of threads. */
export function threadRunsHref(owned) {
  return withQuery("#/runs", { thread: owned.thread_id, ...ownerOf(owned) });
}

/** The same thread in the playground. Without `agent`, it opens with the one that it last went to. */
export function chatHref(owned, agent) {
  return withQuery("#/playground", { agent, thread: owned.thread_id, ...ownerOf(owned) });
}

export function threadLink(owned, href = threadRunsHref(owned)) {
  return h("a.clipped", { href, title: owned.thread_id, dir: "auto" }, owned.thread_id);
}

/** The tenant and the user, each as a link that narrows `page` down to it. Null if there is neither. */
export function ownerLinks({ tenant, user }, page = "#/runs") {
  if (!tenant && !user) return null;
  const link = (role, name, query) =>
    h(`a.clipped.${role}`, { href: withQuery(page, query), title: `The ${role} ${name}`, dir: "auto" }, name);
  return h("div.owner", tenant && link("tenant", tenant, { tenant }), user && link("user", user, { tenant, user }));
}
