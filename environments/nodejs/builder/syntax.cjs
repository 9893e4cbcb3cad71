// Finds syntax errors in the user's files, and tells those that stop the function from strays.
//
// A build does not know the entry point, so it fails only if no likely one can load.
"use strict";

const path = require("node:path");
const { entriesOf, findEntry, TOOLING } = require("../runtime/entry-point.cjs");
const { LoadError } = require("../runtime/error-report.cjs");
const { isFile } = require("../runtime/manifest.cjs");
const { conceal } = require("./registry.cjs");
const { BuildError, warn } = require("./report.cjs");
const { Script } = require("./script.cjs");

const MAX_REPORTED = 10;
/** What lets `require` take other syntax, such as JSX. */
const COMPILER_HOOK = /require\.extensions|require\(["'](?!\.)[^"']*(register|jsx|tsx|pirates)/;

/** @typedef {InstanceType<typeof Script>} Parsed */
/** @typedef {Map<string, Parsed>} Scripts By file. */

/**
 * @param {string} project
 * @param {boolean} hasCompiler If so, a file that Node cannot parse is likely a source for that.
 */
async function checkProject(project, hasCompiler) {
  /** @type {Scripts} */
  const scripts = new Map(
    scriptsIn(project).map((file) => [file, new Script(file, path.relative(project, file))]),
  );
  const broken = [...scripts.values()].filter(({ error }) => error);
  if (broken.length === 0) return;

  const fatal = fatalScripts(project, scripts);
  if (fatal.length > 0) {
    const reports = fatal.slice(0, MAX_REPORTED).map((script) => script.describeError());
    throw new BuildError((await Promise.all(reports)).join("\n\n"));
  }
  if (hasCompiler) return;
  for (const script of broken.slice(0, MAX_REPORTED)) {
    warn(conceal(`${script.name} will fail if it is loaded:\n${await script.describeError()}`));
  }
  if (broken.length > MAX_REPORTED) {
    warn(`Files with syntax errors that are not shown: ${broken.length - MAX_REPORTED}.`);
  }
}

/**
 * What keeps the likely entry points from loading; nothing if one of them can.
 * @param {string} project
 * @param {Scripts} scripts
 */
function fatalScripts(project, scripts) {
  const fatal = [];
  for (const entry of likelyEntries(project, scripts)) {
    const loaded = [...reach(entry, scripts, (script) => script.certainImports())];
    const broken = loaded.filter(({ error }) => error);
    const compiles = loaded.some(({ error, text }) => !error && COMPILER_HOOK.test(text));
    if (broken.length === 0 || compiles) return [];
    fatal.push(...broken);
  }
  return [...new Set(fatal)];
}

/**
 * The default one, and every script with exports that is neither a part of it nor tooling.
 * @param {string} project
 * @param {Scripts} scripts
 */
function likelyEntries(project, scripts) {
  const exporting = [...scripts.values()].filter(({ text }) => /\bexports?\b/.test(text));
  if (isFile(path.join(project, "Procfile"))) return [];
  const file = defaultEntry(project)?.file;
  if (!file) return exporting;
  const main = scripts.get(file);
  // It is a link or a library, about which nothing is known.
  if (!main) return [];
  const parts = reach(main, scripts, (script) => script.mentions());
  const others = exporting.filter((script) => !parts.has(script) && !TOOLING.test(script.name));
  return [main, ...others.filter(({ error }) => !error)];
}

/** @param {string} project */
function defaultEntry(project) {
  try {
    return findEntry(project, "");
  } catch (error) {
    if (error instanceof LoadError) return undefined;
    throw error;
  }
}

/**
 * @param {Parsed} start
 * @param {Scripts} scripts
 * @param {(script: Parsed) => string[]} neighbours
 */
function reach(start, scripts, neighbours) {
  const found = new Set([start]);
  for (const script of found) {
    for (const file of neighbours(script)) found.add(scripts.get(file) ?? start);
  }
  return found;
}

/**
 * @param {string} folder
 * @returns {string[]}
 */
function scriptsIn(folder) {
  return entriesOf(folder).flatMap((entry) => {
    const file = path.join(folder, entry.name);
    if (entry.isDirectory()) return entry.name === "node_modules" ? [] : scriptsIn(file);
    return entry.isFile() && /\.[cm]?js$/.test(file) ? [file] : [];
  });
}

module.exports = { checkProject, defaultEntry };
