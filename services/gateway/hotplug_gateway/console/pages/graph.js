// A graph's topology, drawn from top to bottom. Each node is as large as its text needs, and dagre places them.

import { h, svg } from "../lib/dom.js";
import { asText, duration } from "../lib/format.js";
import { componentHref } from "../lib/widgets.js";
import { Graph, layout } from "../vendor/dagre/dagre.esm.js";

/** In pixels. The gap between nodes and the margin both leave room for the arrow of a loop. */
const GAP = 44;
const MARGIN = 32;
const LOOP = { width: 30, height: 26 };
const ARROW_HEAD = {
  id: "arrow",
  viewBox: "0 0 8 8",
  refX: 7,
  refY: 4,
  markerWidth: 8,
  markerHeight: 8,
  orient: "auto",
};

export function drawing({ nodes, edges }) {
  const boxes = nodes.map(box);
  const graph = arranged(nodes, sizesOf(boxes), edges);
  const spots = nodes.map((node) => graph.node(node.name));
  const conditional = new Set(nodes.filter((node) => "if" in node).map((node) => node.name));
  return h(
    "div.drawing",
    svg(
      "svg",
      { ...frameOf(graph), role: "group", "aria-label": "Nodes" },
      svg("marker", ARROW_HEAD, svg("path", { d: "M1 1L7 4L1 7" })),
      edges.map(([from, to]) => edge(graph.edge(from, to).points, conditional.has(to))),
      nodes.map((node, index) => node.until && loop(spots[index])),
      boxes.map((element, index) => placed(element, spots[index])),
    ),
  );
}

/** Only the browser knows how text wraps, so the boxes are put in the page, unseen, for a moment. */
function sizesOf(boxes) {
  const ruler = h("div.ruler", boxes);
  document.body.append(ruler);
  const sizes = boxes.map((element) => element.getBoundingClientRect());
  ruler.remove();
  return sizes.map(({ width, height }) => ({ width: Math.ceil(width), height: Math.ceil(height) }));
}

/** Dagre's graph, in which each node has its centre's `x` and `y`, and each edge its `points`. */
function arranged(nodes, sizes, edges) {
  const graph = new Graph().setGraph({ nodesep: GAP, ranksep: GAP });
  nodes.forEach((node, index) => graph.setNode(node.name, sizes[index]));
  for (const [from, to] of edges) graph.setEdge(from, to, {});
  layout(graph);
  return graph;
}

/** The size and the view box that show all of it. Dagre's own size leaves out edges that go around the nodes. */
function frameOf(graph) {
  const bends = graph.edges().flatMap((each) => graph.edge(each).points.map((point) => point.x));
  const left = Math.min(0, ...bends) - MARGIN;
  const width = Math.max(graph.graph().width, ...bends) + MARGIN - left;
  const height = graph.graph().height + 2 * MARGIN;
  return { width, height, viewBox: `${left} ${-MARGIN} ${width} ${height}` };
}

function placed(element, { x, y, width, height }) {
  return svg("foreignObject", { x: x - width / 2, y: y - height / 2, width, height }, element);
}

/** A line from the first point to the last, which curves past those between. */
function edge(points, isConditional) {
  const [first, ...rest] = points;
  const curves = rest.map((point, index) => {
    const next = rest[index + 1];
    if (!next) return `L${point.x} ${point.y}`;
    return `Q${point.x} ${point.y} ${(point.x + next.x) / 2} ${(point.y + next.y) / 2}`;
  });
  return svg("path.edge", { d: `M${first.x} ${first.y} ${curves.join(" ")}`, "data-conditional": isConditional });
}

/** An arrow that leaves a node's right side and comes back to it. */
function loop({ x, y, width }) {
  const curve = `c${LOOP.width} 4 ${LOOP.width} ${-LOOP.height - 4} 0 ${-LOOP.height}`;
  return svg("path.loop", { d: `M${x + width / 2} ${y + LOOP.height / 2} ${curve}` });
}

function box(node) {
  const rules = Object.entries(rulesOf(node)).filter(([, text]) => text);
  return h(
    "div.node",
    { "data-kind": node.kind, title: "input" in node && `input: ${asText(node.input, 2)}` },
    h("strong", node.name),
    h("span", work(node)),
    rules.map(([label, text]) => h("p", h("b", label), " ", h("code", text))),
  );
}

/** What the node does. */
function work({ kind, target, sleep, signal }) {
  if (kind === "ask") return "asks a person";
  if (kind === "sleep") return `sleeps ${asText(sleep)}`;
  if (kind === "signal") return `waits for the signal ${signal}`;
  // A tool's target may be `entry.name`, for one of the several that an entry offers.
  const [component] = target.split(".");
  return [`${kind} `, h("a", { href: componentHref(`${kind}:${component}`) }, target)];
}

/** When and how often it does that, by label. */
function rulesOf(node) {
  const withBound = (expression, bound) => [asText(expression), bound].filter(Boolean).join(", ");
  return {
    "only if": "if" in node && asText(node.if),
    "for each of": node.each && withBound(node.each, node.limit && `${node.limit} at once`),
    "repeat until": node.until && withBound(node.until, `${node.max} times at most`),
    retries: node.retry && String(node.retry),
    timeout: node.timeout && duration(node.timeout * 1000),
    "on error": "on_error" in node && JSON.stringify(node.on_error),
  };
}
