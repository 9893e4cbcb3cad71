// `request.socket` for a call on a link. Node's own response writes to it, and it does for that
// response what Node's server does: drain, timeouts, and the events at the end.
"use strict";

const { ServerResponse, validateHeaderName, validateHeaderValue } = require("node:http");
const { Duplex } = require("node:stream");
const { SOCKET_MEMBERS } = require("../origin.cjs");

const NODE = /** @type {any} */ (ServerResponse.prototype);
const STATUS_AT = "HTTP/1.1 ".length;
const REASON_AT = "HTTP/1.1 200 ".length;
const TRANSFER_ENCODING = /\r\ntransfer-encoding: .*/gi;
const CONTENT_LENGTH = /\ncontent-length: .*/gi;
const OPTIONS = { decodeStrings: false };
const ADDRESS = ["remoteAddress", "remoteFamily", "remotePort", "localAddress", "localPort"];

/** @type {symbol | undefined} */
let needDrain;

class CallSocket extends Duplex {
  #call;
  #request;
  /** Node's internals are used, which its types leave out. @type {any} */
  #response;
  #isChunked = false;
  #isAborted = false;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;

  /**
   * @param {import("./call.cjs").Call} call
   * @param {import("node:http").IncomingMessage} request
   */
  constructor(call, request) {
    super(OPTIONS);
    this.#call = call;
    this.#request = request;
  }

  static {
    for (const name of [...ADDRESS, "encrypted"]) {
      const ofClient = SOCKET_MEMBERS[name];
      Object.defineProperty(this.prototype, name, {
        get() {
          const { headers } = this._request();
          return ofClient?.((key) => headers[key]) ?? Reflect.get(this._linkSocket(), name);
        },
        set(value) {
          Object.defineProperty(this, name, { value, writable: true, configurable: true });
        },
      });
    }
    // These concern the link's own socket, which is not one call's to change.
    for (const name of ["setNoDelay", "setKeepAlive", "ref", "unref"]) {
      Reflect.set(this.prototype, name, Object.prototype.valueOf);
    }
  }

  _request() {
    return this.#request;
  }

  _linkSocket() {
    return this.#call.link.socket;
  }

  address() {
    return this._linkSocket().address();
  }

  /**
   * The methods are set on the response itself, because Express replaces its prototype.
   * @param {any} response
   */
  attach(response) {
    this.#response = response;
    response.sendDate = false;
    response._removedConnection = true;
    response._storeHeader = (/** @type {string} */ line, /** @type {object} */ headers) => {
      // Node does not check a list again, though it may have grown since it was set.
      for (const name of response.getHeaderNames()) {
        const value = response.getHeader(name);
        if (typeof value === "object") validateHeaderValue(name, value);
      }
      NODE._storeHeader.call(response, line, headers);
      this.#isChunked = response.chunkedEncoding;
      response.chunkedEncoding = false;
    };
    response._send = (/** @type {[string | Buffer, string?]} */ ...written) => {
      if (!response._headerSent && response._header) this.#start(written[0], written[1]);
      return NODE._send.apply(response, written);
    };
    response.writeEarlyHints = writeEarlyHints;
    // `finish` comes a tick after `end`, and the function may work on until then.
    response.on("prefinish", () => this.writableLength === 0 && this.#endCall());
    response.on("finish", () => this.#onFinish());
    this.on("drain", this.#onDrain);
    response.assignSocket(this);
  }

  /** @param {string | Buffer} data The first of the body. @param {string} [encoding] */
  #start(data, encoding) {
    const response = this.#response;
    const text = /** @type {string} */ (response._header);
    const head = text.slice(REASON_AT, -2).replace(TRANSFER_ENCODING, "");
    const stated = head.match(CONTENT_LENGTH)?.join().slice("\ncontent-length: ".length);
    const length = stated === undefined ? Infinity : /^\d+$/.test(stated) ? Number(stated) : NaN;
    // Node sends the head in the encoding of a string that directly follows it.
    const isJoined = typeof data === "string" && (encoding ?? "utf8") === "utf8";
    const headEncoding = isJoined && !(this.#isChunked && data) ? "utf8" : "latin1";
    response._headerSent = true;
    this.#call.start(statusOf(text), head, response._hasBody ? length : 0, headEncoding);
  }

  /**
   * @param {string | Buffer} chunk
   * @param {BufferEncoding} encoding
   * @param {() => void} done
   */
  _write(chunk, encoding, done) {
    this.#timer?.refresh();
    if (this.#response?._headerSent) {
      const isText = typeof chunk === "string";
      const body = isText && chunk && encoding !== "utf8" ? Buffer.from(chunk, encoding) : chunk;
      this.#call.write(body, Buffer.byteLength(body), done);
      return;
    }
    const text = String(chunk);
    const status = statusOf(text);
    if (status >= 102 && status < 200) this.#call.inform(status, text.slice(REASON_AT, -2));
    done();
  }

  _read() {}

  /** @param {() => void} done */
  _final(done) {
    done();
    this.destroy();
  }

  /** @param {Error | null} _error @param {() => void} done */
  _destroy(_error, done) {
    clearTimeout(this.#timer);
    if (!this.#isAborted) this.#call.reset();
    done();
    if (!this.#response?.socket) return;
    const aborted = Object.assign(new Error("aborted"), { code: "ECONNRESET" });
    process.nextTick(() => this.#request.destroy(aborted));
  }

  /** Closes the socket, and leaves it to the call when to end. */
  abort() {
    this.#isAborted = true;
    this.destroy();
  }

  /** @param {number} milliseconds @param {() => void} [listener] */
  setTimeout(milliseconds, listener) {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (!milliseconds || this.#call.hasEnded) return this;
    if (listener) this.once("timeout", listener);
    this.#timer = setTimeout(() => {
      if (!this.#response?.emit("timeout", this)) this.destroy();
      this.emit("timeout");
    }, milliseconds);
    return this;
  }

  #onDrain() {
    const response = this.#response;
    if (!response.writableNeedDrain) return;
    needDrain ??= Object.getOwnPropertySymbols(response).find((key) => {
      return key.description === "kNeedDrain";
    });
    if (needDrain) response[needDrain] = false;
    response.emit("drain");
  }

  #endCall() {
    if (!this.destroyed) this.#call.end(this.#isChunked ? this.#response._trailer : "");
  }

  #onFinish() {
    const [request, response] = [/** @type {any} */ (this.#request), this.#response];
    if (this.destroyed) return;
    this.setTimeout(0);
    this.#endCall();
    // Node reads an unread request to its end now, which only a listener could notice.
    if (request._eventsCount > 0 && !request._consuming) request.resume();
    response.detachSocket(this);
    process.nextTick(() => {
      response.destroyed = response._closed = true;
      response.emit("close");
    });
  }
}

/** @param {string} head As Node makes it. */
function statusOf(head) {
  return Number(head.slice(STATUS_AT, REASON_AT));
}

/**
 * Node checks only `link`.
 * @this {ServerResponse}
 * @param {Record<string, string>} hints
 * @param {() => void} [done]
 */
function writeEarlyHints(hints, done) {
  for (const [name, value] of Object.entries(hints)) {
    validateHeaderName(name);
    validateHeaderValue(name, String(value));
  }
  NODE.writeEarlyHints.call(this, hints, done);
}

exports.CallSocket = CallSocket;
