// A JSON Schema as a table of its fields, those of nested objects included.

import { h } from "../lib/dom.js";
import { asText } from "../lib/format.js";
import { folded, row, table, value } from "../lib/widgets.js";

const MAX_DEPTH = 3;
const BOUNDS = {
  minimum: "≥",
  exclusiveMinimum: ">",
  maximum: "≤",
  exclusiveMaximum: "<",
  multipleOf: "a multiple of",
  minLength: "length ≥",
  maxLength: "length ≤",
  minItems: "length ≥",
  maxItems: "length ≤",
  pattern: "matches",
  format: "as",
};

export function schema(root) {
  const rows = fieldRows(root, root, []);
  return [
    rows.length > 0 && table(["Field", "Type", "Default", "Description"], rows),
    folded("JSON Schema", value(root)),
  ];
}

/** A row for each field of an object, followed by those inside it, such as `address.city` and `lines[].price`. */
function fieldRows(holder, root, path) {
  if (path.length >= MAX_DEPTH) return []; // A schema may refer to itself.
  const object = withFields(holder, root);
  return Object.entries(object?.properties ?? {}).flatMap(([name, given]) => {
    const field = resolved(given, root);
    const fullName = [...path, name].join(".");
    const cells = [
      h("code", fullName),
      h("code.muted", typeOf(given, root)),
      presence(object, name, field),
      asText(field.description),
    ];
    const list = alternatives(field, root).find((each) => each.items);
    const inner = list ? fieldRows(list.items, root, [...path, `${name}[]`]) : fieldRows(field, root, [...path, name]);
    return [row(fullName, ...cells), ...inner];
  });
}

/** The one object that a field may be. A choice between several has no single list of fields. */
function withFields(field, root) {
  const objects = alternatives(field, root).filter((each) => each.properties);
  return objects.length === 1 ? objects[0] : null;
}

/** The field itself, and each schema that it offers as a choice. */
function alternatives(given, root) {
  const field = resolved(given, root);
  return [field, ...choicesOf(field).map((each) => resolved(each, root))];
}

function choicesOf(field) {
  return field.anyOf ?? field.oneOf ?? [];
}

/** A field, with the keywords of the definition that it refers to. */
function resolved(field, root) {
  const definitions = root.$defs ?? root.definitions;
  return { ...definitions?.[referredName(field)], ...field };
}

function referredName(field) {
  return field.$ref?.split("/").at(-1);
}

function presence(object, name, field) {
  if (object.required?.includes?.(name)) return "required";
  return field.default === undefined ? "optional" : h("code", JSON.stringify(field.default));
}

/** Such as `integer, ≥ 1, ≤ 10`. */
function typeOf(given, root) {
  const field = resolved(given, root);
  const bounds = Object.entries(BOUNDS).filter(([keyword]) => field[keyword] !== undefined);
  return [bareType(given, root), ...bounds.map(([keyword, sign]) => `${sign} ${asText(field[keyword])}`)].join(", ");
}

function bareType(given, root) {
  const field = resolved(given, root);
  const values = "const" in field ? [field.const] : field.enum;
  if (values) return values.map((each) => JSON.stringify(each)).join(" | ");
  if (given.$ref) return referredName(given);
  const choices = choicesOf(field);
  if (choices.length) return choices.map((each) => typeOf(each, root)).join(" | ");
  if (field.type === "array" && field.items) return `array of ${grouped(typeOf(field.items, root))}`;
  return [field.type ?? "any"].flat().join(" | ");
}

/** In brackets, unless it is one word, so that an item's bounds are not taken for the list's. */
function grouped(type) {
  return type.includes(" ") ? `(${type})` : type;
}
