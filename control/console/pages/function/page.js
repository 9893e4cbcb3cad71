// One function: its state, and a tab for each thing to do with it.

import { addressOf } from "../../address.js";
import { get } from "../../api/client.js";
import { h } from "../../ui/dom.js";
import { live } from "../../ui/live.js";
import { aside, heading, notice } from "../../ui/parts.js";
import { faultsOf, phaseOf, stateBadge } from "../../ui/status.js";
import { codeCard } from "./code.js";
import { logsCard } from "./logs.js";
import { summary } from "./summary.js";
import { testCard } from "./test.js";

/** @import { Fn, Name } from "../../api/types.js" */

const TABS = { "": "Overview", code: "Code and test", logs: "Logs" };
/** @type {Record<string, string>} */
const MEANINGS = {
  Building: "It waits for its package's build.",
  Deployed: "The next request starts an instance.",
  Available: "An instance serves it.",
};

/**
 * @param {Fn} fn
 * @param {boolean} withCause
 */
function state(fn, withCause) {
  const phase = phaseOf(fn);
  const fallback = fn.status?.lastGood ? "The last good revision serves." : "Nothing serves it.";
  const line = h("p", { class: "row" }, stateBadge(phase), aside(MEANINGS[phase] ?? fallback));
  const faults = faultsOf(fn).filter(({ type }) => type !== "Provisioned");
  const cause = withCause && phase === "Failed" && faults.find(({ message }) => message);
  return [line, cause && notice("bad", "Its newest revision does not work.", cause.message)];
}

/**
 * @param {Name} name
 * @param {string} tab
 * @param {AbortSignal} signal
 */
export function functionPage(name, tab, signal) {
  const { namespace } = name;
  const load = (/** @type {AbortSignal} */ signal) =>
    get(`/v2/functions/${name.name}`, { namespace }, signal);
  const status = live(signal, 2, load, (fn) => state(fn, tab !== "code"));
  const links = Object.entries(TABS).map(([path, label]) => {
    const href = addressOf(["functions", namespace, name.name, path].filter(Boolean));
    return h("a", { href, "aria-current": path === tab && "page" }, label);
  });
  function content() {
    if (tab === "logs") return [logsCard(name, signal)];
    if (tab !== "code") return summary(name, signal);
    const cards = [codeCard(name, signal, status.reload), testCard(name, signal)];
    return [h("div", { class: "columns" }, cards)];
  }
  const above = [h("a", { href: addressOf(["functions"]) }, "Functions"), ` / ${namespace}`];
  return [
    h("div", { class: "stack tight" }, heading(name.name, { above }), status.element),
    h("nav", { class: "tabs", "aria-label": "Function" }, links),
    ...content(),
  ];
}
