// One call on a link: it frames the answer within its window, and ends exactly once.
"use strict";

const { describe } = require("../error-report.cjs");
const { LinkExchange } = require("./exchange.cjs");
const frames = require("./frames.cjs");

const { ANSWER, DATA, END, FIRST_WINDOW, RESET, TRAILERS } = frames;
const SHORTEST_LINE = "a: \r\n".length;

class Call {
  hasEnded = false;
  #window = FIRST_WINDOW;
  #status = 0;
  /** Empty once it is sent. */
  #head = "";
  /** @type {BufferEncoding} */
  #encoding = "latin1";
  /** How much of the body is still to be sent. */
  #left = Infinity;
  /** What waits for credit. @type {{body: Buffer, done?: () => void} | undefined} */
  #held;
  /** Resolves when the link has written the function's buffer. @type {Promise<void> | undefined} */
  #lent;
  /** @type {LinkExchange | undefined} */
  #exchange;
  /** Settles when the function has returned. @type {Promise<void> | void} */
  #running = undefined;

  /**
   * @param {import("./link.cjs").Link} link
   * @param {import("./frames.cjs").Frame} frame
   */
  constructor(link, frame) {
    this.link = link;
    this.frame = frame;
    this.number = frame.number;
    this.flags = frame.flags;
    this.constants = link.constants;
    this.isHead = frame.head.startsWith("HEAD ");
  }

  /** Undefined until it begins. */
  get exchange() {
    return this.#exchange;
  }

  /** @param {(exchange: LinkExchange) => Promise<void> | void} serve */
  begin(serve) {
    if (this.hasEnded) return;
    try {
      this.#exchange = new LinkExchange(this);
      this.#running = serve(this.#exchange);
    } catch (error) {
      this.#refuse(String(error));
    }
  }

  /**
   * Sends an interim answer.
   * @param {number} status
   * @param {string} head
   */
  inform(status, head) {
    if (this.hasEnded || this.#status || !this.#fits(head, "latin1")) return;
    this.link.send(ANSWER, this.number, 0, status, head);
    this.link.onOutput();
  }

  /**
   * Sets the head, which goes out with the first `write`.
   * @param {number} status
   * @param {string} head The reason phrase and the lines.
   * @param {number} length Of the body. Infinite if it is not known.
   * @param {BufferEncoding} encoding Of the head.
   */
  start(status, head, length, encoding) {
    if (this.hasEnded || this.#status || !this.#fits(head, encoding)) return;
    if (status < 200) return this.#refuse(`${status} is not a final status.`);
    if (!(length >= 0)) return this.#refuse("Its Content-Length is not one number.");
    this.#status = status;
    this.#head = head;
    this.#left = length;
    this.#encoding = encoding;
  }

  /**
   * Sends more of the body. The call ends with the last byte of a known length.
   * @param {string | Buffer} body
   * @param {number} size In bytes.
   * @param {() => void} [done] Called when all is sent. No other write may come before that.
   */
  write(body, size, done) {
    const room = Math.min(this.#window, this.#left, FIRST_WINDOW);
    if (size <= room || this.hasEnded) {
      this.#send(body, size);
      if (done) this.#afterWriting(done);
      return;
    }
    const bytes = typeof body === "string" ? Buffer.from(body) : body;
    this.#send(bytes.subarray(0, room), room);
    if (this.#window > 0 || this.hasEnded) this.write(bytes.subarray(room), size - room, done);
    else this.#held = { body: bytes.subarray(room), done };
  }

  /**
   * The function may fill its buffer anew once it is told, so the link must be done with that.
   * @param {() => void} done
   */
  #afterWriting(done) {
    const lent = this.#lent;
    this.#lent = undefined;
    if (lent && this.link.backlog) lent.then(done);
    else done();
  }

  /** @param {string | Buffer} body @param {number} size */
  #send(body, size) {
    const head = this.#head;
    if (this.hasEnded || (size === 0 && !head)) return;
    this.#head = "";
    this.#window -= size;
    this.#left -= size;
    const flags = this.#left === 0 ? END : 0;
    if (head) this.link.send(ANSWER, this.number, flags, this.#status, head, body, this.#encoding);
    else this.link.send(DATA, this.number, flags, 0, "", body);
    if (this.link.holds(body)) this.#lent = this.link.backlog;
    if (flags) this.#onEnd();
    else this.link.onOutput();
  }

  /** @param {string} trailers Lines, or none. */
  end(trailers) {
    if (this.hasEnded || !this.#fits(trailers, "latin1")) return;
    if (this.#left < Infinity) return this.#refuse("Its body is shorter than its Content-Length.");
    if (trailers) this.link.send(TRAILERS, this.number, 0, 0, trailers);
    else this.link.send(DATA, this.number, END);
    this.#onEnd();
  }

  reset() {
    if (this.hasEnded) return;
    this.link.send(RESET, this.number);
    this.#onEnd();
  }

  /** @param {number} credit */
  grant(credit) {
    this.#window += credit;
    this.#resume();
  }

  /** `done` runs the function's code, which must not be on the scheduler's stack. */
  #resume() {
    if (!this.#held) return;
    const { body, done } = this.#held;
    this.#held = undefined;
    this.write(body, body.length);
    if (this.#held) Object.assign(this.#held, { done });
    else if (done) process.nextTick(() => this.#afterWriting(done));
  }

  /**
   * A function that has not begun to answer keeps its slot until it returns. One that has may be
   * waiting for a `drain` that never comes.
   */
  cancel() {
    try {
      this.#exchange?.abort();
    } catch (error) {
      console.error(`A function cannot be told that its client has left. ${describe(error)}`);
    }
    if (this.#status || this.link.isClosed || !this.#running) this.reset();
    else this.#running.then(() => this.reset());
  }

  #onEnd() {
    this.hasEnded = true;
    if (this.#exchange) this.#exchange.endedAt = Date.now();
    this.link.onEnd(this);
    this.#resume();
  }

  /**
   * A head over the limits would close the link, with every other call on it.
   * @param {string} head
   * @param {BufferEncoding} encoding
   */
  #fits(head, encoding) {
    if (head.length <= frames.MAX_HEAD_LINES * SHORTEST_LINE) return true;
    const isShort = Buffer.byteLength(head, encoding) <= frames.MAX_HEAD_BYTES;
    if (isShort && head.split("\n").length - 2 <= frames.MAX_HEAD_LINES) return true;
    this.#refuse("Its head is over 64 KiB or 128 lines.");
    return false;
  }

  /** @param {string} reason */
  #refuse(reason) {
    console.error(`An answer cannot be sent. ${reason}`);
    this.reset();
  }
}

exports.Call = Call;
