// Building and updating elements. Data enters the page here alone, and only as text nodes and attribute values.

const HANDLERS = ["onclick", "onsubmit", "oninput", "onchange", "onkeydown", "onscroll"];

/** `h("a.button", {href}, "Text")`. The properties are optional; null and false children are left out. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name === "key" || HANDLERS.includes(name)) element[name] = value;
    else if (value != null && value !== false) set(element, name, value === true ? "" : value);
  }
  for (const child of nodes(rest)) element.append(child);
  return element;
}

function set(element, name, value) {
  // The content security policy forbids the attribute, but not the object.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(child)));
}

/**
 * Makes `parent` show `children`, keeping the nodes that it has, and with them focus, scrolling and typed text.
 * Siblings are matched by `key`, or else in order. A handler finds its element in `event.currentTarget`.
 */
export function show(parent, ...children) {
  const wanted = nodes(children);
  const old = Map.groupBy([...parent.childNodes], identity);
  const result = wanted.map((node) => update(old.get(identity(node))?.shift(), node));
  for (const node of [...old.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of result) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function identity(node) {
  return `${node.nodeName} ${node.key ?? ""}`;
}

function update(node, wanted) {
  if (!node) return wanted;
  if (node instanceof Text) {
    if (!wanted.data.startsWith(node.data)) node.data = wanted.data;
    else if (wanted.length > node.length) node.appendData(wanted.data.slice(node.length));
    return node;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name !== "open" && node.getAttribute(name) !== value) set(node, name, value);
  }
  for (const name of HANDLERS) node[name] = wanted[name];
  show(node, [...wanted.childNodes]);
  return node;
}

/** A function that has `draw` run before the next frame, once however often it is called. */
export function eachFrame(draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}

export function download(name, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
