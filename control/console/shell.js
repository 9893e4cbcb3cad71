// The frame around every page: navigation, the namespace, and word of a server that is away.

import { addressOf, here } from "./address.js";
import { get, reachability, signOut } from "./api/client.js";
import { poll } from "./api/poll.js";
import { buildPage, buildsPage } from "./pages/builds.js";
import { canariesPage } from "./pages/canaries.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { functionPage } from "./pages/function/page.js";
import { newFunctionPage } from "./pages/new-function.js";
import { overviewPage } from "./pages/overview.js";
import { routesPage } from "./pages/routes.js";
import { triggersPage } from "./pages/triggers.js";
import { h, sync } from "./ui/dom.js";
import { icon } from "./ui/icons.js";
import { button, empty, heading } from "./ui/parts.js";
import { themeButton } from "./ui/theme.js";

/** @import { Environment, Figures, ServerInfo, Visit } from "./api/types.js" */

const SECTIONS = /** @type {const} */ ([
  ["functions", "Functions", overviewPage],
  ["routes", "Routes", routesPage],
  ["canaries", "Canaries", canariesPage],
  ["builds", "Builds", buildsPage],
  ["triggers", "Triggers", triggersPage],
  ["dead-letters", "Dead letters", deadLettersPage],
]);

/**
 * @param {string[]} parts
 * @param {Visit} visit
 */
function pageAt([section = "functions", namespace, name, tab = ""], visit) {
  if (section === "functions" && name) return functionPage({ namespace, name }, tab, visit.signal);
  if (section === "functions" && namespace === "new") return newFunctionPage(visit);
  if (section === "builds" && name) return buildPage({ namespace, name }, visit.signal);
  const page = SECTIONS.find(([path]) => path === section)?.[2];
  const home = h("a", { href: addressOf([]) }, "Go to the functions");
  return page?.(visit) ?? [heading("Not found"), empty("functions", "There is no such page", home)];
}

/** @param {string} current */
function links(current = "functions") {
  return SECTIONS.map(([path, label]) => {
    const marks = { href: addressOf([path]), "aria-current": path === current && "page" };
    return h("a", marks, icon(path), h("span", {}, label));
  });
}

/** The API has no list of namespaces, so they are those with an environment or a function. */
async function namespaces(/** @type {AbortSignal} */ signal) {
  /** @type {[Environment[], Figures[]]} */
  const [environments, figures] = await Promise.all([
    get("/v2/environments", {}, signal),
    get("/v2/figures", {}, signal).catch(() => []),
  ]);
  return [...environments.map((one) => one.metadata), ...figures].map((one) => one.namespace);
}

/** @param {AbortSignal} signal */
function namespacePicker(signal) {
  let known = ["default"];
  const select = h("select", {
    onchange() {
      location.hash = addressOf(here().parts.slice(0, 1), select.value);
    },
  });
  function draw() {
    const { namespace } = here();
    const names = [...new Set(["", namespace, ...known])].sort();
    const option = (/** @type {string} */ name) =>
      h("option", { value: name, "data-key": name }, name || "All namespaces");
    sync(select, names.map(option));
    select.value = namespace;
  }
  poll(signal, 30, namespaces, (found) => {
    known = ["default", ...found];
    draw();
  });
  addEventListener("hashchange", draw, { signal });
  draw();
  return h("label", { class: "picker" }, h("span", {}, "Namespace"), select);
}

/** @param {AbortSignal} signal */
function awayBanner(signal) {
  const banner = h("div", { class: "away", role: "status" });
  const text = "The server does not answer. What you see may be out of date. Trying again…";
  reachability.addEventListener("away", () => sync(banner, text), { signal });
  reachability.addEventListener("back", () => sync(banner), { signal });
  return banner;
}

/** @param {AbortSignal} signal */
function versionLine(signal) {
  const line = h("p", { class: "version" });
  const draw = (/** @type {ServerInfo} */ info) =>
    sync(line, `${info.version} on ${info.kubernetes ? "Kubernetes" : "one machine"}`);
  // This also finds out that the server is back, on a page that asks for nothing else.
  poll(signal, 5, (signal) => get("/", {}, signal), draw);
  return line;
}

/** @param {AbortSignal} signal Ends all that the console does. */
export function shell(signal) {
  const nav = h("nav", { "aria-label": "Sections" });
  const main = h("main", { tabindex: -1 });
  let page = new AbortController();
  function navigate() {
    page.abort();
    page = new AbortController();
    const { parts, namespace } = here();
    const [wasTab, wasPicker] = [".tabs a", ".picker select"].map((selector) =>
      document.activeElement?.matches(selector),
    );
    sync(nav, links(parts[0]));
    main.replaceChildren(...pageAt(parts, { namespace, signal: page.signal }));
    document.title = `${main.querySelector("h1")?.textContent} · Fissile`;
    const tab = main.querySelector(".tabs [aria-current]");
    if (wasTab && tab instanceof HTMLElement) tab.focus();
    else if (!wasPicker) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  addEventListener("hashchange", navigate, { signal });
  signal.addEventListener("abort", () => page.abort());
  navigate();

  const skip = (/** @type {Event} */ event) => {
    event.preventDefault();
    main.focus();
  };
  const logo = h("img", { src: "logo.svg", alt: "" });
  const leave = button([icon("sign-out"), h("span", {}, "Sign out")], signOut, "quiet");
  return h(
    "div",
    { class: "shell" },
    h("a", { class: "skip", href: "#/", onclick: skip }, "Skip to the content"),
    h(
      "header",
      { class: "side" },
      h("a", { class: "brand", href: "#/" }, logo, h("span", {}, "Fissile")),
      namespacePicker(signal),
      nav,
      h("div", { class: "account" }, themeButton(), leave, versionLine(signal)),
    ),
    h("div", { class: "content" }, awayBanner(signal), main),
  );
}
