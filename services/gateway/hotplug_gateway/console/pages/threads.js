// The list of threads, by owner.

import { get } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { Filters } from "../lib/filters.js";
import { number } from "../lib/format.js";
import { chatHref, ownerLinks, threadLink, threadRunsHref } from "../lib/owners.js";
import { empty, failure, heading, row, table, time } from "../lib/widgets.js";

const COLUMNS = ["Thread", "Owner", "Last message", "Turns", "Updated", ""];

export async function threads({ element, query, signal }) {
  const filters = new Filters("#/threads", query);
  const list = h("div.stack");
  element.append(
    heading("Threads", "The latest first. A thread's id counts within its tenant and user."),
    h("div.filters", filters.field("tenant", "Tenant"), filters.field("user", "User")),
    list,
  );
  const read = (values) => get("threads", { query: values, signal });
  await filters.keepReading(signal, read, (page) => show(list, listing(page), filters.pageLinks(page.next)));
}

function listing({ threads, refusal }) {
  if (refusal) return failure(refusal);
  if (!threads.length) return h("div.card", empty("No thread matches", "A thread is listed once it has a turn."));
  return h("div.card", table(COLUMNS, threads.map(line)));
}

function line(thread) {
  return row(
    chatHref(thread),
    threadLink(thread, chatHref(thread)),
    ownerLinks(thread, "#/threads") ?? "–",
    h("div.excerpt", { dir: "auto" }, thread.last_message?.text ?? "–"),
    number(thread.turns),
    time(thread.updated),
    h("a", { href: threadRunsHref(thread) }, "Runs"),
  );
}
