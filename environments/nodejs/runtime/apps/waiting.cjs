// Waits for an app's own work, such as connecting to its database before it listens.
"use strict";

const { setImmediate, setTimeout } = require("node:timers/promises");

const POLL_MILLISECONDS = 5;

/**
 * Resolves when a server listens, when the process has nothing more to do, or at the limit. It
 * rejects with an error that would have ended the process.
 * @param {import("../listening.cjs").Listening} listening
 * @param {number} resources How many the process had before the load.
 * @param {{limit: number, quiet: number}} milliseconds Hashing and compiling show as no resource,
 *   so there must be none for the quiet time.
 */
async function untilListening(listening, resources, { limit, quiet }) {
  /** @type {unknown[]} */
  const errors = [];
  let wake = () => {};
  const onError = (/** @type {unknown} */ error) => (errors.push(error), wake());
  process.on("uncaughtException", onError).on("unhandledRejection", onError);
  listening.onListen = () => wake();
  try {
    const began = Date.now();
    await setImmediate();
    for (let busyAt = began; !listening.server;) {
      if (errors.length > 0) throw errors[0];
      const now = Date.now();
      if (process.getActiveResourcesInfo().length > resources) busyAt = now + 1;
      if (now - busyAt >= quiet || now - began >= limit) return;
      await new Promise((resolve) => {
        wake = () => resolve(undefined);
        setTimeout(POLL_MILLISECONDS, undefined, { ref: false }).then(wake);
      });
    }
  } finally {
    process.off("uncaughtException", onError).off("unhandledRejection", onError);
  }
}

exports.untilListening = untilListening;
