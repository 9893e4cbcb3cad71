// A function's charts, instances, routes and settings.

import { addressOf, commandFor } from "../../address.js";
import { functionOf } from "../../api/callees.js";
import { get } from "../../api/client.js";
import { packageOf } from "../../code/deploy.js";
import { h } from "../../ui/dom.js";
import { plural } from "../../ui/format.js";
import { live } from "../../ui/live.js";
import { aside, badge, card, command, facts, printed, remark, when } from "../../ui/parts.js";
import { Listing, fullName } from "../../ui/table.js";
import { historyCharts } from "../history.js";
import { MATCH, STATE, TRAFFIC, pathOf, sharesOf } from "../routes.js";

/** @import { Fn, Instance, Name, Route } from "../../api/types.js" */
/** @import { Column } from "../../ui/table.js" */

const PAGE = 10;
const ROUTES = [MATCH, TRAFFIC, STATE];

/** @type {Column<Instance>[]} */
const INSTANCES = [
  { title: "Name", kind: "wide", cell: ({ name }) => h("code", {}, name) },
  { title: "State", cell: ({ state }) => badge(state === "Running" ? "good" : "warn", state) },
  {
    title: "Revision",
    kind: "wide",
    cell: ({ version, revision }) => h("code", {}, version || revision.slice(0, 8)),
  },
  { title: "Place", cell: ({ pid, address }) => (pid ? `Process ${pid}` : address) },
];

/**
 * @param {Name} name
 * @param {AbortSignal} signal
 */
function instancesCard({ namespace, name }, signal) {
  const keyOf = (/** @type {Instance} */ instance) => instance.name;
  const listing = new Listing("instances", keyOf, () => list.redraw(), PAGE);
  /** @param {Instance[]} all */
  function view(all) {
    if (!all.length) return card("Instances", null, remark("None runs now. A request starts one."));
    const count = aside(plural(all.length, "instance"));
    return card("Instances", count, listing.table(INSTANCES, all, keyOf));
  }
  const path = `/v2/functions/${name}/pods`;
  const list = live(signal, 2, (signal) => get(path, { namespace }, signal), view);
  return list.element;
}

/**
 * @param {Name} name
 * @param {AbortSignal} signal
 */
function routesCard({ namespace, name }, signal) {
  const listing = new Listing("routes", pathOf, () => list.redraw(), PAGE);
  /** @param {Route[]} all */
  function view(all) {
    const own = all.filter((route) => sharesOf(route).some((to) => functionOf(to.name) === name));
    if (own.length) return card("Routes", null, listing.table(ROUTES, own, fullName));
    const create = commandFor(`route create --function ${name} --url /${name}`, namespace);
    return card("Routes", null, remark("No route leads here. This makes one:"), command(create));
  }
  const list = live(signal, 5, (signal) => get("/v2/triggers/http", { namespace }, signal), view);
  return list.element;
}

/** @param {Fn} fn */
function settingsCard(fn) {
  const { metadata, spec, status } = fn;
  const strategy = spec.InvokeStrategy?.ExecutionStrategy;
  const executor = strategy?.ExecutorType || "poolmgr";
  const isPooled = executor === "poolmgr";
  const [least, most] = isPooled
    ? [status?.provisionedTarget ?? 0, spec.concurrency || 500]
    : [strategy?.MinScale ?? 0, strategy?.MaxScale || 1];
  const code = packageOf(fn);
  const href = addressOf(["builds", code.namespace, code.name]);
  const settings = {
    Environment: spec.environment?.name,
    Executor: executor,
    Instances: `${least} to ${most}`,
    "Requests in each": isPooled && (spec.requestsPerPod || 1),
    "Time limit": `${spec.functionTimeout || 60} s`,
    "Entry point": spec.package?.functionName,
    Package: code.name && h("a", { href }, code.name),
    Created: when(metadata.creationTimestamp),
    "Last fault": status?.lastFault && printed(status.lastFault),
  };
  return card("Settings", null, facts(settings));
}

/**
 * @param {Name} name
 * @param {AbortSignal} signal
 */
export function summary(name, signal) {
  const load = (/** @type {AbortSignal} */ signal) =>
    get(`/v2/functions/${name.name}`, { namespace: name.namespace }, signal);
  const lists = h("div", { class: "stack" }, instancesCard(name, signal), routesCard(name, signal));
  const settings = live(signal, 5, load, settingsCard).element;
  return [historyCharts(name, signal), h("div", { class: "columns" }, lists, settings)];
}
