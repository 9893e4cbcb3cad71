// Lets child processes and worker threads find what the package's own code finds.
"use strict";

const path = require("node:path");

/** What a shell searches when there is no PATH. */
const USUAL_PATH = "/usr/local/bin:/usr/bin:/bin";

/** @param {string} libraries A `node_modules` folder. */
function exposeLibraries(libraries) {
  const { NODE_PATH, PATH } = process.env;
  // A Node in /usr/bin must not put that folder before the package's own commands.
  const first = `${path.join(libraries, ".bin")}:${path.dirname(process.execPath)}`;
  process.env.PATH = `${first}:${PATH || USUAL_PATH}`;
  process.env.NODE_PATH = NODE_PATH ? `${NODE_PATH}:${libraries}` : libraries;
}

exports.exposeLibraries = exposeLibraries;
