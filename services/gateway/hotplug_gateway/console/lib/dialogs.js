// Questions and passing messages.

import { h, show } from "./dom.js";
import { button, failure } from "./widgets.js";

const TOAST_MS = 6000;

/** Resolves to whether the person went ahead. If `submit` throws, the dialog stays open and shows why. */
export function ask({ title, content, action, style = "primary", submit }) {
  const trouble = h("div");
  const cancel = button(action ? "Not now" : "Close", () => dialog.close());
  const buttons = h("div.actions", cancel, action && h(`button.${style}`, action));
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h("form", { onsubmit }, h("h2", title), content, trouble, buttons),
  );

  async function onsubmit(event) {
    event.preventDefault();
    if (dialog.ariaBusy) return;
    dialog.ariaBusy = "true";
    try {
      await submit?.(new FormData(event.currentTarget));
      dialog.close("done");
    } catch (error) {
      show(trouble, failure(error));
    } finally {
      dialog.ariaBusy = null;
    }
  }

  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    };
  });
}

export function toast(text, tone = "completed") {
  const element = h("div.toast", { "data-tone": tone, onclick: () => element.remove() }, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "failed" ? 2 * TOAST_MS : TOAST_MS);
}
