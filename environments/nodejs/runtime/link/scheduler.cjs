// Begins the calls of all links, those in turn one at a time.
"use strict";

const { AsyncResource } = require("node:async_hooks");
const { setTimeout } = require("node:timers/promises");
const { describe } = require("../error-report.cjs");
const { Batch } = require("./batch.cjs");
const { ANNOUNCE, BEGIN, IN_TURN, UNREPEATABLE } = require("./frames.cjs");
const { Link } = require("./link.cjs");
const { now } = require("./turn.cjs");
const { Watchdog } = require("./watchdog.cjs");

/** @typedef {import("./call.cjs").Call} Call */

/** How long a call in turn waits for a router that is slow to read other calls' answers. */
const BACKLOG_MILLISECONDS = 2;

class Scheduler {
  #watchdog = new Watchdog(() => this.#wake());
  turn = this.#watchdog.turn;
  #batch = new Batch(this.#watchdog, () => this.#links.forEach((link) => link.flush()));
  /** @type {Link[]} */
  #links = [];
  /** @type {Call | undefined} */
  #inTurn;
  /**
   * The link with an answer that must be written before the next call in turn begins.
   * @type {Link | undefined}
   */
  #owed;
  /** Set while the loop sleeps. @type {((value?: unknown) => void) | undefined} */
  #resume;
  #hasNews = false;
  #serve;

  /** @param {(exchange: import("./exchange.cjs").LinkExchange) => Promise<void> | void} serve */
  constructor(serve) {
    this.#serve = serve;
    this.#loop();
  }

  /**
   * @param {import("node:net").Socket} socket
   * @param {Buffer} received
   */
  accept(socket, received) {
    this.#links = [...this.#links, new Link(this, this.#watchdog.acquire(), socket, received)];
    this.onInput();
  }

  get isIdle() {
    return this.#links.every((link) => link.isIdle);
  }

  get inFlight() {
    return this.#links.flatMap(({ calls }) =>
      [...calls.values()].flatMap((call) => call.exchange ?? []),
    );
  }

  /** Closes the links, and lets the process end without the watchdog. */
  release() {
    for (const link of this.#links) link.close();
    this.#watchdog.unref();
  }

  flush() {
    this.#batch.flush();
  }

  onInput() {
    this.#batch.onInput();
    this.#wake();
  }

  onOutput() {
    this.#batch.add(this.#resume !== undefined);
  }

  /** @param {Call} call */
  onEnd(call) {
    if (call !== this.#inTurn) return;
    if (call.flags & UNREPEATABLE) this.#owed = call.link;
    this.#inTurn = undefined;
    // The function may work on, so the clock runs until the loop is back. Calls that follow a slow
    // one's answer can wait for that.
    if (this.turn.isSlow) this.turn.begin(now(), false);
    this.#wake();
  }

  /**
   * @param {Link} link
   * @param {import("./channel.cjs").Channel} channel
   */
  onClose(link, channel) {
    this.#links = this.#links.filter((other) => other !== link);
    this.#watchdog.release(channel);
  }

  #wake() {
    this.#hasNews = true;
    this.#resume?.();
    this.#resume = undefined;
  }

  /** Calls begin only here, so that none is on the stack or in the async context of another. */
  async #loop() {
    for (;;) {
      await new Promise((resolve) => (this.#resume = resolve));
      while (this.#hasNews) {
        this.#hasNews = false;
        const links = this.#links;
        for (let index = 0; index < links.length; index++) {
          if (!this.#beginNext(links[index])) continue;
          this.#hasNews = true;
          // A function that waits for nothing has answered after this.
          await undefined;
        }
      }
      if (!this.#inTurn) this.turn.end();
      this.#batch.onPause(this.#links.some((link) => link.calls.size > 0));
    }
  }

  /** @param {Link} link @returns {boolean} Whether it had a call. */
  #beginNext(link) {
    try {
      const call = link.nextCall(this.#inTurn !== undefined);
      if (!call) return false;
      const time = now();
      this.#batch.flushIfOld(time);
      if (call.flags & IN_TURN) this.#beginInTurn(call, time);
      else this.#begin(call);
    } catch (error) {
      // The router opens another link, whereas nothing would start another loop.
      process.nextTick(() => console.error(`A link failed. ${describe(error)}`));
      link.close();
    }
    return true;
  }

  /** @param {Call} call */
  #begin(call) {
    new AsyncResource("FISSILE_CALL").runInAsyncScope(call.begin, call, this.#serve);
  }

  /** @param {Call} call @param {number} time */
  #beginInTurn(call, time) {
    const [owed, isWatched] = [this.#owed, this.#watchdog.isReady];
    this.#inTurn = call;
    this.#owed = undefined;
    this.turn.begin(time, !isWatched);
    if (call.flags & ANNOUNCE) {
      // An earlier answer on another link must be written no later than this.
      if (owed !== call.link) owed?.flush();
      call.link.send(BEGIN, call.number);
      call.link.flush();
    }
    owed?.flush();
    if (!isWatched) {
      for (const link of this.#links) link.returnCalls();
      this.flush();
      this.#watchdog.start();
    }
    if (this.#links.some((link) => link.backlog)) this.#beginAfterBacklogs(call, owed);
    else this.#begin(call);
  }

  /**
   * The watchdog cannot write what Node has queued.
   * @param {Call} call
   * @param {Link | undefined} owed
   */
  async #beginAfterBacklogs(call, owed) {
    const all = Promise.all(this.#links.map((link) => link.backlog));
    const patience = Promise.race([all, setTimeout(BACKLOG_MILLISECONDS)]);
    await Promise.all([call.link.backlog, owed?.backlog, patience]);
    this.#begin(call);
  }
}

exports.Scheduler = Scheduler;
