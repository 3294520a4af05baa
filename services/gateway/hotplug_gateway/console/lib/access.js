// Who is using the console, and asking for a token when that is not enough.

import { get, keepToken } from "./api.js";
import { ask, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { changed } from "./live.js";

const ROLES = ["read", "invoke", "admin"];
const busy = new WeakSet();

/** Fires `change` when the role may have changed. */
export const access = Object.assign(new EventTarget(), { role: null });

const covers = (role, needed) => ROLES.indexOf(role) >= ROLES.indexOf(needed);

export async function learnRole() {
  access.role = await roleOf();
  access.dispatchEvent(new Event("change"));
}

async function roleOf(token) {
  try {
    return (await get("auth", { token })).role;
  } catch (error) {
    if (error.status === 401) return null;
    throw error;
  }
}

/** Resolves to whether a token with the role was given. */
export function signIn(needed = "read") {
  const field = { name: "token", type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" };
  return ask({
    title: needed === "read" ? "Sign in" : `Sign in with an ${needed} token`,
    content: [
      h("label.field", "Token", h("input", field)),
      h(
        "p.muted",
        "Tokens are set in the gateway's ",
        h("code", `HOTPLUG_GATEWAY_${needed.toUpperCase()}_TOKENS`),
        ".",
      ),
      h("p.muted", h("code", "hotplug dev"), " keeps an admin token in ", h("code", ".hotplug/admin-token"), "."),
    ],
    action: "Sign in",
    async submit(form) {
      const token = form.get("token").trim();
      const role = await roleOf(token);
      if (!role) throw new Error("The gateway does not know this token.");
      if (!covers(role, needed)) throw new Error(`This token does not have the ${needed} role.`);
      keepToken(token);
      await learnRole();
    },
  });
}

/** Drops the second click of a double click on a button: by then, another may have come under the pointer. */
export function ignoreDoubleClicks() {
  const onclick = (event) => {
    if (event.detail < 2 || !event.target.closest("main button, dialog button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  document.addEventListener("click", onclick, { capture: true });
}

/** A handler for a button or a form that needs a role. It runs once at a time, and shows what went wrong. */
export function action(needed, work) {
  return async (event) => {
    const element = event.currentTarget;
    event.preventDefault();
    if (busy.has(element)) return;
    busy.add(element);
    try {
      if (covers(access.role, needed) || (await signIn(needed))) await work(element, event);
    } catch (error) {
      toast(error.message, "failed");
      if (error.status === 401) await signIn(needed);
    } finally {
      busy.delete(element);
      changed();
    }
  };
}
