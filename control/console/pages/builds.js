// The packages that are built from a source, and one build's log.

import { addressOf, commandFor } from "../address.js";
import { get, hasReason, post } from "../api/client.js";
import { pause, whileVisible } from "../api/poll.js";
import { followBuild } from "../api/streams.js";
import { hasKeptBuild, isGiven } from "../code/file.js";
import { h, sync } from "../ui/dom.js";
import { messageOf } from "../ui/format.js";
import { ask } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { aside, button, card, empty, facts, heading, notice, when } from "../ui/parts.js";
import { buildLog, withoutColours } from "../ui/scroller.js";
import { stateBadge } from "../ui/status.js";
import { Listing, fullName } from "../ui/table.js";
import { named } from "./list.js";

/** @import { Name, Package, Visit } from "../api/types.js" */
/** @import { Column } from "../ui/table.js" */

const RETRY_MS = 2000;

/** @param {Package} one */
const isBuilt = ({ spec, status }) => isGiven(spec.source) && status?.buildstatus !== "none";
/** @param {Package} one */
const stateOf = ({ status }) => status?.buildstatus || "pending";
/** @param {Package} one */
const changed = ({ metadata, status }) =>
  status?.lastUpdateTimestamp ?? metadata.creationTimestamp ?? "";

/** @type {Column<Package>[]} */
const COLUMNS = [
  {
    title: "Package",
    kind: "wide",
    order: ({ metadata }) => metadata.name,
    cell({ metadata }) {
      const href = addressOf(["builds", metadata.namespace, metadata.name]);
      return named(metadata, h("a", { href }, metadata.name));
    },
  },
  { title: "State", cell: (one) => stateBadge(stateOf(one)), order: stateOf },
  { title: "Environment", cell: ({ spec }) => spec.environment.name },
  { title: "Changed", cell: (one) => when(changed(one)), order: changed },
];

/** @param {Visit} visit */
export function buildsPage({ namespace, signal }) {
  const textOf = (/** @type {Package} */ one) => `${fullName(one)} ${one.spec.environment.name}`;
  const listing = new Listing("builds", textOf, () => list.redraw());
  /** @param {Package[]} all */
  function view(all) {
    const built = all.filter(isBuilt).sort((a, b) => changed(b).localeCompare(changed(a)));
    if (built.length) {
      return card("All builds", listing.searchBox(), listing.table(COLUMNS, built, fullName));
    }
    const advice = "Code is built if it must be compiled, or lists dependencies.";
    const create = commandFor("fn create --name hello --env go --code hello.go");
    return empty("builds", "No builds yet", advice, create);
  }
  const list = live(signal, 2, (signal) => get("/v2/packages", { namespace }, signal), view);
  const about = "Packages that are built from their source.";
  return [heading("Builds", { about }), list.element];
}

/**
 * @param {Name} name
 * @param {AbortSignal} signal
 */
function logCard(name, signal) {
  const [output, outcome] = [buildLog(), h("div", { class: "stack" })];
  output.explain("Nothing printed.");
  const restart = whileVisible(signal, async (signal) => {
    while (!signal.aborted) {
      output.clear();
      sync(outcome);
      try {
        return await followBuild(name, output.add, signal);
      } catch (error) {
        if (hasReason(error, "BuildFailed")) {
          const cause = withoutColours(messageOf(error));
          return sync(outcome, notice("bad", "The build failed.", cause));
        }
        await pause(RETRY_MS, signal);
      }
    }
  });
  return { element: card("Log", null, outcome, output.element), restart };
}

/**
 * @param {Name} name
 * @param {AbortSignal} signal
 */
export function buildPage(name, signal) {
  const [path, { namespace }] = [`/v2/packages/${name.name}`, name];
  const log = logCard(name, signal);
  /** Tells one build from the next, so that the log follows whoever starts one. */
  let seen = "";

  async function rebuild() {
    const content = "If the build succeeds, the package's functions roll to what it gives.";
    const question = { title: "Build it again?", content, verb: "Rebuild", kind: "primary" };
    await ask(question, () => post(`${path}/build`, { namespace, force: "true" }));
    summary.reload();
  }
  /** @param {Package} one */
  function view(one) {
    const isUnderway = ["pending", "running"].includes(stateOf(one));
    const build = isUnderway ? "underway" : `${changed(one)} ${one.metadata.generation}`;
    if (seen && seen !== "underway" && seen !== build) log.restart();
    seen = build;
    log.element.hidden = !isBuilt(one);
    const unbuilt = hasKeptBuild(one) ? "It keeps an earlier build." : "Its code needs no build.";
    const about = facts({
      State: isBuilt(one) ? stateBadge(stateOf(one)) : aside(unbuilt),
      Environment: one.spec.environment.name,
      Command: one.spec.buildcmd && h("code", {}, one.spec.buildcmd),
      Changed: when(changed(one)),
    });
    return card("Package", isBuilt(one) && button("Rebuild", rebuild), about);
  }
  const summary = live(signal, 1, (signal) => get(path, { namespace }, signal), view);
  const above = [h("a", { href: addressOf(["builds"]) }, "Builds"), ` / ${namespace}`];
  return [heading(name.name, { above }), summary.element, log.element];
}
