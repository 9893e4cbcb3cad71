// Node's cache of compiled code, for the runtime and its libraries. Node 22.8 is the first with it.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");

const FOLDER = `${__dirname}/node_modules/.compile-cache`;

/** Caches what is loaded from now on. Node writes it out at exit. */
function fillCompileCache() {
  /** @type {any} */ (Module).enableCompileCache?.(FOLDER);
}

/** Where it could write, Node would add every function's code to the cache, without end. */
function useCompileCache() {
  try {
    fs.accessSync(FOLDER, fs.constants.W_OK);
  } catch (error) {
    if (Object(error).code !== "ENOENT") fillCompileCache();
  }
}

module.exports = { fillCompileCache, useCompileCache };
