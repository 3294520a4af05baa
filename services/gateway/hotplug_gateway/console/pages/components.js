// What is registered, and what each component says of itself.

import { get, path, withQuery } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { poll } from "../lib/live.js";
import { load } from "../lib/modules.js";
import { listComponents } from "../lib/registry.js";
import * as ui from "../lib/widgets.js";
import { schema } from "./schema.js";

const FIRST_KINDS = ["agent", "graph", "tool", "chat_provider"];
const MAX_OF_A_KIND = 100;

/** Kept from one visit to the next, so that opening a component does not read them all again. */
let latest = {};

export function components(page) {
  return page.parts.length ? showOne(page) : showCatalogue(page);
}

/** Calls `onComponents` with all of them, now and after each change to the registry. */
function watchComponents(signal, onComponents) {
  let shown;
  return poll(signal, async () => {
    const { revision } = await get("status", { signal });
    if (revision === shown) return;
    if (revision !== latest.revision) {
      latest = { revision, all: await listComponents(null, signal) };
    }
    await onComponents(latest.all);
    shown = revision;
  });
}

function showCatalogue({ element, query, signal }) {
  const body = h("div.stack");
  let all = [];
  let filter = query.q ?? "";
  const box = ui.search("Filter components", filter, (text) => {
    filter = text;
    history.replaceState(null, "", withQuery("#/components", { q: filter }));
    show(body, catalogue(all, filter));
  });
  element.append(ui.heading("Components", "Everything in the current revision.", box), body);
  return watchComponents(signal, (current) => {
    all = current;
    show(body, catalogue(all, filter));
  });
}

function showOne({ element, parts: [kind, name], signal }) {
  return watchComponents(signal, async (all) => {
    const withId = (id) => all.find((each) => each.id === id);
    const found = withId(`${kind}:${name}`) ?? withId(`alias:${name}`);
    if (!found) {
      show(element, ui.empty(`${kind}:${name} is not registered`, h("a", { href: "#/components" }, "See what is")));
      return;
    }
    show(element, detail(found, all, await ownCard(found, signal)));
  });
}

/** An agent's prompt, which lists leave out; or a graph's drawing, whose library is loaded only when it is needed. */
async function ownCard({ kind, name, topology }, signal) {
  if (topology) {
    const { drawing } = await load("pages/graph.js", signal);
    return ui.card("Graph", drawing(topology));
  }
  if (kind !== "agent") return null;
  const { instructions } = await get(path`registry/components/agent/${name}`, { signal });
  return instructions && ui.card("Instructions", h("div.instructions", ui.value(instructions)));
}

function catalogue(all, filter) {
  const found = all.filter((each) => ui.matches(filter, each.id, each.type, each.description, each.tags));
  const groups = Map.groupBy(found, (each) => (each.kind.endsWith("_store") ? "store" : each.kind));
  const kinds = new Set([...FIRST_KINDS.filter((kind) => groups.has(kind)), ...groups.keys()]);
  return found.length ? [...kinds].map((kind) => group(kind, groups.get(kind))) : ui.empty("No component matches");
}

function group(kind, members) {
  const title = { alias: "Aliases", middleware: "Middleware" }[kind] ?? `${words(kind)}s`;
  const hidden = members.length - MAX_OF_A_KIND;
  return h(
    "section.group",
    { key: kind },
    h("h2", title, h("small", members.length)),
    h("div.tiles", members.slice(0, MAX_OF_A_KIND).map(tile)),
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

function detail(found, all, card) {
  const users = usersOf(found, all);
  const chat = found.kind === "agent" && withQuery("#/playground", { agent: found.name });
  const about = {
    Id: h("code", found.id),
    Type: found.type,
    "End users": found.public && "may invoke it",
    Tags: found.tags.map(ui.tag),
    Identity: found.identity && h("code", found.identity),
    "Depends on": found.dependencies.map(ui.componentLink),
    "Stands for": found.target && ui.componentLink(found.target),
    "Hands off to": found.handoffs.map(ui.componentLink),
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
    card,
    found.tools.length ? found.tools.map((each) => tool(each, found)) : signature(found),
  ];
}

/** The ids of the components that depend on one, by its own name or by an alias. */
function usersOf({ id, kind }, all) {
  const aliases = all.filter((each) => each.target === id);
  const ids = [id, ...aliases.flatMap((alias) => [alias.id, `${kind}:${alias.name}`])];
  const usesIt = (each) => [...each.dependencies, ...each.handoffs].some((used) => ids.includes(used));
  return all.filter(usesIt).map((each) => each.id);
}

function signature({ input_schema: input, output_schema: output }) {
  return [input && ui.card("Input", schema(input)), output && ui.card("Output", schema(output))];
}

function tool(descriptor, entry) {
  const { name, description, parameters, returns, idempotent, approval, timeout, sensitive } = descriptor;
  const traits = [
    approval && ui.badge("needs approval", "interrupted"),
    idempotent && ui.badge("idempotent", "completed"),
    descriptor.read_only && ui.badge("read-only", "completed"),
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
