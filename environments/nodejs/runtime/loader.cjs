// Loads a package, which is one file or a folder, and gives the function that it exports.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");
const { findExport, findFile, isFile, loneFile, parseEntryPoint } = require("./entry-point.cjs");
const { LoadError, localize, showAs } = require("./error-report.cjs");
const { importUrl } = require("./import.cjs");
const { loadSingleFile } = require("./single-file.cjs");
const { readSource } = require("./source-text.cjs");
const { lacksPosition, locateInImports } = require("./syntax-error.cjs");

/** @typedef {import("./specialization.cjs").Specialization} Specialization */

/**
 * @param {Pick<Specialization, "location" | "entryPoint" | "fileName">} specialization
 * @returns {Promise<Function>}
 */
async function load({ location, entryPoint, fileName }) {
  if (!fs.existsSync(location)) throw new LoadError(`There is no package at ${location}.`);
  // Node names modules by their real paths.
  const real = fs.realpathSync.native(location);
  const { stem, name } = parseEntryPoint(entryPoint);

  const single = loneFile(real);
  if (single) {
    const shown = fileName || path.basename(location);
    const exported = await withoutExit(() => loadSingleFile(single, shown));
    // With one file to choose from, a bare word can only be meant for an export.
    return findExport(exported, name || (isExportedAlone(exported, stem) ? stem : ""), shown);
  }
  const { root, file } = findFile(real, stem);
  showAs(root + path.sep, "");
  return findExport(await withoutExit(() => importFile(file)), name, path.relative(root, file));
}

/**
 * @param {any} exported
 * @param {string} name
 */
function isExportedAlone(exported, name) {
  if (typeof exported.default === "function") return false;
  return typeof (exported[name] ?? exported.default?.[name]) === "function";
}

/** @param {string} file */
async function importFile(file) {
  requireUtf8(file);
  try {
    return await importUrl(pathToFileURL(file).href);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    const located = lacksPosition(error) ? await locateInImports(file) : undefined;
    const culprit = (located ?? error.stack)?.match(/^(.+):\d+\n/)?.[1] ?? "";
    const culpritFile = culprit.startsWith("file:") ? fileURLToPath(culprit) : culprit;
    if (culpritFile !== file && isFile(culpritFile)) requireUtf8(culpritFile);
    throw located ? new LoadError(localize(located)) : error;
  }
}

/** @param {string} file */
function requireUtf8(file) {
  const name = localize(file);
  if (readSource(file, name).wide) throw new LoadError(`${name} is UTF-16: save it as UTF-8.`);
}

/**
 * Turns `process.exit()` during `work` into an error, so that the user learns where it was.
 * @template T
 * @param {() => Promise<T>} work
 */
async function withoutExit(work) {
  const { exit } = process;
  let loading = true;
  // A module may keep this function for later, when it must really exit.
  process.exit = (code) => {
    if (loading) throw new Error(`process.exit(${code ?? ""}) was called while loading.`);
    return exit(code);
  };
  try {
    return await work();
  } finally {
    loading = false;
  }
}

module.exports = { load };
