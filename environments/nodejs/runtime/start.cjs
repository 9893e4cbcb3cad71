// Reads the settings, warms up, then serves.
"use strict";

const { catchStrays } = require("./failure.cjs");
const { library, NAMES } = require("./libraries.cjs");
const { Runtime } = require("./runtime.cjs");
const { Server } = require("./server.cjs");
const { warmUp } = require("./warm-up.cjs");

const BACKLOG = 4096;
/** How long an app has for its own ending, once its requests are answered. */
const ENDING_MILLISECONDS = 5000;

/**
 * Reads a variable that functions and their child processes must not see.
 * @param {string} name
 */
function takeVariable(name) {
  const value = process.env[name];
  delete process.env[name];
  return value;
}

/**
 * @param {Server} server
 * @param {Runtime} runtime
 * @param {string} signal
 */
async function stop(server, runtime, signal) {
  // An app that listens for the signal has something to finish, such as writing out its data.
  const hasOwnEnding = runtime.hasApp && process.listenerCount(signal) > 1;
  await server.drain();
  setTimeout(() => process.exit(0), ENDING_MILLISECONDS).unref();
  await runtime.close();
  if (hasOwnEnding) server.release();
  else process.exit(0);
}

async function start() {
  // Node marks inherited descriptors below 16 close-on-exec as it starts, and has no call for
  // the others: a higher one would reach the child processes of the function.
  const descriptor = takeVariable("FISSILE_LISTEN_FD");
  process.env.NODE_ENV ??= "production";
  const runtime = new Runtime({
    codeFolder: process.env.USERFUNCVOL || "/userfunc",
    key: takeVariable("FISSILE_SPECIALIZE_KEY"),
    shared: process.env.FISSILE_SHARED === "1",
  });
  const server = new Server(runtime);
  for (const signal of ["SIGTERM", "SIGINT"]) {
    process.on(signal, () => stop(server, runtime, signal));
  }
  process.on("exit", () => server.links.flush());

  // A rehearsal doubles the cost of a start, and gains nothing for a load that waits already.
  if (!takeVariable("FISSILE_AWAITED")) await warmUp();
  const port = Number(process.env.RUNTIME_PORT || 8888);
  // Given no host, Node listens on both families, or on IPv4 where there is no IPv6.
  const address = descriptor ? { fd: Number(descriptor) } : { port };
  await server.listen(address, BACKLOG);
  catchStrays(() => server.inFlight);
}

/** Runs the code that is worth having compiled. */
async function prepare() {
  await warmUp();
  NAMES.forEach(library);
}

module.exports = { prepare, start };
