// The four charts of a function, or of the whole install.

import { get, now } from "../api/client.js";
import { poll } from "../api/poll.js";
import { chart } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { amount, duration } from "../ui/format.js";

/** @import { Name, Point, Readings } from "../api/types.js" */
/** @typedef {[label: string, tone: string, reading: keyof Readings]} Series */
/** @typedef {{ label: string, seconds: number, step: number, refresh: number }} Range */

const FINE_STEP = 2;
/** @type {Range[]} */
const RANGES = [
  { label: "5 minutes", seconds: 300, step: FINE_STEP, refresh: FINE_STEP },
  { label: "1 hour", seconds: 3600, step: 60, refresh: 10 },
  { label: "1 day", seconds: 86_400, step: 60, refresh: 30 },
];
/** It outlasts a change of page. */
let chosen = RANGES[0];
/** @type {Readings} */
const IDLE = { rate: 0, errorRate: 0, p50: null, p99: null, instances: 0, backlog: 0 };

/** @type {[title: string, format: typeof amount, leastTop: number, ...Series[]][]} */
const CHARTS = [
  ["Requests a second", amount, 1, ["Rate", "first", "rate"]],
  ["Errors a second", amount, 1, ["Errors", "bad", "errorRate"]],
  ["Latency", duration, 0.001, ["p50", "third", "p50"], ["p99", "first", "p99"]],
  ["Capacity", amount, 2, ["Instances", "third", "instances"], ["Backlog", "second", "backlog"]],
];

/**
 * A reading for each step up to now. A point is of the time that it ends, and the server has none
 * for a time without traffic.
 * @param {Point[]} points
 * @param {Range} range
 */
function evenly(points, { seconds, step }) {
  const [present, newest] = [now() / 1000, points.at(-1)?.time ?? 0];
  const end = present - newest < 3 * FINE_STEP ? newest : present;
  const count = seconds / step;
  const times = Array.from({ length: count }, (_, index) => end - seconds + (index + 1) * step);
  let next = 0;
  const readings = times.map((time) => {
    while (points[next]?.time < time) next++;
    const point = points[next];
    // Fine points come a little unevenly.
    const length = Math.max(point?.seconds ?? step, 2 * FINE_STEP);
    return point && point.time - time < length ? point : IDLE;
  });
  return { times, readings };
}

/**
 * @param {Name | undefined} name
 * @param {AbortSignal} signal
 */
export function historyCharts(name, signal) {
  const charts = CHARTS.map(([title, format, leastTop]) => chart(title, format, leastTop));
  /** @param {Point[]} [points] None while they are not known. */
  function show(points) {
    const { times, readings } = evenly(points ?? [], chosen);
    CHARTS.forEach(([, , , ...series], index) => {
      const lines = series.map(([label, tone, reading]) => {
        return { label, tone, values: readings.map((one) => (points ? one[reading] : null)) };
      });
      charts[index].show({ times, lines, since: `${chosen.label} ago` });
    });
  }

  let polling = new AbortController();
  function start() {
    polling.abort();
    polling = new AbortController();
    chosen = RANGES[menu.selectedIndex];
    show();
    const query = { ...name, range: chosen.seconds };
    const load = (/** @type {AbortSignal} */ signal) => get("/v2/figures/history", query, signal);
    poll(AbortSignal.any([signal, polling.signal]), chosen.refresh, load, show, () => show());
  }
  const options = RANGES.map((range) => h("option", { selected: range === chosen }, range.label));
  const menu = h("select", { "aria-label": "Time range", onchange: start }, options);
  start();
  const all = h("div", { class: "charts" }, charts.map(({ element }) => element));
  return h("div", { class: "stack tight" }, h("div", { class: "row end" }, menu), all);
}
