// The clock of the call in turn, and the lock on all that the main thread shares with the watchdog.
"use strict";

const { hrtime } = process;

const SLOW_MILLISECONDS = 3;
const [LOCK, STATE, PARKED] = [0, 1, 2];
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

  constructor(memory = new SharedArrayBuffer(24)) {
    this.memory = memory;
    this.#words = new Int32Array(memory, 0, 3);
    this.#began = new Float64Array(memory, 16, 1);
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

  /** @param {boolean} isSlow Whether the call counts as slow from its start. */
  begin(isSlow) {
    const words = this.#words;
    this.lock();
    this.#began[0] = now();
    words[STATE] = isSlow ? SLOW : RUNNING;
    const wasParked = words[PARKED];
    words[PARKED] = 0;
    this.unlock();
    if (wasParked) Atomics.notify(words, PARKED);
  }

  end() {
    this.lock();
    this.#words[STATE] = FREE;
    this.unlock();
  }

  /**
   * For the watchdog, under the lock. Marks a call that has become slow, and gives the milliseconds
   * until one next could. They are infinite once calls have stopped coming.
   */
  check() {
    const words = this.#words;
    const left = this.#began[0] + SLOW_MILLISECONDS - now();
    if (left > 0) return words[STATE] === FREE ? SLOW_MILLISECONDS : left;
    if (words[STATE] === FREE) {
      words[PARKED] = 1;
      return Infinity;
    }
    words[STATE] = SLOW;
    return 0;
  }

  /** @param {number} milliseconds An infinite sleep lasts until a call begins. */
  sleep(milliseconds) {
    Atomics.wait(this.#words, PARKED, milliseconds === Infinity ? 1 : 0, milliseconds);
  }
}

module.exports = { now, Turn };
