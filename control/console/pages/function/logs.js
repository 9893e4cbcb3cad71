// What a function prints, as it prints it.

import { hasReason, request } from "../../api/client.js";
import { pause, whileVisible } from "../../api/poll.js";
import { lines } from "../../api/streams.js";
import { h, sync } from "../../ui/dom.js";
import { clock, messageOf, plural } from "../../ui/format.js";
import { VERBATIM } from "../../ui/forms.js";
import { badge, button, card, notice } from "../../ui/parts.js";
import { MOST_LINES, scroller, withoutColours } from "../../ui/scroller.js";

/** @import { LogRecord, Name } from "../../api/types.js" */

const RETRY_MS = 2000;
const TYPING_MS = 250;
const ORIGIN_WIDTH = 8;
const LEVELS = [
  ["", "All levels"],
  ["info", "Info and worse"],
  ["warn", "Warnings and errors"],
  ["error", "Errors"],
];

/**
 * The end of the instance's name, after the version's number if it ran one.
 * @param {string} instance
 * @param {string} [version]
 */
function origin(instance, version) {
  const number = version ? `${version.split("-").at(-1)} ` : "";
  const title = version ? `${instance}@${version}` : instance;
  const end = instance.slice(-Math.max(ORIGIN_WIDTH - number.length, 1));
  return h("span", { class: "instance", title }, number + end);
}

/**
 * @param {string} json
 * @param {(requestId: string) => void} choose
 */
function logLine(json, choose) {
  /** @type {LogRecord} */
  const { time, instance, version, text, requestId, level, dropped } = JSON.parse(json);
  // Out of the tab order, which would otherwise have a stop for each line.
  const marks = { type: "button", class: "request", tabindex: -1 };
  const title = `Show only request ${requestId}`;
  const id =
    requestId &&
    h("button", { ...marks, title, onclick: () => choose(requestId) }, requestId.slice(0, 8));
  return h(
    "div",
    { class: "log-line", "data-level": level },
    dropped ? h("em", {}, `${plural(dropped, "record")} dropped`) : null,
    h("time", { datetime: time, title: time }, clock(time)),
    origin(instance, version),
    id,
    level && h("span", { class: "level" }, level),
    h("span", { class: "text" }, withoutColours(text)),
  );
}

/**
 * Taken from the JSON itself, since a sequence is too large for a number.
 * @param {string} json
 */
function sequenceOf(json) {
  return BigInt(/"sequence":(\d+)/.exec(json)?.[1] ?? 0);
}

/**
 * @param {Name} name
 * @param {AbortSignal} signal
 */
export function logsCard({ namespace, name }, signal) {
  const output = scroller("Log lines", (/** @type {string} */ json) => logLine(json, showRequest));
  const [state, problem] = [h("span", { role: "status" }), h("div", { class: "stack" })];
  let [after, isPaused, typing] = [0n, false, 0];
  let wanted = { filter: "", requestId: "", level: "" };

  /** @param {AbortSignal} signal */
  async function follow(signal) {
    const query = { namespace, ...wanted, count: MOST_LINES, after: after ? String(after) : "" };
    const response = await request("GET", `/v2/functions/${name}/logs/follow`, { query, signal });
    sync(state, badge("good", "Live"));
    sync(problem);
    const silent = "Nothing printed yet. What the function writes appears here at once.";
    output.explain(Object.values(wanted).some(Boolean) ? "No record matches." : silent);
    for await (const batch of lines(response)) {
      if (signal.aborted || !batch.length) continue;
      after = sequenceOf(batch[batch.length - 1]);
      output.add(...batch.slice(-MOST_LINES));
    }
  }
  const restart = whileVisible(signal, async (signal) => {
    if (isPaused) return sync(state, badge("plain", "Paused"));
    while (!signal.aborted) {
      sync(state, badge("busy", "Connecting"));
      await follow(signal).catch((error) => {
        const isTold = signal.aborted || hasReason(error, "Away") || error instanceof TypeError;
        if (!isTold) sync(problem, notice("bad", messageOf(error)));
      });
      if (!signal.aborted) sync(state, badge("busy", "Connecting"));
      await pause(RETRY_MS, signal);
    }
  });

  /** @param {boolean} pauses */
  function setPaused(pauses) {
    isPaused = pauses;
    sync(pauser, isPaused ? "Resume" : "Pause");
    restart();
  }
  function refilter() {
    clearTimeout(typing);
    wanted = { filter: search.value, requestId: idSearch.value.trim(), level: level.value };
    after = 0n;
    output.clear();
    setPaused(false);
  }
  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(refilter, TYPING_MS);
  }
  /** @param {string} requestId All of its records are shown. */
  function showRequest(requestId) {
    [search.value, idSearch.value, level.value] = ["", requestId, ""];
    refilter();
  }
  /** @type {(label: string, placeholder: string) => HTMLInputElement} */
  const box = (label, placeholder) =>
    h("input", { ...VERBATIM, "aria-label": label, placeholder, type: "search", oninput });
  const [search, idSearch] = [box("Filter", "Filter by text"), box("Request id", "Request id")];
  const options = LEVELS.map(([value, label]) => h("option", { value }, label));
  const level = h("select", { "aria-label": "Level", onchange: refilter }, options);
  const pauser = button("Pause", () => setPaused(!isPaused));
  output.element.classList.add("tall");
  return card("Logs", [state, search, idSearch, level, pauser], problem, output.element);
}
