// The frame around the pages: navigation, the theme and the token.

import { access, ignoreDoubleClicks, learnRole, signIn } from "./lib/access.js";
import { hasToken, keepToken } from "./lib/api.js";
import { h, show } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { inboxCount, keepCounting } from "./lib/inbox-count.js";
import { listenForKeys, showKeys } from "./lib/keys.js";
import { retrying } from "./lib/live.js";
import { load, NeedsReload } from "./lib/modules.js";
import { badge, button, empty, failure, heading } from "./lib/widgets.js";

const TITLES = {
  fleet: "Fleet",
  traffic: "Traffic",
  runs: "Runs",
  inbox: "Inbox",
  threads: "Threads",
  schedules: "Schedules",
  budgets: "Budgets",
  components: "Components",
  history: "History",
  rollout: "Rollout",
  backtest: "Backtest",
  playground: "Playground",
};
const THEME = "hotplug.theme";

const main = document.querySelector("main");
let visit = null;

async function open() {
  const [, route, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [first, ...parts] = route.split("/").filter(Boolean);
  const name = Object.hasOwn(TITLES, first) ? first : "fleet";
  const element = h(`div.page.${name}`);
  document.querySelector("dialog")?.close();
  main.replaceChildren(element);
  if (visit) main.focus();
  visit?.abort();
  const { signal } = (visit = new AbortController());
  document.title = `${parts.at(-1) ?? TITLES[name]} · Hotplug`;
  drawNavigation(name);
  try {
    const [page] = await Promise.all([loadPage(name, parts, signal), access.role ?? retrying(signal, learnRole)]);
    signal.throwIfAborted();
    if (access.role) await page({ element, parts, query: Object.fromEntries(new URLSearchParams(query)), signal });
    else await locked(element);
  } catch (error) {
    if (signal.aborted) return;
    visit.abort();
    if (error.status === 401) await locked(element);
    else element.replaceChildren(heading(TITLES[name]), failure(error));
    if (error instanceof NeedsReload) element.append(h("div", button("Reload", () => location.reload(), "primary")));
    if (!error.status) throw error;
  }
}

/**
 * A page is a function with the name of its file in `pages/`.
 * It fills its `element`, and keeps that current until `signal` says that it was left.
 */
async function loadPage(section, parts, signal) {
  const name = section === "runs" && parts.length ? "run" : section;
  const module = await load(`pages/${name}.js`, signal);
  return module[name];
}

async function locked(element) {
  const enter = async () => (await signIn()) && open();
  element.replaceChildren(empty("This fleet needs a token", button("Sign in", enter, "primary")));
  await enter();
}

function drawNavigation(current) {
  const link = ([name, title]) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": name === current && "page" },
      icon(name),
      h("span", title),
      name === "inbox" && inboxCount,
    );
  show(document.querySelector("nav"), Object.entries(TITLES).map(link));
}

function drawTools() {
  const tool = (name, label, onclick, more) => button([icon(name), h("span", label), more], onclick, "quiet");
  const role = access.role && badge(access.role, "neutral");
  show(
    document.getElementById("tools"),
    tool("key", hasToken() ? "Sign out" : "Use a token", switchToken, role),
    tool("theme", "Switch theme", switchTheme),
    tool("keyboard", "Keyboard", () => showKeys(TITLES)),
  );
}

async function switchToken() {
  if (hasToken()) keepToken((access.role = null));
  else if (!(await signIn(access.role ? "admin" : "read"))) return;
  await open();
}

/** Going back to the system's theme follows the system again. */
function switchTheme() {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  localStorage.setItem(THEME, localStorage.getItem(THEME) === opposite ? "" : opposite);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

applyTheme();
drawTools();
listenForKeys(TITLES);
ignoreDoubleClicks();
keepCounting();
access.addEventListener("change", drawTools);
document.getElementById("skip").onclick = () => main.focus();
window.addEventListener("hashchange", open);
open();
