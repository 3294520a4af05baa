// The frame around the pages: navigation, the theme and the token.

import { access, ignoreDoubleClicks, learnRole, signIn } from "./lib/access.js";
import { hasToken, keepToken } from "./lib/api.js";
import { h, show } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { listenForKeys, showKeys } from "./lib/keys.js";
import { patiently } from "./lib/live.js";
import { badge, button, empty, failure, heading } from "./lib/widgets.js";
import { backtest } from "./pages/backtest.js";
import { budgets } from "./pages/budgets.js";
import { components } from "./pages/components.js";
import { fleet } from "./pages/fleet.js";
import { history } from "./pages/history.js";
import { inbox, inboxCount, keepCounting } from "./pages/inbox.js";
import { playground } from "./pages/playground.js";
import { rollout } from "./pages/rollout.js";
import { run } from "./pages/run.js";
import { runs } from "./pages/runs.js";
import { schedules } from "./pages/schedules.js";
import { threads } from "./pages/thread-list.js";
import { traffic } from "./pages/traffic.js";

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
/** A page fills its element, and keeps it current until `signal` says that it was left. */
const PAGES = {
  fleet,
  traffic,
  runs: (page) => (page.parts.length ? run : runs)(page),
  inbox,
  threads,
  schedules,
  budgets,
  components,
  history,
  rollout,
  backtest,
  playground,
};
const THEME = "hotplug.theme";

const main = document.querySelector("main");
let visit = null;

async function open() {
  const [, route, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [first, ...parts] = route.split("/").filter(Boolean);
  const name = Object.hasOwn(PAGES, first) ? first : "fleet";
  const element = h(`div.page.${name}`);
  document.querySelector("dialog")?.close();
  main.replaceChildren(element);
  if (visit) main.focus();
  visit?.abort();
  const { signal } = (visit = new AbortController());
  document.title = `${parts.at(-1) ?? TITLES[name]} · Hotplug`;
  drawNavigation(name);
  try {
    if (!access.role) await patiently(signal, learnRole);
    if (access.role)
      await PAGES[name]({ element, parts, query: Object.fromEntries(new URLSearchParams(query)), signal });
    else await locked(element);
  } catch (error) {
    if (signal.aborted) return;
    visit.abort();
    if (error.status === 401) await locked(element);
    else element.replaceChildren(heading(TITLES[name]), failure(error));
    if (!error.status) throw error;
  }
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
