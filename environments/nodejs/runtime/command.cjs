// Gives the instance over to a server that the package starts by its own command.
"use strict";

const { signals } = require("node:os").constants;

const PASSED_ON = /** @type {const} */ (["SIGTERM", "SIGINT"]);

/** @param {string[]} argv */
function becomeCommand(argv) {
  for (const signal of PASSED_ON) process.removeAllListeners(signal);
  const { execve } = Object(process);
  if (execve && argv[0].includes("/")) {
    // Node ignores these, which would outlast the exec. A handler does not.
    for (const signal of ["SIGPIPE", "SIGXFSZ"]) process.on(signal, () => {});
    for (const log of [process.stdout, process.stderr]) Object(log)._handle?.setBlocking(true);
    process.removeAllListeners("warning");
    execve(argv[0], argv);
  }
  // Before Node 22.15 a process cannot replace itself.
  const child = require("node:child_process").spawn(argv[0], argv.slice(1), { stdio: "inherit" });
  for (const signal of PASSED_ON) process.on(signal, () => child.kill(signal));
  child.on("exit", (status, signal) => process.exit(signal ? 128 + signals[signal] : status));
  child.on("error", (error) => {
    console.error(`The server's command cannot be run: ${error.message}`);
    process.exit(127);
  });
}

exports.becomeCommand = becomeCommand;
