// Counts and times over time, drawn by uPlot.

import uPlot from "../vendor/uplot/uPlot.esm.js";
import { h, show } from "./dom.js";

const HEIGHT = 190;
const AXIS_FONT = "11px Inter, system-ui, sans-serif";
const DAY_SECONDS = 86_400;

/** A dot in the colour of a series. The colours are named in styles/charts.css. */
export const swatch = (colour) => h("span.swatch", { "data-colour": colour });

/**
 * A chart of some series over buckets of time, as stacked bars or as lines. It has state, so `show` must leave its
 * `element` in place.
 */
export class TimeChart {
  #canvas = h("div");
  #legend = h("div.legend");
  #tooltip = h("div.tooltip", { hidden: true });
  #plot = null;
  #data = null;

  /** `format(value)` gives text. A click on a bucket goes to `hrefOf(index)`. */
  constructor({ title, stacked = false, wholeNumbers = false, format, hrefOf, signal }) {
    Object.assign(this, { stacked, wholeNumbers, format, hrefOf });
    const plot = h("div.plot", { role: "img", "aria-label": `${title} over time` }, this.#canvas, this.#tooltip);
    this.element = h("section.card.chart", { "aria-label": title }, h("header", h("h2", title), this.#legend), plot);

    const observer = new ResizeObserver(() => this.#plot?.setSize(this.#size()));
    observer.observe(this.#canvas);
    // A canvas does not follow the theme by itself. The style sheet makes a change of theme a transition.
    plot.addEventListener("transitionend", () => this.#plot?.redraw(false, true));
    signal.addEventListener("abort", () => {
      observer.disconnect();
      this.#plot?.destroy();
    });
  }

  /** `starts` are those of the buckets, in seconds since 1970. A series has a `label`, a `colour` and `values`. */
  show({ starts, step, series }) {
    const colours = (all) => all?.map((each) => each.colour).join();
    const hasSameSeries = colours(series) === colours(this.#data?.series);
    this.#data = { starts, step, series };
    show(
      this.#legend,
      series.map(({ label, colour }) => h("span", { title: label }, swatch(colour), h("bdi.clipped", label))),
    );
    if (hasSameSeries) {
      this.#plot.setData(this.#columns());
    } else {
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#options(), this.#columns(), this.#canvas);
      this.#plot.over.addEventListener("click", () => this.#open(this.#plot.cursor.idx));
    }
  }

  #size() {
    return { width: this.#canvas.clientWidth, height: HEIGHT };
  }

  /** Each bar of a stack rises from zero to its sum with those below it. The tallest is drawn first. */
  #columns() {
    const { starts, step, series } = this.#data;
    const columns = [];
    for (const { values } of series) {
      const below = this.stacked ? columns.at(-1) : null;
      columns.push(below ? values.map((value, index) => value + below[index]) : values);
    }
    const middles = starts.map((start) => start + step / 2);
    return [middles, ...columns.toReversed()];
  }

  #options() {
    const text = () => getComputedStyle(this.#legend).color;
    const line = () => getComputedStyle(this.element).borderTopColor;
    const axis = { stroke: text, font: AXIS_FONT, ticks: { show: false } };
    const valueAxis = {
      ...axis,
      size: 64,
      grid: { stroke: line, width: 1 },
      filter: (_, values) => values.map((value) => (this.wholeNumbers && value % 1 ? null : value)),
      values: (_, values) => values.map((value) => (value == null ? "" : this.format(value))),
    };
    const timeAxis = { ...axis, size: 28, space: 72, grid: { show: false }, values: (_, times) => this.#ticks(times) };
    return {
      ...this.#size(),
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
      scales: {
        x: { range: () => [this.#data.starts[0], this.#data.starts.at(-1) + this.#data.step] },
        y: { range: (_, lowest, highest) => [0, 1.1 * highest || 1] },
      },
      axes: [timeAxis, valueAxis],
      series: [{}, ...this.#data.series.map((_, index) => this.#seriesOptions(index)).toReversed()],
      hooks: { setCursor: [(plot) => this.#point(plot.cursor)] },
    };
  }

  #seriesOptions(index) {
    const colour = () => getComputedStyle(this.#legend.querySelectorAll(".swatch")[index]).backgroundColor;
    if (this.stacked) {
      return { fill: colour, width: 0, paths: uPlot.paths.bars({ size: [0.8, 40] }), points: { show: false } };
    }
    // A value between two gaps has no line, so each value gets a dot.
    return { stroke: colour, width: 1.5, points: { show: true, size: 4, fill: colour } };
  }

  #ticks(times) {
    const isByDay = this.#data.step * this.#data.starts.length > DAY_SECONDS;
    const parts = isByDay ? { month: "short", day: "numeric" } : { timeStyle: "short" };
    const labels = times.map((time) => new Date(1000 * time).toLocaleString([], parts));
    return labels.map((label, index) => (label === labels[index - 1] ? "" : label));
  }

  /** Shows the values of the bucket under the pointer, on the side of the chart that the pointer is not on. */
  #point({ idx: index }) {
    this.#tooltip.hidden = index == null;
    if (index == null) return;
    const { starts, step, series } = this.#data;
    const times = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "numeric", minute: "numeric" });
    const line = ({ label, colour, values }) => {
      const text = values[index] == null ? "–" : this.format(values[index]);
      return h("div", swatch(colour), h("bdi.clipped", label), h("b", text));
    };
    this.#tooltip.dataset.side = index < starts.length / 2 ? "right" : "left";
    const span = times.formatRange(1000 * starts[index], 1000 * (starts[index] + step));
    show(this.#tooltip, h("h3", span), series.map(line));
  }

  #open(index) {
    if (index != null) location.hash = this.hrefOf(index);
  }
}
