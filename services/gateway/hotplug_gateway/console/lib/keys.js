// Keyboard shortcuts that work on every page.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";

/** `pages` gives each page's title by its name. `g` and a name's first letter go there. */
export function listenForKeys(pages) {
  let previous = "";
  document.addEventListener("keydown", (event) => {
    const typing = event.target.closest("input:not([type=radio]), textarea, select, dialog");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = previous === "g" && Object.keys(pages).find((name) => name[0] === event.key);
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
    ...Object.entries(pages).map(([name, title]) => [`g ${name[0]}`, `Go to ${title}`]),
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
