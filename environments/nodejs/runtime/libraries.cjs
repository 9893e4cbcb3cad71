// The libraries of package.json, which the runtime loads at their first use and a single-file
// function may import. This file is also the module hook that finds them for `import`.
"use strict";

const Module = require("node:module");
const { pathToFileURL } = require("node:url");

const FOLDER = `${__dirname}/node_modules`;
const NAMES = Object.keys(require("./package.json").dependencies).filter((name) => {
  return name !== "esbuild";
});
const MENTION = new RegExp(`(?:from|import)\\s*\\(?\\s*["'\`](?:${NAMES.join("|")})["'\`/]`);
let hooked = false;

/**
 * @param {string} name
 * @returns {any}
 */
function library(name) {
  return require(name);
}

/**
 * Lets `import` find the libraries, if this source asks for one. Hooks slow every later import,
 * and before Node 22.15 they start a thread.
 * @param {string} text
 */
function offerImportsTo(text) {
  if (hooked || !MENTION.test(text)) return;
  hooked = true;
  const { registerHooks } = /** @type {any} */ (Module);
  if (registerHooks) registerHooks({ resolve });
  else Module.register(pathToFileURL(__filename));
}

/** @type {Module.ResolveHook} */
function resolve(specifier, context, next) {
  const isNamed = NAMES.some((name) => `${specifier}/`.startsWith(`${name}/`));
  const given = isNamed && [...context.conditions].includes("import");
  if (!given || hasOwnCopy(specifier, context.parentURL)) return next(specifier, context);
  return next(specifier, { ...context, parentURL: pathToFileURL(__filename).href });
}

/**
 * @param {string} specifier
 * @param {string} [importer]
 */
function hasOwnCopy(specifier, importer = "") {
  try {
    return Module.createRequire(importer).resolve(specifier) !== require.resolve(specifier);
  } catch {
    return false;
  }
}

module.exports = { FOLDER, library, NAMES, offerImportsTo, resolve };
