// The small pieces that pages are made of.

import { addressOf } from "../address.js";
import { functionOf } from "../api/callees.js";
import { h, svg } from "./dom.js";
import { ago } from "./format.js";
import { icon } from "./icons.js";

/** @import { Content } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"good" | "bad" | "warn" | "busy" | "plain"} Tone */

/**
 * @param {string} title
 * @param {{ above?: Content, about?: Content, actions?: Content }} more
 */
export function heading(title, { above, about, actions } = {}) {
  const crumbs = above && h("p", { class: "crumbs" }, above);
  const text = h("div", {}, crumbs, h("h1", {}, title), about && h("p", { class: "about" }, about));
  return h("div", { class: "heading" }, text, actions && h("div", { class: "row" }, actions));
}

/**
 * @param {string} title
 * @param {Content} beside
 * @param {Content[]} content
 */
export function card(title, beside, ...content) {
  const head = h("header", {}, h("h2", {}, title), beside && h("div", { class: "row" }, beside));
  return h("section", { class: "card", "aria-label": title, "data-key": title }, head, ...content);
}

/**
 * @param {Content} label
 * @param {(event: Event) => unknown} onclick
 * @param {"" | "primary" | "danger" | "quiet"} kind
 */
export function button(label, onclick, kind = "") {
  return h("button", { type: "button", class: `button ${kind}`, onclick }, label);
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text);
}

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {string} [detail] Shown as it was printed.
 */
export function notice(tone, title, detail) {
  const marks = { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" };
  return h("div", marks, h("p", {}, title), detail && printed(detail));
}

/** @param {string} text */
export function printed(text) {
  return h("pre", { class: "printed", tabindex: 0 }, text);
}

/** @param {string} text A command to paste into a shell. */
export function command(text) {
  /** @param {{ currentTarget: HTMLElement }} event */
  async function copy({ currentTarget }) {
    await navigator.clipboard.writeText(text);
    currentTarget.animate({ opacity: [0.1, 1] }, 500);
  }
  const marks = { type: "button", class: "button quiet", "aria-label": "Copy", onclick: copy };
  // Browsers have no clipboard for a page that is neither local nor HTTPS.
  const copier = isSecureContext && h("button", marks, icon("copy"));
  return h("div", { class: "command" }, h("code", {}, text), copier);
}

/**
 * @param {IconName} picture
 * @param {string} title
 * @param {Content} advice
 * @param {string[]} commands
 */
export function empty(picture, title, advice, ...commands) {
  const words = [h("h2", {}, title), h("p", {}, advice)];
  return h("div", { class: "empty" }, icon(picture), words, commands.map(command));
}

/** @param {Content[]} content A line in place of a card's content. */
export function remark(...content) {
  return h("p", { class: "remark" }, ...content);
}

export function loading() {
  return h("p", { class: "remark loading", role: "status" }, "Loading…");
}

/** @param {Record<string, Content>} named Those without a value are left out. */
export function facts(named) {
  const given = Object.entries(named).filter(([, value]) => value || value === 0);
  const pairs = given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", { class: "facts" }, pairs);
}

/** @param {Content[]} content */
export function aside(...content) {
  return h("small", {}, ...content);
}

/** @param {string | undefined} time */
export function when(time) {
  return h("time", { datetime: time, title: time }, ago(time));
}

/** @param {number} percent */
export function meter(percent) {
  const bar = svg("rect", { width: `${percent}%`, height: "100%" });
  return svg("svg", { class: "meter", "aria-hidden": "true" }, bar);
}

/**
 * @param {string} namespace
 * @param {string} callee An alias or a version leads to its function's page.
 */
export function functionLink(namespace, callee) {
  return h("a", { href: addressOf(["functions", namespace, functionOf(callee)]) }, callee);
}
