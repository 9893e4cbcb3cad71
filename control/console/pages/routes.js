// The HTTP triggers, and how each shares out its requests.

import { commandFor } from "../address.js";
import { calleeOf } from "../api/callees.js";
import { get, update } from "../api/client.js";
import { h } from "../ui/dom.js";
import { ask, field } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { aside, button, card, empty, functionLink, heading, meter } from "../ui/parts.js";
import { readiness } from "../ui/status.js";
import { Listing, fullName } from "../ui/table.js";
import { named } from "./list.js";

/** @import { Route, Trigger, Visit } from "../api/types.js" */
/** @import { Column } from "../ui/table.js" */

const ROUTES = "/v2/triggers/http";

/** @param {Route} route */
export function pathOf({ spec }) {
  return `${spec.host ?? ""}${spec.prefix ? `${spec.prefix}…` : spec.relativeurl}`;
}

/** @param {Route | Trigger} trigger */
function isWeighted({ spec }) {
  return spec.functionref.type === "function-weights";
}

/** @param {Route | Trigger} trigger */
export function sharesOf(trigger) {
  const target = trigger.spec.functionref;
  const [name, functionweights = {}] = [calleeOf(target), target.functionweights];
  const weights = Object.entries(isWeighted(trigger) ? functionweights : { [name]: 1 });
  const total = weights.reduce((sum, [, weight]) => sum + weight, 0) || 1;
  return weights.map(([name, weight]) => {
    return { name, weight, percent: Math.round((1000 * weight) / total) / 10 };
  });
}

/** @param {Route | Trigger} trigger */
export function targets(trigger) {
  const link = (/** @type {string} */ name) => functionLink(trigger.metadata.namespace, name);
  const shares = sharesOf(trigger);
  if (!isWeighted(trigger)) return link(shares[0].name);
  const rows = shares.map(({ name, percent }) => {
    return [link(name), meter(percent), aside(`${percent}%`)];
  });
  return h("div", { class: "shares" }, rows);
}

/** @type {Column<Route>} */
export const MATCH = {
  title: "Path",
  kind: "wide",
  order: pathOf,
  cell(route) {
    const { method, methods = [], invocationMode } = route.spec;
    const words = new Set([...methods, method, invocationMode === "async" && "async"]);
    const tags = [...words].map((word) => word && h("span", { class: "tag" }, word));
    return h("div", { class: "row tight" }, h("code", { class: "name" }, pathOf(route)), tags);
  },
};
/** @type {Column<Route>} */
export const TRAFFIC = { title: "Functions", kind: "wide", cell: targets };
/** @type {Column<Route>} */
export const STATE = { title: "State", kind: "wide", cell: readiness };

/** @param {Route} route */
function editWeights(route) {
  const inputs = sharesOf(route).map(({ name, weight }) => {
    const limits = { min: 0, required: true };
    return { name, input: h("input", { type: "number", value: weight, ...limits }) };
  });
  /** @param {Route} current */
  function edit(current) {
    const names = sharesOf(current).map(({ name }) => name);
    if (names.length !== inputs.length || !inputs.every(({ name }) => names.includes(name))) {
      throw new Error("The route has other functions now. Open its weights again.");
    }
    const weights = inputs.map(({ name, input }) => [name, input.valueAsNumber]);
    current.spec.functionref.functionweights = Object.fromEntries(weights);
  }
  const content = [
    h("div", { class: "fields" }, inputs.map(({ name, input }) => field(name, input))),
    aside("Each gets its share of their sum. A canary on this route takes the change as a step."),
  ];
  const question = { title: `Weights of ${pathOf(route)}`, content, verb: "Save", kind: "primary" };
  return ask(question, () => update(ROUTES, route.metadata, edit));
}

/** @param {Visit} visit */
export function routesPage({ namespace, signal }) {
  /** @type {Column<Route>[]} */
  const columns = [
    MATCH,
    TRAFFIC,
    { title: "Name", kind: "wide", cell: (route) => aside(named(route.metadata)), order: fullName },
    STATE,
    {
      title: "Actions",
      kind: "actions",
      cell: (route) =>
        isWeighted(route) && button("Edit weights", () => editWeights(route).then(list.reload)),
    },
  ];
  const textOf = (/** @type {Route} */ route) =>
    [fullName(route), pathOf(route), ...sharesOf(route).map(({ name }) => name)].join(" ");
  const listing = new Listing("routes", textOf, () => list.redraw());
  /** @param {Route[]} all */
  function view(all) {
    if (all.length) {
      return card("All routes", listing.searchBox(), listing.table(columns, all, fullName));
    }
    const create = commandFor("route create --function hello --url /hello");
    return empty("routes", "No routes yet", "A route gives a function a public path.", create);
  }
  const list = live(signal, 2, (signal) => get(ROUTES, { namespace }, signal), view);
  const about = "Which requests reach which functions.";
  return [heading("Routes", { about }), list.element];
}
