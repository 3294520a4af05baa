// A JSON Schema as a table of its fields.

import { h } from "../lib/dom.js";
import { asText } from "../lib/format.js";
import { folded, row, table, value } from "../lib/widgets.js";

const BOUNDS = {
  minimum: "≥",
  exclusiveMinimum: ">",
  maximum: "≤",
  exclusiveMaximum: "<",
  minLength: "length ≥",
  maxLength: "length ≤",
  minItems: "length ≥",
  maxItems: "length ≤",
  pattern: "matches",
};

export function schema(root) {
  const line = ([name, field]) =>
    row(
      name,
      h("code", name),
      h("code.muted", typeOf(field, root)),
      presence(root, name, field),
      asText(field.description),
    );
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

/** Such as `integer, ≥ 1, ≤ 10`. */
function typeOf(field, root) {
  const bounds = Object.entries(BOUNDS).filter(([keyword]) => field[keyword] !== undefined);
  return [bareType(field, root), ...bounds.map(([keyword, sign]) => `${sign} ${asText(field[keyword])}`)].join(", ");
}

function bareType(field, root) {
  const name = field.$ref?.split("/").at(-1);
  const values = field.enum ?? root.$defs?.[name]?.enum;
  if (values) return values.map((each) => JSON.stringify(each)).join(" | ");
  const options = field.anyOf ?? field.oneOf;
  if (options) return options.map((each) => typeOf(each, root)).join(" | ");
  if (name) return name;
  if (field.type === "array" && field.items) return `array of ${typeOf(field.items, root)}`;
  return [field.type ?? "any"].flat().join(" | ");
}
