// All functions, and what they are doing now.

import { addressOf, commandFor } from "../address.js";
import { get } from "../api/client.js";
import { poll } from "../api/poll.js";
import { h } from "../ui/dom.js";
import { amount, duration, plural } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { live } from "../ui/live.js";
import { aside, badge, card, empty, functionLink, heading } from "../ui/parts.js";
import { phaseOf, stateBadge } from "../ui/status.js";
import { Listing, fullName } from "../ui/table.js";
import { historyCharts } from "./history.js";
import { named } from "./list.js";

/** @import { Figures, Fn, Readings, Visit } from "../api/types.js" */
/** @import { Column } from "../ui/table.js" */

/**
 * @param {string} title
 * @param {keyof Readings} reading
 * @param {typeof amount} format
 * @param {string} [tone] Of a value above 0.
 * @returns {Column<Figures>}
 */
function figure(title, reading, format, tone) {
  const cell = (/** @type {Figures} */ row) =>
    h("span", { class: row[reading] ? tone : "faint" }, format(row[reading]));
  return { title, kind: "figure", cell, order: (row) => row[reading] ?? -1 };
}

const FIGURES = [
  figure("Rate/s", "rate", amount),
  figure("Errors/s", "errorRate", amount, "alarming bad"),
  figure("p50", "p50", duration),
  figure("p99", "p99", duration),
  figure("Instances", "instances", amount),
  figure("Backlog", "backlog", amount, "alarming warn"),
];

/** @param {Figures} row */
const keyOf = (row) => `${row.namespace}/${row.name}`;

function firstSteps() {
  return empty(
    "functions",
    "No functions yet",
    "Choose New function to write one here, or deploy a file from your terminal.",
    commandFor("env create --name python --image python"),
    commandFor("fn create --name hello --code hello.py --url /hello"),
  );
}

/** @param {Figures[]} all */
function totals(all) {
  const sum = (/** @type {"calls" | "errors"} */ total) =>
    all.reduce((sum, row) => sum + row[total], 0);
  const counts = [plural(all.length, "function"), plural(sum("calls"), "call")];
  return aside([...counts, plural(sum("errors"), "error")].join(" · "));
}

/** @param {Visit} visit */
export function overviewPage({ namespace, signal }) {
  /** @type {Map<string, string>} */
  let phases = new Map();
  const phase = (/** @type {Figures} */ row) => phases.get(keyOf(row)) ?? "";
  /** @type {Column<Figures>[]} */
  const columns = [
    {
      title: "Name",
      kind: "wide",
      cell: (row) => named(row, functionLink(row.namespace, row.name)),
      order: (row) => row.name,
    },
    {
      title: "State",
      cell: (row) => (phase(row) ? stateBadge(phase(row)) : badge("plain", "…")),
      order: phase,
    },
    ...FIGURES,
  ];
  const listing = new Listing("functions", keyOf, () => list.redraw());
  /** @param {Figures[]} all */
  function view(all) {
    if (!all.length) return firstSteps();
    const beside = [totals(all), listing.searchBox()];
    return card("All functions", beside, listing.table(columns, all, keyOf));
  }
  const list = live(signal, 2, (signal) => get("/v2/figures", { namespace }, signal), view);
  /** @param {Fn[]} functions */
  function notePhases(functions) {
    phases = new Map(functions.map((fn) => [fullName(fn), phaseOf(fn)]));
    list.redraw();
  }
  poll(signal, 4, (signal) => get("/v2/functions", { namespace }, signal), notePhases);

  const target = { class: "button primary", href: addressOf(["functions", "new"]) };
  const actions = h("a", target, icon("add"), "New function");
  const about = "The charts show the whole install.";
  return [heading("Functions", { about, actions }), historyCharts(undefined, signal), list.element];
}
