// What a package's `package.json` says.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { LoadError } = require("./error-report.cjs");

const CONDITIONS = new Set([".", "node", "import", "require", "default"]);

/** @param {string} file */
function isFile(file) {
  try {
    return fs.statSync(file, { throwIfNoEntry: false })?.isFile() ?? false;
  } catch {
    return false;
  }
}

/**
 * @param {string} folder
 * @returns {Record<string, any>} Empty if the folder has none.
 */
function readManifest(folder) {
  const file = path.join(folder, "package.json");
  if (!isFile(file)) return {};
  const text = fs.readFileSync(file, "utf8").replace(/^\uFEFF/, "");
  let manifest;
  try {
    manifest = JSON.parse(text);
  } catch (error) {
    const position = String(error).match(/at position (\d+)/)?.[1];
    const line = position ? `:${text.slice(0, Number(position)).split("\n").length}` : "";
    throw new LoadError(`package.json${line} is not valid JSON in UTF-8: ${error}`);
  }
  if (manifest?.constructor !== Object) throw new LoadError("package.json must hold an object.");
  return manifest;
}

/**
 * @param {unknown} exported A value of `exports`.
 * @returns {string[]}
 */
function targetsOf(exported) {
  if (typeof exported === "string") return [exported];
  if (Array.isArray(exported)) return exported.flatMap(targetsOf);
  const entries = Object.entries(exported ?? {});
  return entries.flatMap(([key, value]) => (CONDITIONS.has(key) ? targetsOf(value) : []));
}

/**
 * The files that a name on Node's command line, or in `main`, may stand for.
 * @param {string} name
 */
function spellingsOf(name) {
  return [name, `${name}.js`, `${name}.ts`, `${name}/index.js`, `${name}/index.ts`];
}

/**
 * The files that `main` and `exports` name. They need not exist.
 * @param {Record<string, any>} manifest
 */
function declaredFiles({ main, exports }) {
  return [...(typeof main === "string" ? spellingsOf(main) : []), ...targetsOf(exports)];
}

module.exports = { declaredFiles, isFile, readManifest, spellingsOf };
