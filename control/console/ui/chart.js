// A line chart of a time up to now. The pointer and the arrow keys read earlier values.

import { h, svg, sync } from "./dom.js";
import { clock } from "./format.js";

/**
 * @typedef {{ label: string, tone: string, values: (number | null)[] }} Line
 * @typedef {{ times: number[], lines: Line[], since: string }} Plot
 *   Its times are evenly spaced, in seconds, and `since` names the first.
 */

const HEIGHT = 100;

/**
 * The least round number that is not below a value, and whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * A line breaks where it has no value.
 * @param {Line} line
 * @param {number} top
 */
function draw({ tone, values }, top) {
  let [stroke, area] = ["", ""];
  values.forEach((value, x) => {
    if (value === null) return;
    const point = `${x} ${(HEIGHT * (1 - value / top)).toFixed(1)}`;
    const [isFirst, isLast] = [values[x - 1] == null, values[x + 1] == null];
    stroke += isFirst ? `M${point}h0` : `L${point}`;
    area += `${isFirst ? `M${x} ${HEIGHT}` : ""}L${point}${isLast ? `V${HEIGHT}z` : ""}`;
  });
  const shade = svg("path", { class: "area", d: area });
  return svg("g", { class: tone }, shade, svg("path", { class: "line", d: stroke }));
}

/**
 * @param {string} title
 * @param {(value: number | null) => string} format
 * @param {number} leastTop So that an idle function's chart has a scale too.
 */
export function chart(title, format, leastTop) {
  /** @type {Plot} */
  let plot = { times: [], lines: [], since: "" };
  /** @type {number | undefined} */
  let chosen;
  const [moment, legend] = [h("span", { class: "moment" }), h("dl", { class: "legend" })];
  const scale = h("div", { class: "scale", "aria-hidden": "true" });
  const span = h("div", { class: "span" });
  const picture = svg("svg", { preserveAspectRatio: "none", "aria-hidden": "true" });

  function redraw() {
    const last = plot.times.length - 1;
    if (last < 0) return;
    const at = chosen ?? last;
    const all = plot.lines.flatMap((line) => line.values.map(Number));
    const top = ceiling(Math.max(leastTop, ...all));
    const reading = (/** @type {Line} */ { label, tone, values }) =>
      h("div", { class: tone }, h("dt", {}, label), h("dd", {}, format(values[at])));
    sync(legend, plot.lines.map(reading));
    sync(moment, chosen !== undefined && clock(plot.times[at] * 1000));
    sync(span, [plot.since, "now"].map((text) => h("span", {}, text)));
    sync(scale, [top, top / 2, 0].map((value) => h("span", {}, format(value))));
    picture.setAttribute("viewBox", `0 0 ${last} ${HEIGHT}`);
    const rules = [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${last}`).join("");
    sync(
      picture,
      svg("path", { class: "rules", d: rules }),
      plot.lines.map((line) => draw(line, top)).reverse(),
      chosen !== undefined && svg("path", { class: "cursor", d: `M${at} 0V${HEIGHT}` }),
    );
  }

  /** @param {number} [index] */
  function choose(index) {
    chosen = index && Math.max(0, Math.min(Math.round(index), plot.times.length - 1));
    redraw();
  }
  /** @param {PointerEvent} event */
  function onpointermove({ clientX }) {
    const { left, width } = picture.getBoundingClientRect();
    choose(((clientX - left) / width) * (plot.times.length - 1));
  }
  /** @param {KeyboardEvent} event */
  function onkeydown({ key }) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) choose((chosen ?? plot.times.length - 1) + step);
  }
  const release = () => choose();

  const handlers = { onpointermove, onkeydown, onpointerleave: release, onblur: release };
  const element = h(
    "figure",
    { class: "card chart", tabindex: 0, "aria-label": title, ...handlers },
    h("figcaption", {}, h("h2", {}, title), moment),
    legend,
    h("div", { class: "plot" }, scale, picture, span),
  );
  /** @param {Plot} latest */
  function show(latest) {
    plot = latest;
    redraw();
  }
  return { element, show };
}
