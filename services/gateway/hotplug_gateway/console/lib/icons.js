// Line icons on a 24-unit grid.

import { svg } from "./dom.js";

const PATHS = {
  fleet: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  runs: "M3 6h10M7 12h12M12 18h9",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  threads: "M3 4h13v9H8l-3 3v-3H3zM19 9h2v9h-2v3l-3-3h-6v-2",
  attach: "M19 11l-7.5 7.5a4.5 4.5 0 0 1-6.4-6.4L13 4.5a3 3 0 0 1 4.3 4.3l-7.6 7.4a1.4 1.4 0 0 1-2-2L14 8",
  components: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5l8-4.5M12 12v9",
  history: "M4 12a8 8 0 1 0 2.5-5.8L4 8.5M4 4v4.5h4.5M12 8v4l3 2",
  playground: "M4 5h16v11H10l-4 4v-4H4z",
  traffic: "M4 4v16h16M9 16v-4M13.5 16V7M18 16v-6",
  rollout: "M3 12h6l5-6h7M9 12l5 6h7M18 3l3 3l-3 3M18 15l3 3l-3 3",
  backtest: "M9 3h6M10 3v6l-5.5 11h15L14 9V3M7.5 15h9",
  budgets: "M3 7h18v12H3zM5 7l11-3v3M16 13h2",
  schedules: "M4 5h16v15H4zM4 10h16M8 3v4M16 3v4",
  theme: "M20 14.5A8 8 0 0 1 9.5 4A8 8 0 1 0 20 14.5z",
  key: "M8 12a4 4 0 1 0 0 8a4 4 0 0 0 0-8zM11 13l9-9M17 7l3 3",
  keyboard: "M3 6h18v12H3zM7 10h.01M12 10h.01M17 10h.01M8 14h8",
  agent: "M5 8h14v11H5zM12 8V4M9.5 13v1M14.5 13v1M2 13.5h3M19 13.5h3",
  graph: "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4",
  node: "M12 4l8 8l-8 8l-8-8z",
  model: "M12 3l2.3 6.7L21 12l-6.7 2.3L12 21l-2.3-6.7L3 12l6.7-2.3z",
  tool: "M8 7l-5 5l5 5M16 7l5 5l-5 5M13.5 5l-3 14",
  step: "M4 18h5v-6h6V6h5",
  pause: "M9 5v14M15 5v14",
  takeover: "M4 8h15l-4-4M20 16H5l4 4",
  answer: "M12 4a4 4 0 1 0 0 8a4 4 0 0 0 0-8zM5 20a7 5 0 0 1 14 0",
  checkpoint: "M6 21V4h12l-3 4.5l3 4.5H6",
  chevron: "M9 6l6 6l-6 6",
};

export function icon(name) {
  const drawing = svg("path", { d: PATHS[name] ?? PATHS.components });
  return svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true", "data-kind": name }, drawing);
}
