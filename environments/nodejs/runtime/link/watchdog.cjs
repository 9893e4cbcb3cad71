// The main thread's hold on the watchdog, and on the channels that it shares with it.
"use strict";

const { Channel } = require("./channel.cjs");
const { Turn } = require("./turn.cjs");

class Watchdog {
  turn = new Turn();
  isReady = false;
  /** @type {import("node:worker_threads").Worker | undefined} */
  #thread;
  #isStarted = false;
  /** @type {Channel[]} */
  #channels = [];
  /** The thread hardly ever collects garbage, so channels are used again. @type {Channel[]} */
  #spare = [];
  #onWork;

  /** @param {() => void} onWork Called when the thread has left input or output to this one. */
  constructor(onWork) {
    this.#onWork = onWork;
  }

  acquire() {
    if (this.#spare.length > 0) return /** @type {Channel} */ (this.#spare.pop());
    const channel = new Channel();
    channel.attach();
    this.#channels.push(channel);
    this.#thread?.postMessage(channel.memory);
    return channel;
  }

  /** @param {Channel} channel */
  release(channel) {
    this.#spare.push(channel);
  }

  unref() {
    this.#thread?.unref();
  }

  start() {
    if (this.#isStarted) return;
    this.#isStarted = true;
    /** @param {unknown} error */
    const onError = (error) => {
      this.isReady = false;
      console.error(`Calls cannot be sent ahead or batched, because a thread failed: ${error}`);
    };
    try {
      const { Worker } = require("node:worker_threads");
      this.#thread = new Worker(`${__dirname}/watchdog-thread.cjs`, {
        workerData: this.turn.memory,
        // The function's options, such as `--require`, are not meant for this thread.
        env: {},
        execArgv: [],
        resourceLimits: { maxYoungGenerationSizeMb: 1, stackSizeMb: 1 },
      });
    } catch (error) {
      onError(error);
      return;
    }
    for (const { memory } of this.#channels) this.#thread.postMessage(memory);
    this.#thread.on("error", onError).on("message", () => {
      this.isReady = true;
      this.#onWork();
    });
  }
}

exports.Watchdog = Watchdog;
