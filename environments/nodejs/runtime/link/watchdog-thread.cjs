// The thread that serves the links while a call in turn is slow, and writes answers that have waited
// for too long, since a function may never let the main thread's event loop run.
"use strict";

const { parentPort, receiveMessageOnPort, workerData } = require("node:worker_threads");
const { Channel } = require("./channel.cjs");
const { Turn } = require("./turn.cjs");

/** Waiting on the sockets would take handles of this thread's own, which would close them. */
const POLL_MILLISECONDS = 2;

const port = /** @type {import("node:worker_threads").MessagePort} */ (parentPort);
const turn = new Turn(workerData);
/** @type {Channel[]} */
const channels = [];

/** @param {Channel} channel @returns {boolean} Whether work is left for the main thread. */
function serve(channel) {
  const before = channel.inputBytes;
  if (turn.isSlow) channel.read();
  const hasRead = channel.inputBytes !== before;
  if (turn.isSlow) channel.returnCalls();
  channel.write();
  return (hasRead && channel.inputBytes > 0) || channel.outputBytes > 0;
}

// Each read that finds nothing throws.
Error.stackTraceLimit = 0;
port.postMessage("ready");
for (;;) {
  for (let sent; (sent = receiveMessageOnPort(port));) channels.push(new Channel(sent.message));
  turn.lock();
  const pause = turn.check();
  const isWorkLeft = pause === 0 && channels.map(serve).includes(true);
  turn.unlock();
  if (isWorkLeft) port.postMessage("work");
  turn.sleep(pause || POLL_MILLISECONDS);
}
