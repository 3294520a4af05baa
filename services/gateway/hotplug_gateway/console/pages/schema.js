// A JSON Schema as a table of its fields.

import { h } from "../lib/dom.js";
import { asText } from "../lib/format.js";
import { folded, row, table, value } from "../lib/widgets.js";

export function schema(root) {
  const line = ([name, field]) =>
    row(name, h("code", name), h("code.muted", typeOf(field)), presence(root, name, field), asText(field.description));
  const fields = Object.entries(root.properties ?? {}).map(line);
  return [
    fields.length > 0 && table(["Field", "Type", "Default", "Description"], fields),
    folded("JSON Schema", value(root)),
  ];
}

function presence(root, name, field) {
  if (root.required?.includes(name)) return "required";
  return field.default === undefined ? "optional" : h("code", JSON.stringify(field.default));
}

function typeOf(field) {
  const options = field.enum?.map((each) => JSON.stringify(each)) ?? (field.anyOf ?? field.oneOf)?.map(typeOf);
  if (options) return options.join(" | ");
  if (field.$ref) return field.$ref.split("/").at(-1);
  if (field.type === "array" && field.items) return `array of ${typeOf(field.items)}`;
  return [field.type ?? "any"].flat().join(" | ");
}
