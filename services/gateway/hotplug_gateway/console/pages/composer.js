// The box in which a message is written, with the files that go with it.

import { action } from "../lib/access.js";
import { h, show } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { failure } from "../lib/widgets.js";
import { attachment, partsOf, textOf } from "./chat.js";

/** In base64 that stays under a fleet's default limit on an input. */
const MAX_MEGABYTES = 20;
const PICTURE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** A message that is being written. It is cleared only once the fleet has taken it. */
export class Composer {
  field = h("textarea", { "aria-label": "Message", placeholder: "Write a message", rows: 1, onkeydown: sendOnEnter });
  /** Sends a message's `content`, and resolves to whether it did. Whoever shows the composer sets it. */
  onSend = null;
  /** The parts of the message other than its text. */
  #attached = [];
  /** Settles once the files that were chosen have been read. */
  #reading = Promise.resolve();
  #trouble = null;
  #notes = h("div.notes");
  #buttons = h("div.actions");

  /** `content` is that of a message to start from. */
  constructor(content = "") {
    this.field.value = textOf(content);
    this.#attached = partsOf(content).filter((part) => part.type !== "text");
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    picker.onchange = () => {
      this.attach(picker.files);
      picker.value = ""; // So that the same file can be chosen again.
    };
    const label = "Attach a file";
    const pick = h("button.quiet", { type: "button", title: label, "aria-label": label }, icon("attach"));
    pick.onclick = () => picker.click();
    const onsubmit = action("invoke", () => this.#send());
    this.element = h("form.composer", { onsubmit }, this.#notes, picker, pick, this.field, this.#buttons);
    this.field.addEventListener("paste", (event) => this.#paste(event));
    this.#draw();
  }

  showButtons(...buttons) {
    show(this.#buttons, buttons);
  }

  attach(fileList) {
    const files = [...fileList];
    this.#trouble = null;
    for (const file of files) this.#reading = this.#reading.then(() => this.#read(file));
  }

  async #read(file) {
    const attachedBytes = 0.75 * JSON.stringify(this.#attached).length;
    try {
      if (attachedBytes + file.size > MAX_MEGABYTES * 1e6) {
        throw new Error(`A message's files may take ${MAX_MEGABYTES} MB in all.`);
      }
      if (!file.size) throw new Error("It is empty.");
      this.#attached.push(partFor(file, await dataUrlOf(file)));
    } catch (error) {
      this.#trouble = { message: `${file.name} was not attached. ${error.message}` };
    }
    this.#draw();
  }

  /** A word processor copies a picture of the text along with it, and that is not meant. */
  #paste(event) {
    const { files, types } = event.clipboardData;
    const isRichText = types.includes("text/html") && types.includes("text/plain");
    if (!files.length || isRichText) return;
    event.preventDefault();
    this.attach(files);
  }

  async #send() {
    await this.#reading;
    const text = this.field.value;
    const attached = [...this.#attached];
    const textParts = text.trim() ? [{ type: "text", text }] : [];
    if (!textParts.length && !attached.length) return;
    this.#trouble = null;
    try {
      if (!(await this.onSend(attached.length ? [...textParts, ...attached] : text))) return;
      // What was added while the request was on its way stays.
      this.field.value = this.field.value.replace(text, "");
      this.#attached = this.#attached.filter((part) => !attached.includes(part));
    } catch (error) {
      if (error.status === 401) throw error;
      this.#trouble = error;
    } finally {
      this.#draw();
    }
  }

  #draw() {
    const chip = (part, index) => {
      const onclick = () => {
        this.#attached = this.#attached.filter((each) => each !== part);
        this.#draw();
      };
      const label = `Remove ${part.file?.filename ?? `picture ${index + 1}`}`;
      const remove = h("button.quiet", { type: "button", "aria-label": label, onclick }, "×");
      return h("span.chip", attachment(part), remove);
    };
    show(this.#notes, this.#trouble && failure(this.#trouble), this.#attached.map(chip));
  }
}

function partFor(file, url) {
  if (PICTURE_TYPES.includes(file.type)) return { type: "image_url", image_url: { url } };
  // If the browser does not know the type, the fleet gets base64 alone, and goes by the name.
  const data = file.type ? url : url.slice(url.indexOf(",") + 1);
  return { type: "file", file: { filename: file.name, file_data: data } };
}

function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.currentTarget.form.requestSubmit();
}
