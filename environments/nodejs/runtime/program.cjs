// The code that a load runs: a single file, a package's module, or what its start script names.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");
const { findEntry, loneFile, TYPESCRIPT } = require("./entry-point.cjs");
const { LoadError, localize, showAs } = require("./error-report.cjs");
const { importUrl } = require("./import.cjs");
const libraries = require("./libraries.cjs");
const { isFile } = require("./manifest.cjs");
const { loadSingleFile } = require("./single-file.cjs");
const { readSource } = require("./source-text.cjs");
const { lacksPosition, locateInImports } = require("./syntax-error.cjs");

/**
 * @typedef {object} Program
 * @property {string} file
 * @property {string} shown What the user calls the file.
 * @property {string} text
 * @property {string} name The export that is asked for, if any.
 * @property {string} word An entry point that may be an export's name.
 * @property {string} libraries Its `node_modules`.
 * @property {string} [directory] Where it works, if it is an app.
 * @property {import("./apps/start-script.cjs").Start} [start]
 * @property {() => Promise<any>} run Gives its exports, with `module.exports` as `default`.
 */

/**
 * @param {string} location
 * @param {{stem: string, name: string}} entryPoint
 * @param {string} fileName
 * @returns {Program}
 */
function findProgram(location, { stem, name }, fileName) {
  // Node names modules by their real paths.
  const real = fs.realpathSync.native(location);
  const single = loneFile(real);
  if (single) {
    const shown = fileName || path.basename(location);
    const source = readSource(single, shown);
    const run = () => loadSingleFile(single, shown, source);
    const { text } = source;
    return { file: single, shown, text, name, word: stem, libraries: libraries.FOLDER, run };
  }
  const { root, file: named, start } = findEntry(real, stem);
  showAs(root + path.sep, "");
  const file = fs.realpathSync.native(compiledFrom(named));
  return {
    ...{ file, name, start, word: "", shown: localize(named) },
    text: start?.isNext ? "" : readUtf8(file),
    libraries: path.join(root, "node_modules"),
    directory: start?.directory ?? root,
    async run() {
      if (start) await require("./apps/start-up.cjs").startUp(start, root);
      if (!start?.isNext) return importFile(file);
      await require("./apps/next.cjs").startNext(file);
      return {};
    },
  };
}

/**
 * The builder writes each TypeScript file's JavaScript beside it.
 * @param {string} file
 */
function compiledFrom(file) {
  const compiled = file.replace(TYPESCRIPT, ".$1js");
  if (compiled === file) {
    if (isFile(file.replace(/js$/, "ts")) && isFile(`${file}.map`))
      process.setSourceMapsEnabled(true);
    return file;
  }
  if (isFile(compiled)) return compiledFrom(compiled);
  throw new LoadError(
    `${localize(file)} is TypeScript that has not been built. Give the folder to --src, or to ` +
      '"fissile deploy".',
  );
}

/**
 * Lets the file find that it has been run as `node file`.
 * @param {Program} program
 */
function asMainModule({ file, start }) {
  process.argv = [process.execPath, file, ...(start?.args ?? [])];
  const prototype = /** @type {any} */ (Module.prototype);
  const { _compile: compile } = prototype;
  // Node has no public call for this. Each module's `require.main` is copied from `mainModule`.
  /** @this {Module} @param {unknown[]} given */
  prototype._compile = function asMain(...given) {
    if (given[1] === file) {
      if (prototype._compile === asMain) prototype._compile = compile;
      Object.assign(process, { mainModule: Object.assign(this, { id: "." }) });
    }
    return Reflect.apply(compile, this, given);
  };
}

/** @param {string} file */
async function importFile(file) {
  try {
    return await importUrl(pathToFileURL(file).href);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    const located = lacksPosition(error) ? await locateInImports(file) : undefined;
    const culprit = (located ?? error.stack)?.match(/^(.+):\d+\n/)?.[1] ?? "";
    const culpritFile = culprit.startsWith("file:") ? fileURLToPath(culprit) : culprit;
    if (culpritFile !== file && isFile(culpritFile)) readUtf8(culpritFile);
    throw located ? new LoadError(localize(located)) : error;
  }
}

/** @param {string} file */
function readUtf8(file) {
  const name = localize(file);
  const { text, wide } = readSource(file, name);
  if (wide) throw new LoadError(`${name} is UTF-16: save it as UTF-8.`);
  return text;
}

module.exports = { asMainModule, findProgram };
