// The filters of a list, which are kept in the page's address, and reading the list whenever they change.

import { withQuery } from "./api.js";
import { h } from "./dom.js";
import { changed, poll } from "./live.js";

/** What a page's list is narrowed down to. Fires `change` when that changes. */
export class Filters extends EventTarget {
  /** By name, as in the address. A change replaces the object, so an answer can be told to be out of date. */
  values;
  #address;

  /** `address` is the page's, such as `#/runs`. */
  constructor(address, query) {
    super();
    this.#address = address;
    this.values = withoutBlanks(query);
  }

  /** Other filters make another list, which starts at its first page. */
  set(changes) {
    this.values = withoutBlanks({ ...this.values, after: null, ...changes });
    history.replaceState(null, "", this.href());
    this.dispatchEvent(new Event("change"));
    changed();
  }

  href(changes) {
    return withQuery(this.#address, { ...this.values, ...changes });
  }

  /** A text field, which counts once it is left or Enter is pressed. Make it once, and keep it. */
  field(name, label, placeholder = "Any") {
    const onchange = (event) => this.set({ [name]: event.currentTarget.value.trim() });
    const input = h("input", { value: this.values[name], placeholder, dir: "auto", onchange });
    return h("label.field", h("span", label), input);
  }

  /** Like `field`, for one of `options`, which gives the text of each value. */
  select(name, label, options) {
    const onchange = (event) => this.set({ [name]: event.currentTarget.value });
    const option = ([value, text]) => h("option", { value, selected: value === this.values[name] }, text);
    const all = [["", "Any"], ...Object.entries(options)];
    return h("label.field", h("span", label), h("select", { onchange }, all.map(option)));
  }

  /** Links to the first page and the next one. `next` is that of the page which is shown. */
  pageLinks(next) {
    const link = (label, after) => h("a.button", { key: label, href: this.href({ after }) }, label);
    return h("div.actions", this.values.after && link("Newest", null), next && link("Older", next));
  }

  /**
   * Calls `read(values)` once a period and after each change, and gives what it returns to `onPage`.
   * If the gateway refuses the filters, `onPage` gets `{ refusal }`, and the page stays so that they can be mended.
   */
  keepReading(signal, read, onPage) {
    return poll(signal, async () => {
      let asked;
      let page;
      while (asked !== this.values) {
        asked = this.values;
        page = await read(asked).catch(asRefusal);
      }
      onPage(page);
    });
  }
}

function asRefusal(error) {
  if (error.code === "invalid_request") return { refusal: error };
  throw error;
}

function withoutBlanks(values) {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value));
}
