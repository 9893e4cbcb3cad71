// The bytes of one link, in memory that the main thread shares with the watchdog. Every method
// needs the lock. A call that waits for its turn stays in the input, so either thread can
// return it.
"use strict";

const { readSync, writeSync, writevSync } = require("node:fs");
const frames = require("./frames.cjs");

const { CALL, CANCEL, CONSTANTS, HEADER_BYTES, IN_TURN, INVALID, RETURN } = frames;
const [DESCRIPTOR, START, END, FILLED] = [0, 1, 2, 3];
const STATE_BYTES = 16;
/** Pages that are never touched cost nothing. */
const INPUT_BYTES = 2 * frames.MAX_PAYLOAD_BYTES;
const OUTPUT_BYTES = 2 * frames.FIRST_WINDOW;
const DETACHED = -1;

/** @typedef {(text: string, at: number) => number} Write */
/** @typedef {Buffer<SharedArrayBuffer> & {utf8Write: Write, latin1Write: Write}} Output */

class Channel {
  #state;
  #input;
  #inputView;
  #output;
  #outputView;

  constructor(memory = new SharedArrayBuffer(STATE_BYTES + INPUT_BYTES + OUTPUT_BYTES)) {
    this.memory = memory;
    this.#state = new Int32Array(memory, 0, 4);
    this.#input = Buffer.from(memory, STATE_BYTES, INPUT_BYTES);
    this.#inputView = new DataView(memory, STATE_BYTES, INPUT_BYTES);
    this.#output = /** @type {Output} */ (Buffer.from(memory, STATE_BYTES + INPUT_BYTES));
    this.#outputView = new DataView(memory, STATE_BYTES + INPUT_BYTES);
  }

  /** @param {Buffer} received What a new link has received so far. */
  reset(received) {
    this.#input.set(received);
    this.#state.set([DETACHED, 0, received.length, 0]);
  }

  /** @param {number} descriptor Without one, `read` and `write` do nothing. */
  attach(descriptor = DETACHED) {
    this.#state[DESCRIPTOR] = descriptor;
  }

  get inputBytes() {
    return this.#state[END] - this.#state[START];
  }

  get outputBytes() {
    return this.#state[FILLED];
  }

