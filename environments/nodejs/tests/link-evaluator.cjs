// Starts a function that evaluates code, and calls it on a link.
"use strict";

const fs = require("node:fs");
const { ANSWER, IN_TURN } = require("../runtime/link/frames.cjs");
const { evaluator, LinkedInstance, waitUntil } = require("./instance.cjs");

const OK = "({ status: 200 })";

async function start(t) {
  const { instance, target } = await evaluator(t, LinkedInstance);
  const call = (code, flags) => instance.link.call(target(code), { flags });
  const gate = `${instance.folder}/gate`;
  return { instance, call, gate, open: () => fs.writeFileSync(gate, "") };
}

/** Until the watchdog is up, a call in turn that would have to wait is returned. */
function waitForWatchdog(call) {
  return waitUntil(async () => {
    const pair = [call(OK, IN_TURN), call(OK, IN_TURN)];
    return (await Promise.all(pair.map(({ ending }) => ending))).every((type) => type === ANSWER);
  });
}

module.exports = { OK, start, waitForWatchdog };
