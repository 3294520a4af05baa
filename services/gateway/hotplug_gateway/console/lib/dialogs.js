// Questions and passing messages.

import { h, show } from "./dom.js";
import { button, failure } from "./widgets.js";

const TOAST_MS = 6000;

/**
 * Resolves to whether the person went ahead. If `submit` throws, the dialog stays open and shows why.
 * `preview` resolves to more content, which says what will happen. Nobody can go ahead before it is shown.
 */
export function ask({ title, content, action, style = "primary", preview, submit }) {
  const previewed = h("div.stack");
  const trouble = h("div");
  const cancel = button(action ? "Not now" : "Close", () => dialog.close());
  const confirm = action && h(`button.${style}`, action);
  const form = h("form", { onsubmit }, h("h2", title), content, previewed, trouble, h("div.actions", cancel, confirm));
  const dialog = h("dialog", { "aria-label": title }, form);

  async function showPreview() {
    confirm.disabled = true;
    show(previewed, h("p.muted", "Checking what this would do…"));
    try {
      show(previewed, await preview());
      confirm.disabled = false;
    } catch (error) {
      show(previewed, failure(error));
    }
  }

  /** A request that was sent cannot be called back, so the dialog does not offer to. */
  function setBusy(busy) {
    dialog.ariaBusy = busy ? "true" : null;
    cancel.disabled = busy;
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (dialog.ariaBusy) return;
    setBusy(true);
    try {
      await submit?.(new FormData(form));
      dialog.close("done");
    } catch (error) {
      // Leaving the page closes even a busy dialog.
      if (dialog.open) show(trouble, failure(error));
      else toast(error.message, "failed");
    } finally {
      setBusy(false);
    }
  }

  dialog.oncancel = (event) => dialog.ariaBusy && event.preventDefault();
  document.body.append(dialog);
  dialog.showModal();
  if (preview) showPreview();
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
