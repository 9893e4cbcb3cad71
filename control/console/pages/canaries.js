// Canaries, step by step.

import { commandFor } from "../address.js";
import { get, update } from "../api/client.js";
import { poll } from "../api/poll.js";
import { h } from "../ui/dom.js";
import { capitalized, clock } from "../ui/format.js";
import { ask } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { aside, button, card, empty, facts, functionLink, heading, meter } from "../ui/parts.js";
import { stateBadge } from "../ui/status.js";
import { Listing, fullName } from "../ui/table.js";
import { newestFirst } from "./list.js";

/** @import { Canary, Route, Step, Target, Visit } from "../api/types.js" */

const CANARIES = "/v2/canaryconfigs";
const ABORT = "fissile/abort";

/**
 * One from `--canary` shares out all calls of a function, and has no route.
 * @param {Canary} canary
 */
function isOfFunction({ metadata }) {
  return metadata.annotations?.["fissile/canary-of"] === "function";
}

/**
 * What it moves, and the function whose versions its sides are, if they are.
 * @param {Canary} canary
 * @param {Target} [target] Its route's.
 */
function subjectOf(canary, target) {
  const { trigger, oldfunction } = canary.spec;
  if (isOfFunction(canary)) return { owner: oldfunction, about: { Function: oldfunction } };
  return { owner: target?.alias && target.name, about: { Route: trigger, Alias: target?.alias } };
}

/**
 * That of its status, unless that is of a spec that has since changed.
 * @param {Canary} canary
 */
function stateOf({ metadata, status }) {
  const isCurrent = [0, metadata.generation].includes(status?.observedGeneration ?? 0);
  return (isCurrent && status?.status) || "pending";
}

/** @param {Canary} canary */
function abort({ metadata, spec }) {
  /** @param {Canary} current */
  function mark(current) {
    if (stateOf(current) !== "pending") throw new Error("The canary has already ended.");
    (current.metadata.annotations ??= {})[ABORT] = "true";
  }
  const content = `The calls that ${spec.newfunction} gets go back to ${spec.oldfunction}.`;
  const question = { title: `Abort ${metadata.name}?`, content, verb: "Abort the canary" };
  return ask(question, () => update(CANARIES, metadata, mark));
}

/** @param {Step} step */
function taken({ time, weight, reason }) {
  const moment = h("time", { datetime: time, title: time }, clock(time));
  const parts = [h("b", {}, `${weight}%`), h("span", {}, capitalized(reason)), moment];
  return h("li", { class: weight ? "good" : "bad" }, parts);
}

/**
 * @param {Canary} canary
 * @param {Target | undefined} target Its route's.
 * @param {() => void} changed
 */
function canaryCard(canary, target, changed) {
  const { metadata, spec, status: { steps = [], message = "" } = {} } = canary;
  const [state, last] = [stateOf(canary), steps.at(-1)];
  const [isRunning, weight] = [state === "pending", last?.weight ?? 0];
  const { owner, about } = subjectOf(canary, target);
  /** @type {(name: string, percent: number) => HTMLElement} */
  const side = (name, percent) => {
    const callee = owner && owner !== name ? `${owner}:${name}` : name;
    return h("div", {}, h("b", {}, `${percent}%`), functionLink(metadata.namespace, callee));
  };
  const sides = [side(spec.newfunction, weight), side(spec.oldfunction, 100 - weight)];
  const settings = facts({
    ...about,
    Namespace: metadata.namespace,
    Pace: `${spec.weightincrement || 20} points a step, at least ${spec.duration || "2m"} apart`,
    Tolerates: `${spec.failurethreshold ?? 0}% of calls failing`,
  });
  const shares = [h("div", { class: "sides" }, sides), meter(weight)];
  const split = h("div", { class: "stack" }, shares, settings);
  const now = message && message !== last?.reason && h("span", {}, capitalized(message));
  const latest = now && h("li", { class: isRunning ? "busy" : "plain" }, h("b", {}, "Now"), now);
  const story = h("ol", { class: "steps", "aria-label": "Steps" }, steps.map(taken), latest);
  const isAborting = isRunning && metadata.annotations?.[ABORT] === "true";
  const stop = button("Abort", () => abort(canary).then(changed), "danger");
  const action = isAborting ? aside("Aborting…") : isRunning && stop;
  const beside = [stateBadge(isRunning ? "running" : state), action];
  const element = card(metadata.name, beside, h("div", { class: "canary" }, split, story));
  element.dataset.key = fullName(canary);
  return element;
}

function firstSteps() {
  return empty(
    "canaries",
    "No canaries yet",
    "Update a function as a canary, and its new code gets the traffic in steps.",
    commandFor("fn update --name hello --code hello.py --canary"),
  );
}

/** @param {Visit} visit */
export function canariesPage({ namespace, signal }) {
  const textOf = (/** @type {Canary} */ canary) =>
    [fullName(canary), canary.spec.newfunction, canary.spec.oldfunction].join(" ");
  const listing = new Listing("canaries", textOf, () => list.redraw(), 10);
  /** @type {Map<string, Target>} */
  let targets = new Map();
  const targetOf = (/** @type {Canary} */ { metadata, spec }) =>
    targets.get(`${metadata.namespace}/${spec.trigger}`);
  /** @type {(page: Canary[]) => HTMLElement[]} */
  const cards = (page) => page.map((one) => canaryCard(one, targetOf(one), list.reload));
  /** @param {Canary[]} all */
  function view(all) {
    if (!all.length) return firstSteps();
    const search = all.length > listing.pageSize && listing.searchBox();
    return [search, listing.page(newestFirst(all), cards)];
  }
  const list = live(signal, 1, (signal) => get(CANARIES, { namespace }, signal), view);
  /** @param {Route[]} routes */
  function noteTargets(routes) {
    targets = new Map(routes.map((route) => [fullName(route), route.spec.functionref]));
    list.redraw();
  }
  poll(signal, 4, (signal) => get("/v2/triggers/http", { namespace }, signal), noteTargets);
  const about = "Traffic moves to new code in steps, and moves back if it fails.";
  return [heading("Canaries", { about }), list.element];
}
