// One link from a router: its socket, its constants and the calls that run on it.
"use strict";

const { Call } = require("./call.cjs");
const { CALL, CANCEL, CONSTANTS, WINDOW } = require("./frames.cjs");
const { Head } = require("./head.cjs");

const SWITCHING =
  "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: fissile-mux/1\r\n\r\n";
const NOTHING = Buffer.alloc(0);
/** More would not fit in the socket. It also leaves the channel room for the largest frame. */
const BATCH_BYTES = 64 * 1024;
/** A body of this size is written from where it is, and never copied. */
const LARGE_BYTES = 32 * 1024;

class Link {
  constants = new Head("\r\n");
  isClosed = false;
  /** @type {Map<number, Call>} */
  calls = new Map();
  /**
   * While the socket is full, resolves when it has taken all that was flushed.
   * @type {Promise<void> | undefined}
   */
  backlog;
  #scheduler;
  #turn;
  #channel;
  #descriptor;

  /**
   * @param {import("./scheduler.cjs").Scheduler} scheduler
   * @param {import("./channel.cjs").Channel} channel
   * @param {import("node:net").Socket} socket
   * @param {Buffer} received What came behind the request.
   */
  constructor(scheduler, channel, socket, received) {
    const handle = Object(socket)._handle;
    this.socket = socket;
    this.#scheduler = scheduler;
    this.#turn = scheduler.turn;
    this.#channel = channel;
    this.#descriptor = /** @type {number} */ (handle.fd);
    socket.on("error", () => {}).on("close", () => this.close());
    // Two threads read this socket, so each read must be under the lock. Given an empty buffer,
    // libuv reads nothing, and only reports that there is something to read.
    handle.useUserBuffer(NOTHING);
    handle.onread = () => this.#read();
    handle.readStart();

    socket.write(SWITCHING, "latin1");
    this.#turn.lock();
    channel.reset(received);
    if (socket.writableLength === 0 && !socket.errored) channel.attach(this.#descriptor);
    else this.#queue([NOTHING]);
    this.#turn.unlock();
  }

  get isIdle() {
    const channel = this.#channel;
    return this.calls.size + channel.inputBytes + channel.outputBytes === 0 && !this.backlog;
  }

  #read() {
    if (this.isClosed) return;
    this.#turn.lock();
    const isOpen = this.#channel.read(this.#descriptor);
    this.#turn.unlock();
    if (isOpen) this.#scheduler.onInput();
    else this.close();
  }

  /**
   * Acts on the frames that have come, up to the next call that may begin.
   * @param {boolean} isTurnTaken
   */
  nextCall(isTurnTaken) {
    while (!this.isClosed && this.#channel.inputBytes > 0) {
      this.#turn.lock();
      if (this.#turn.isSlow) this.#channel.returnCalls();
      const frame = this.#channel.take(isTurnTaken);
      this.#turn.unlock();
      if (!frame) break;
      const { type, number } = frame;
      if (type === CALL && !this.calls.has(number)) {
        const call = new Call(this, frame);
        this.calls.set(number, call);
        return call;
      }
      if (type === CONSTANTS) this.constants = new Head(`\r\n${frame.head}`);
      else if (type === WINDOW) this.calls.get(number)?.grant(frame.count);
      else if (type === CANCEL) this.calls.get(number)?.cancel();
      else this.close();
    }
    return undefined;
  }

  returnCalls() {
    this.#turn.lock();
    this.#channel.returnCalls();
    this.#turn.unlock();
  }

  /**
   * Whether the link still needs a body that it has been given, until `backlog` resolves.
   * @param {string | Buffer} body
   */
  holds(body) {
    return this.backlog !== undefined && isLarge(body);
  }

  /** @type {import("./channel.cjs").Channel["append"]} */
  send(type, number, flags, status, head, body, encoding) {
    if (this.isClosed) return;
    if (this.#channel.outputBytes >= BATCH_BYTES) this.flush();
    this.#turn.lock();
    try {
      const tail = isLarge(body) ? body : undefined;
      this.#channel.append(type, number, flags, status, head, tail?.length ?? body, encoding);
      if (tail) this.#queue(this.#channel.drain(tail));
    } finally {
      this.#turn.unlock();
    }
  }

  /** Must follow `send`, unless `onEnd` or `flush` does. */
  onOutput() {
    this.#scheduler.onOutput();
  }

  /** @param {Call} call */
  onEnd(call) {
    this.calls.delete(call.number);
    this.#scheduler.onEnd(call);
    if (this.calls.size + this.#channel.inputBytes === 0) this.flush();
    else this.onOutput();
  }

  flush() {
    if (this.isClosed || this.#channel.outputBytes === 0) return;
    this.#turn.lock();
    try {
      this.#queue(this.#channel.drain());
    } finally {
      this.#turn.unlock();
    }
  }

  /**
   * Leaves bytes to Node, which waits for room in the socket. Meanwhile nothing else may write to
   * the descriptor, and Node may close it at any time.
   * @param {Buffer[]} pieces
   */
  #queue(pieces) {
    const bytes = pieces.pop();
    if (!bytes) return;
    this.#channel.attach();
    for (const earlier of pieces) this.socket.write(earlier);
    /** @type {Promise<void>} */
    const backlog = new Promise((resolve) => {
      this.socket.write(bytes, (error) => {
        resolve();
        if (error || this.socket.destroyed) return this.close();
        if (this.backlog !== backlog) return;
        this.backlog = undefined;
        this.#turn.lock();
        this.#channel.attach(this.#descriptor);
        this.#turn.unlock();
      });
    });
    this.backlog = backlog;
  }

  close() {
    if (this.isClosed) return;
    this.isClosed = true;
    this.#turn.lock();
    this.#channel.reset(NOTHING);
    this.#turn.unlock();
    this.socket.destroy();
    this.#scheduler.onClose(this, this.#channel);
    for (const call of this.calls.values()) call.cancel();
  }
}

/** @param {unknown} body @returns {body is Buffer} */
function isLarge(body) {
  return body instanceof Uint8Array && body.length >= LARGE_BYTES;
}

exports.Link = Link;
