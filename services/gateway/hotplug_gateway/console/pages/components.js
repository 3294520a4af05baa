// What is registered, and what each component says of itself.

import { get, getAll, withQuery } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { poll } from "../lib/live.js";
import * as ui from "../lib/widgets.js";
import { drawing } from "./graph.js";
import { schema } from "./schema.js";

const FIRST_KINDS = ["agent", "graph", "tool", "chat_provider"];
const MOST_OF_A_KIND = 100;

/** Kept from one visit to the next, so that opening a component does not read them all again. */
let latest = {};

export async function components({ element, parts, query, signal }) {
  const body = h("div.stack");
  let all = [];
  let filter = query.q ?? "";
  let known;
  const draw = () => show(body, parts.length ? detail(parts.join(":"), all) : catalogue(all, filter));
  const box = ui.search("Filter components", filter, (text) => {
    history.replaceState(null, "", withQuery("#/components", { q: (filter = text) }));
    draw();
  });
  element.append(...(parts.length ? [] : [ui.heading("Components", "Everything in the current revision.", box)]), body);
  await poll(signal, async () => {
    const { revision } = await get("status", { signal });
    if (revision === known) return;
    if (revision !== latest.revision) {
      latest = { revision, all: await getAll("registry/components", "components", { signal }) };
    }
    ({ revision: known, all } = latest);
    draw();
  });
}

function catalogue(all, filter) {
  const found = all.filter((each) => ui.matches(filter, each.id, each.type, each.description, each.tags));
  const groups = Map.groupBy(found, (each) => (each.kind.endsWith("_store") ? "store" : each.kind));
  const kinds = new Set([...FIRST_KINDS.filter((kind) => groups.has(kind)), ...groups.keys()]);
  return found.length ? [...kinds].map((kind) => group(kind, groups.get(kind))) : ui.empty("No component matches");
}

function group(kind, members) {
  const title = { alias: "Aliases", middleware: "Middleware" }[kind] ?? `${words(kind)}s`;
  const hidden = members.length - MOST_OF_A_KIND;
  return h(
    "section.group",
    { key: kind },
    h("h2", title, h("small", members.length)),
    h("div.tiles", members.slice(0, MOST_OF_A_KIND).map(tile)),
    hidden > 0 && h("p.muted", `And ${count(hidden, "other")}. Filter to find them.`),
  );
}

function tile({ id, kind, name, type, description }) {
  return h(
    "a.card.tile",
    { key: id, href: ui.componentHref(id) },
    h("span.named", icon(kind === "chat_provider" ? "model" : kind), h("strong", name), type !== kind && ui.tag(type)),
    h("p", description || words(kind)),
  );
}

function detail(id, all) {
  const found = all.find((each) => each.id === id) ?? all.find((each) => each.id === `alias:${id.split(":")[1]}`);
  if (!found) return ui.empty(`${id} is not registered`, h("a", { href: "#/components" }, "See what is"));
  const users = usersOf(found, all);
  const chat = found.kind === "agent" && withQuery("#/playground", { agent: found.name });
  const about = {
    Id: h("code", found.id),
    Type: found.type,
    Tags: found.tags.map(ui.tag),
    Identity: found.identity && h("code", found.identity),
    "Depends on": found.dependencies.map(ui.componentLink),
    "Used by": users.map(ui.componentLink),
    Emits: found.events.map(ui.tag),
  };
  return [
    ui.heading(
      [h("a.crumb", { href: "#/components" }, "Components"), found.display_name],
      found.description,
      chat && h("a.button.primary", { href: chat }, "Open in the playground"),
    ),
    h("div.card", ui.facts(about)),
    found.topology && ui.card("Graph", drawing(found.topology)),
    found.tools.length ? found.tools.map((each) => tool(each, found)) : signature(found),
  ];
}

/** The ids of the components that depend on one, by its own name or by an alias. */
function usersOf({ id, kind }, all) {
  const aliases = all.filter((each) => each.target === id);
  const ids = [id, ...aliases.flatMap((alias) => [alias.id, `${kind}:${alias.name}`])];
  return all.filter((each) => each.dependencies.some((used) => ids.includes(used))).map((each) => each.id);
}

function signature({ input_schema: input, output_schema: output }) {
  return [input && ui.card("Input", schema(input)), output && ui.card("Output", schema(output))];
}

function tool({ name, description, parameters, returns, idempotent, approval, timeout, sensitive }, entry) {
  const traits = [
    approval && ui.badge("needs approval", "interrupted"),
    idempotent && ui.badge("idempotent", "completed"),
    timeout && ui.tag(`timeout ${timeout} s`),
    sensitive.map((what) => ui.tag(`hides ${what}`)),
  ];
  return h(
    "section.card",
    { key: name },
    h("header", h("h2", h("code", name)), h("span.muted", description !== entry.description && description), traits),
    schema(parameters),
    returns && ui.folded("Returns", ui.value(returns)),
  );
}
