// A graph's topology, drawn from top to bottom: each node is in the layer below the last one that it waits for.

import { h, svg } from "../lib/dom.js";
import { asText } from "../lib/format.js";
import { componentHref } from "../lib/widgets.js";

const BOX = { width: 200, height: 52 };
const GAP = { x: 28, y: 48 };
const OPTIONS = ["if", "each", "until", "retry", "timeout", "on_error"];

export function drawing({ nodes, edges }) {
  const { layers, routes } = arrange(nodes, edges);
  const width = Math.max(...layers.map(breadth));
  const height = layers.length * (BOX.height + GAP.y) - GAP.y;
  layers.forEach((layer, depth) => place(layer, depth, width));
  const frame = { width: width + 8, height: height + 8, viewBox: `-4 -4 ${width + 8} ${height + 8}` };
  const boxes = layers.flat().filter((spot) => spot.node);
  return h(
    "div.drawing",
    svg("svg", { ...frame, role: "group", "aria-label": "Nodes" }, routes.map(edge), boxes.map(box)),
  );
}

/** An edge that passes a layer gets a narrow spot of its own there, so that it runs through no node. */
function arrange(nodes, edges) {
  const spots = new Map(nodes.map((node) => [node.name, { node, width: BOX.width, above: [] }]));
  const inward = Map.groupBy(edges, ([, to]) => to);
  const depthOf = (name) =>
    (spots.get(name).depth ??= Math.max(-1, ...(inward.get(name) ?? []).map(([from]) => depthOf(from))) + 1);
  const layers = [];
  for (const [name, spot] of spots) (layers[depthOf(name)] ??= []).push(spot);
  const routes = edges.map(([from, to]) => {
    const route = [spots.get(from)];
    for (let depth = depthOf(from) + 1; depth < depthOf(to); depth++) {
      route.push({ width: 0, above: [route.at(-1)] });
      layers[depth].push(route.at(-1));
    }
    spots.get(to).above.push(route.at(-1));
    return [...route, spots.get(to)];
  });
  return { layers, routes };
}

const breadth = (layer) => layer.reduce((sum, spot) => sum + spot.width + GAP.x, -GAP.x);

/** Spots are sorted by where their edges come from, which keeps crossings few. */
function place(layer, depth, width) {
  const pull = ({ above }) => above.reduce((sum, spot) => sum + spot.x / above.length, 0);
  let left = (width - breadth(layer)) / 2;
  for (const spot of layer.sort((a, b) => pull(a) - pull(b))) {
    Object.assign(spot, { x: left + spot.width / 2, y: depth * (BOX.height + GAP.y) });
    left += spot.width + GAP.x;
  }
}

function edge([first, ...rest]) {
  const bend = GAP.y / 2;
  const leg = ({ x, y, node }, index) =>
    `C${(rest[index - 1] ?? first).x} ${y - bend} ${x} ${y - bend - 6} ${x} ${y - 5} V${node ? y : y + BOX.height}`;
  const arrow = "m-4 -6 l4 6 l4 -6";
  return svg("path.edge", { d: `M${first.x} ${first.y + BOX.height} ${rest.map(leg).join(" ")} ${arrow}` });
}

function box({ node, x, y }) {
  const { name, kind, target, ...written } = node;
  const options = OPTIONS.filter((option) => option in written);
  const content = h(
    "div.node",
    {
      "data-kind": kind,
      title: Object.entries(written)
        .map(([key, value]) => `${key}: ${asText(value)}`)
        .join("\n"),
    },
    h("strong", name),
    h("small", options.join(" · ")),
    h(
      "span",
      target
        ? [`${kind} `, h("a", { href: componentHref(`${kind}:${target.split(".")[0]}`) }, target)]
        : "asks a person",
    ),
  );
  return svg("foreignObject", { x: x - BOX.width / 2, y, ...BOX }, content);
}