  /** @param {number} descriptor @returns {boolean} False if the link has closed. */
  read(descriptor = this.#state[DESCRIPTOR]) {
    const state = this.#state;
    if (descriptor === DETACHED) return true;
    if (this.inputBytes === INPUT_BYTES) this.returnCalls();
    if (this.inputBytes > 0) this.#input.copyWithin(0, state[START], state[END]);
    const end = (state[END] -= state[START]);
    state[START] = 0;
    if (end === INPUT_BYTES) return true;
    try {
      const size = readSync(descriptor, this.#input, end, INPUT_BYTES - end, null);
      state[END] += size;
      return size > 0;
    } catch (error) {
      return Object(error).code === "EAGAIN";
    }
  }

  /**
   * Writes as much as the socket takes, and gives how much that was.
   * @param {Buffer} [tail] What follows the output.
   */
  #write(tail) {
    const state = this.#state;
    if (state[DESCRIPTOR] === DETACHED || state[FILLED] === 0) return 0;
    try {
      if (tail)
        return writevSync(state[DESCRIPTOR], [this.#output.subarray(0, state[FILLED]), tail]);
      return writeSync(state[DESCRIPTOR], this.#output, 0, state[FILLED]);
    } catch {
      return 0; // The socket is full, or has an error that the main thread meets again.
    }
  }

  /** Writes, and keeps what is left. */
  write() {
    const size = this.#write();
    if (size > 0) this.#output.copyWithin(0, size, this.#state[FILLED]);
    this.#state[FILLED] -= size;
  }

  /**
   * Writes, and hands over what is left.
   * @param {Buffer} [tail] The body of the last frame, if that was only announced.
   * @returns {Buffer[]}
   */
  drain(tail) {
    const [written, filled] = [this.#write(tail), this.#state[FILLED]];
    this.#state[FILLED] = 0;
    const own = copyOf(this.#output, written, filled);
    /** @type {Buffer[]} */
    const left = own ? [own] : [];
    if (tail && written < filled + tail.length)
      left.push(tail.subarray(own ? 0 : written - filled));
    return left;
  }

  /**
   * Adds a frame to the output, which must have room for it.
   * @param {number} type
   * @param {number} number
   * @param {string} head
   * @param {string | Buffer | number} body A string is sent as UTF-8. A number announces that
   *   many bytes, which must be given to `drain` under the same lock.
   * @param {BufferEncoding} encoding Of the head.
   */
  append(type, number, flags = 0, status = 0, head = "", body = "", encoding = "latin1") {
    const [output, view, at] = [this.#output, this.#outputView, this.#state[FILLED]];
    let end = at + HEADER_BYTES;
    // `write` costs more than these, which it calls.
    if (encoding === "utf8") end += output.utf8Write(head, end);
    else if (head) end += output.latin1Write(head, end);
    const count = end - at - HEADER_BYTES;
    if (typeof body === "string") end += body ? output.utf8Write(body, end) : 0;
    else if (typeof body === "object" && body.length > 0)
      output.fill(body, end, (end += body.length));
    view.setUint32(at, end - at - HEADER_BYTES + (typeof body === "number" ? body : 0), true);
    view.setUint32(at + 4, number, true);
    view.setUint32(at + 8, status ? count : 0, true);
    view.setUint32(at + 12, type | (flags << 8) | (status << 16), true);
    this.#state[FILLED] = end;
  }

  /**
   * Removes the next whole frame from the input.
   * @param {boolean} isTurnTaken Whether to pass over calls in turn.
   * @returns {import("./frames.cjs").Frame | undefined}
   */
  take(isTurnTaken) {
    const [input, view, state] = [this.#input, this.#inputView, this.#state];
    let at = state[START];
    while (isTurnTaken && this.#waits(at)) at = this.#endOf(at);
    if (at + HEADER_BYTES > state[END]) return undefined;
    const [payload, end] = [at + HEADER_BYTES, this.#endOf(at)];
    const number = view.getUint32(at + 4, true);
    const count = view.getUint32(at + 8, true);
    const type = this.#isValid(at) ? input[at + 12] : INVALID;
    /** @type {import("./frames.cjs").Frame} */
    const frame = { type, flags: input[at + 13], number, count, head: "", body: undefined };
    if (type === INVALID) return frame;
    // The calls that were passed over must get the constants that came before them.
    if (end > state[END] || (type === CONSTANTS && at > state[START])) return undefined;

    const body = type === CALL ? payload + count : end;
    frame.head = input.toString("latin1", payload, body);
    frame.body = copyOf(input, body, end);
    if (at === state[START]) {
      state[START] = end;
    } else {
      this.#remove(at, end);
      if (type !== CALL) this.returnCalls(number, at);
    }
    return frame;
  }

  /**
   * Returns the calls that wait for their turn.
   * @param {number} [only] The number of the one to return.
   * @param {number} limit Where in the input to stop.
   */
  returnCalls(only, limit = this.#state[END]) {
    const state = this.#state;
    let [at, kept] = [state[START], state[START]];
    while (at + HEADER_BYTES <= limit && this.#endOf(at) <= limit) {
      const [end, number] = [this.#endOf(at), this.#inputView.getUint32(at + 4, true)];
      const hasRoom = state[FILLED] + HEADER_BYTES <= OUTPUT_BYTES;
      if (hasRoom && this.#waits(at) && (only ?? number) === number) {
        this.append(RETURN, number);
      } else {
        this.#input.copyWithin(kept, at, end);
        kept += end - at;
      }
      at = end;
    }
    this.#remove(kept, at);
  }

  /** @param {number} from @param {number} to */
  #remove(from, to) {
    this.#input.copyWithin(from, to, this.#state[END]);
    this.#state[END] -= to - from;
  }

  /** @param {number} at Where a frame starts. */
  #endOf(at) {
    return at + HEADER_BYTES + this.#inputView.getUint32(at, true);
  }

  /** @param {number} at */
  #isValid(at) {
    const [length, type] = [this.#inputView.getUint32(at, true), this.#input[at + 12]];
    if (length > frames.MAX_PAYLOAD_BYTES || type < CONSTANTS || type > CANCEL) return false;
    return type !== CALL || this.#inputView.getUint32(at + 8, true) <= length;
  }

  /** Whether a whole call in turn starts here. @param {number} at */
  #waits(at) {
    if (at + HEADER_BYTES > this.#state[END] || this.#endOf(at) > this.#state[END]) return false;
    return this.#input[at + 12] === CALL && (this.#input[at + 13] & IN_TURN) !== 0;
  }
}

/**
 * `fill` is a `memcpy`, whereas `copy` and `set` move shared memory a byte at a time.
 * @param {Buffer} source
 * @param {number} start
 * @param {number} end
 */
function copyOf(source, start, end) {
  return end > start
    ? Buffer.allocUnsafe(end - start).fill(source.subarray(start, end))
    : undefined;
}

exports.Channel = Channel;
