// The clocks of the call in turn and of unwritten answers, and the lock on all that the main thread
// shares with the watchdog.
"use strict";

const { hrtime } = process;

const SLOW_MILLISECONDS = 3;
/** Longer, because each look costs a wake-up, and answers are held under any load. */
const HELD_MILLISECONDS = 20;
const [LOCK, STATE, SLEEP, HELD] = [0, 1, 2, 3];
const [TURN, BATCH] = [0, 1];
/** The watchdog's sleep. The start of a clock ends one that is deeper than the clock's number. */
const [LIGHT, DEEP, PARKED] = [0, 1, 2];
const [UNLOCKED, LOCKED, CONTENDED] = [0, 1, 2];
const [FREE, RUNNING, SLOW] = [0, 1, 2];

/** Milliseconds, from the same origin in every thread. */
function now() {
  const time = hrtime();
  return time[0] * 1e3 + time[1] / 1e6;
}

class Turn {
  #words;
  #began;
  #depth = LIGHT;

  constructor(memory = new SharedArrayBuffer(32)) {
    this.memory = memory;
    this.#words = new Int32Array(memory, 0, 4);
    this.#began = new Float64Array(memory, 16, 2);
  }

  /** It is never held while a function's code runs. */
  lock() {
    const words = this.#words;
    if (Atomics.compareExchange(words, LOCK, UNLOCKED, LOCKED) === UNLOCKED) return;
    while (Atomics.exchange(words, LOCK, CONTENDED) !== UNLOCKED) {
      Atomics.wait(words, LOCK, CONTENDED);
    }
  }

  unlock() {
    const words = this.#words;
    if (Atomics.exchange(words, LOCK, UNLOCKED) === CONTENDED) Atomics.notify(words, LOCK);
  }

  /** Whether calls in turn are to be returned. Exact only under the lock. */
  get isSlow() {
    return this.#words[STATE] === SLOW;
  }

  /** @param {number} time @param {boolean} isSlow Whether the call is slow from its start. */
  begin(time, isSlow) {
    this.#startClock(TURN, time, STATE, isSlow ? SLOW : RUNNING);
  }

  end() {
    if (this.#words[STATE] === FREE) return;
    this.lock();
    this.#words[STATE] = FREE;
    this.unlock();
  }

  /** Output waits from this time until `release`. @param {number} time */
  hold(time) {
    this.#startClock(BATCH, time, HELD, 1);
  }

  release() {
    Atomics.store(this.#words, HELD, 0);
  }

  /** @param {number} clock @param {number} time @param {number} word @param {number} value */
  #startClock(clock, time, word, value) {
    const words = this.#words;
    this.lock();
    this.#began[clock] = time;
    words[word] = value;
    const mustWake = words[SLEEP] > clock;
    if (mustWake) words[SLEEP] = LIGHT;
    this.unlock();
    if (mustWake) Atomics.notify(words, SLEEP);
  }

  /**
   * For the watchdog, under the lock. Marks a call that has become slow, and gives the milliseconds
   * until the links could need serving. They are infinite once calls have stopped coming.
   */
  check() {
    const [words, time] = [this.#words, now()];
    const turnLeft = this.#began[TURN] + SLOW_MILLISECONDS - time;
    const batchLeft = this.#began[BATCH] + HELD_MILLISECONDS - time;
    const [isRunning, isHeld] = [words[STATE] !== FREE, words[HELD] !== 0];
    if (isRunning && turnLeft <= 0) words[STATE] = SLOW;
    const untilSlow = pauseFor(isRunning, turnLeft, SLOW_MILLISECONDS);
    const pause = Math.min(untilSlow, pauseFor(isHeld, batchLeft, HELD_MILLISECONDS));
    if (pause === Infinity) this.#depth = PARKED;
    else this.#depth = untilSlow === Infinity ? DEEP : LIGHT;
    words[SLEEP] = this.#depth;
    return pause;
  }

  /** @param {number} milliseconds An infinite sleep lasts until a clock starts. */
  sleep(milliseconds) {
    Atomics.wait(this.#words, SLEEP, this.#depth, milliseconds);
  }
}

/**
 * A clock that has just stopped is still watched, so that its next start need wake nobody.
 * @param {boolean} isRunning
 * @param {number} left
 * @param {number} period
 */
function pauseFor(isRunning, left, period) {
  if (isRunning) return Math.max(left, 0);
  return left > 0 ? period : Infinity;
}

module.exports = { now, Turn };
