// Keyboard shortcuts that work on every page.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";

/** The letters of the pages whose first letter is another page's. */
const OTHER_LETTERS = { traffic: "a", rollout: "o", budgets: "u" };

const letterOf = (name) => OTHER_LETTERS[name] ?? name[0];

/** `pages` gives each page's title by its name. `g` and a page's letter go there. */
export function listenForKeys(pages) {
  let previous = "";
  document.addEventListener("keydown", (event) => {
    const typing = event.target.closest("input:not([type=radio]), textarea, select, dialog");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = previous === "g" && Object.keys(pages).find((name) => letterOf(name) === event.key);
    previous = event.key;
    if (page) location.hash = `#/${page}`;
    else if (event.key === "/") document.querySelector("main input[type=search], main textarea")?.focus();
    else if (event.key === "?") showKeys(pages);
    else return;
    event.preventDefault();
  });
}

export function showKeys(pages) {
  const keys = [
    ...Object.entries(pages).map(([name, title]) => [`g ${letterOf(name)}`, `Go to ${title}`]),
    ["/", "Filter, or write a message"],
    ["↑ ↓ Home End", "Move through a run's steps or events"],
    ["← →", "Fold or unfold a step"],
    ["?", "Show this list"],
  ];
  const line = ([names, meaning]) =>
    h(
      "div",
      h("dt", meaning),
      h(
        "dd",
        names.split(" ").map((key) => h("kbd", key)),
      ),
    );
  ask({ title: "Keyboard", content: h("dl.keys", keys.map(line)) });
}
