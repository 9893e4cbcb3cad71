// Reads the settings, warms up, then serves.
"use strict";

const { describe } = require("./error-report.cjs");
const { library, NAMES } = require("./libraries.cjs");
const { Runtime } = require("./runtime.cjs");
const { Server } = require("./server.cjs");
const { warmUp } = require("./warm-up.cjs");

const BACKLOG = 4096;

/**
 * Reads a variable that functions and their child processes must not see.
 * @param {string} name
 */
function takeVariable(name) {
  const value = process.env[name];
  delete process.env[name];
  return value;
}

function surviveFunctionErrors() {
  // Without these, a closed log pipe raises an error whose logging raises another.
  process.stdout.on("error", () => {});
  process.stderr.on("error", () => {});
  process.on("uncaughtException", (error) => console.error(`Uncaught ${describe(error)}`));
  process.on("unhandledRejection", (error) => console.error(`Unhandled ${describe(error)}`));
}

async function start() {
  // Node marks inherited descriptors below 16 close-on-exec as it starts, and has no call for
  // the others: a higher one would reach the child processes of the function.
  const descriptor = takeVariable("FISSILE_LISTEN_FD");
  const runtime = new Runtime({
    codeFolder: process.env.USERFUNCVOL || "/userfunc",
    key: takeVariable("FISSILE_SPECIALIZE_KEY"),
    shared: process.env.FISSILE_SHARED === "1",
  });
  const server = new Server(runtime);
  for (const signal of ["SIGTERM", "SIGINT"]) {
    process.on(signal, () => server.drain().then(() => process.exit(0)));
  }
  process.on("exit", () => server.links.flush());

  // A rehearsal doubles the cost of a start, and gains nothing for a load that waits already.
  if (!takeVariable("FISSILE_AWAITED")) await warmUp();
  const port = Number(process.env.RUNTIME_PORT || 8888);
  // Given no host, Node listens on both families, or on IPv4 where there is no IPv6.
  const address = descriptor ? { fd: Number(descriptor) } : { port };
  await server.listen(address, BACKLOG);
  surviveFunctionErrors();
}

/** Runs the code that is worth having compiled. */
async function prepare() {
  await warmUp();
  NAMES.forEach(library);
}

module.exports = { prepare, start };
