// Decides when answers are written. A function may block the thread at any time, so one waits for
// others to join it only while the watchdog could write it.
"use strict";

const { setImmediate } = require("node:timers");
const { now } = require("./turn.cjs");

/** After this time no call begins before the batch is written. */
const BATCH_MILLISECONDS = 1;
/** The watchdog's thread is worth its memory once it would have saved this many writes. */
const WRITES_BEFORE_WATCHDOG = 100;

class Batch {
  #began = 0;
  #isHeld = false;
  #isScheduled = false;
  #unbatched = 0;
  #watchdog;
  #write;

  /** @param {import("./watchdog.cjs").Watchdog} watchdog @param {() => void} write */
  constructor(watchdog, write) {
    this.#watchdog = watchdog;
    this.#write = write;
  }

  onInput() {
    if (!this.#isHeld) this.#began = now();
  }

  /**
   * Takes output that more may follow.
   * @param {boolean} isPaused Otherwise `onPause` is still to come.
   */
  add(isPaused) {
    if (this.#isHeld) return;
    const time = now();
    if (this.flushIfOld(time)) return;
    if (this.#watchdog.isReady) {
      this.#isHeld = true;
      this.#watchdog.turn.hold(time);
      if (isPaused) this.#flushSoon();
    } else {
      this.flush();
      if (++this.#unbatched === WRITES_BEFORE_WATCHDOG) this.#watchdog.start();
    }
  }

  /** @param {number} time */
  flushIfOld(time) {
    if (time - this.#began <= BATCH_MILLISECONDS) return false;
    this.#began = time;
    this.flush();
    return true;
  }

  /** @param {boolean} mayGrow Whether calls are open, which may end in this round of the loop. */
  onPause(mayGrow) {
    if (mayGrow && this.#isHeld) this.#flushSoon();
    else this.flush();
  }

  flush() {
    this.#write();
    if (this.#isHeld) this.#watchdog.turn.release();
    this.#isHeld = false;
  }

  #flushSoon() {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(() => {
      this.#isScheduled = false;
      this.flush();
    });
  }
}

exports.Batch = Batch;
