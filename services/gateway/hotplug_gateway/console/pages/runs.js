// The list of root runs, kept current.

import { get, path, withQuery } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { duration, tokens, words } from "../lib/format.js";
import { changed, finished, poll } from "../lib/live.js";
import {
  badge,
  choice,
  componentLink,
  empty,
  heading,
  matches,
  row,
  search,
  table,
  tag,
  time,
} from "../lib/widgets.js";

const STATUSES = ["queued", "running", "interrupted", "completed", "failed", "cancelled"];
const PAGE = 50;
/** Words are looked for here, in a larger page. The gateway finds whole ids among all runs. */
const SEARCHED = 500;

export async function runs({ element, query, signal }) {
  const wanted = { status: "", q: "", ...query };
  const list = h("div.stack");
  let page = null;

  function want(changes) {
    history.replaceState(null, "", withQuery("#/runs", Object.assign(wanted, changes, { after: null })));
    if (page) show(list, listing(page, wanted));
    changed();
  }

  const statuses = { "": "All", ...Object.fromEntries(STATUSES.map((status) => [status, words(status)])) };
  const scope = wanted.thread && [
    "On the thread ",
    h("code", wanted.thread),
    ". ",
    h("a", { href: "#/runs" }, "Show all"),
  ];
  element.append(
    heading("Runs", scope || "Newest first, as they happen."),
    h(
      "div.toolbar",
      choice("Status", statuses, wanted.status, (status) => want({ status })),
      search("Filter by id, name, thread or tag", wanted.q, (q) => want({ q })),
    ),
    list,
  );
  await poll(signal, async () => {
    const { thread, status, after, q } = wanted;
    const [listed, exact] = await Promise.all([
      get("runs", { query: { status, thread_id: thread, after, limit: q ? SEARCHED : PAGE }, signal }),
      q.trim() && !after && !thread ? withId(q.trim(), status, signal) : [],
    ]);
    const byId = new Map([...exact, ...listed.runs].map((run) => [run.run_id, run]));
    const newestFirst = (a, b) => Date.parse(b.created) - Date.parse(a.created);
    page = { runs: [...byId.values()].sort(newestFirst), next: listed.next };
    show(list, listing(page, wanted));
  });
}

/** The run that has this id, and the runs of the thread that has it, however old they are. */
async function withId(id, status, signal) {
  const noneIfRefused = (error) => (error.status >= 400 && !error.passing ? null : Promise.reject(error));
  const [run, onThread] = await Promise.all([
    get(path`runs/${id}`, { signal }).catch(noneIfRefused),
    get("runs", { query: { status, thread_id: id, limit: SEARCHED }, signal }).catch(noneIfRefused),
  ]);
  return [run ?? [], onThread?.runs ?? []].flat();
}

function listing({ runs, next }, wanted) {
  const found = runs.filter(
    (run) =>
      ["", run.status].includes(wanted.status) && matches(wanted.q, run.run_id, run.component, run.thread_id, run.tags),
  );
  const link = (label, after) => h("a.button", { key: label, href: withQuery("#/runs", { ...wanted, after }) }, label);
  const columns = ["Run", "Status", "Agent or graph", "Thread", "Tokens", "Took", "Created"];
  return [
    h("div.card", found.length ? table(columns, found.map(line)) : nothing(wanted, next)),
    h("div.actions", wanted.after && link("Newest", null), next && link("Older", next)),
  ];
}

function nothing({ status, q, thread }, next) {
  if (status || q || thread) return empty("No run matches", next && "There are older runs to look through.");
  const playground = h("a", { href: "#/playground" }, "playground");
  return empty(
    "No runs yet",
    "Start one in the ",
    playground,
    ", or with ",
    h("code", "hotplug invoke NAME INPUT"),
    ".",
  );
}

function line(run) {
  return row(
    run.run_id,
    h("div.wrap", h("a", { href: path`#/runs/${run.run_id}` }, h("code", run.run_id)), run.tags.map(tag)),
    [badge(run.status), run.status === "failed" && h("code.muted", ` ${run.error?.code ?? ""}`)],
    run.component ? componentLink(run.component) : "–",
    run.thread_id ? h("a.clipped", { href: withQuery("#/runs", { thread: run.thread_id }) }, run.thread_id) : "–",
    tokens(run.usage) ?? "–",
    finished(run.status) ? duration(Date.parse(run.updated) - Date.parse(run.created)) : "–",
    time(run.created),
  );
}
