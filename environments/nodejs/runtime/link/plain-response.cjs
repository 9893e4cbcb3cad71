// Stands in for the response when the function has not taken that, and only returns its answer. It
// has what the runtime needs to send a whole body, at a fraction of the cost. Functions never
// see it.
"use strict";

const { STATUS_CODES, validateHeaderName, validateHeaderValue } = require("node:http");
const { Response } = require("../response.cjs");

/** @param {string} name */
function keyOf(name) {
  if (name === "Content-Type") return "content-type";
  if (name === "Content-Length") return "content-length";
  if (name === "Transfer-Encoding") return "transfer-encoding";
  return name === "ETag" ? "etag" : name.toLowerCase();
}

/** @typedef {{key: string, name: string, value: string | number | string[]}} Header */

class PlainResponse {
  statusCode = 200;
  statusMessage = "";
  headersSent = false;
  /** @type {Header[]} */
  #headers = [];
  #call;

  /**
   * @param {import("../request.cjs").Request} request
   * @param {import("./call.cjs").Call} call
   */
  constructor(request, call) {
    this.req = request;
    this.#call = call;
  }

  get writableEnded() {
    return this.headersSent;
  }

  listenerCount() {
    return 0;
  }

  /** @param {string} name */
  #find(name) {
    const key = keyOf(name);
    for (const header of this.#headers) if (header.key === key) return header;
    return undefined;
  }

  /**
   * A function's headers all come through here, so those of the runtime need no check.
   * @param {Parameters<Response["set"]>[0]} field
   * @param {Header["value"]} [value]
   */
  set(field, value) {
    Response.prototype.set.call(this, field, value);
    if (typeof field === "object") return this;
    validateHeaderName(field);
    validateHeaderValue(field, String(this.getHeader(field)));
    return this;
  }

  /** @param {string} name @param {Header["value"]} value */
  setHeader(name, value) {
    const header = this.#find(name);
    if (header) Object.assign(header, { name, value });
    else this.#headers.push({ key: keyOf(name), name, value });
    return this;
  }

  /** @param {string} name */
  getHeader(name) {
    return this.#find(name)?.value;
  }

  /** @param {string} name */
  hasHeader(name) {
    return this.#find(name) !== undefined;
  }

  getHeaderNames() {
    return this.#headers.map(({ key }) => key);
  }

  /** @param {string} name */
  removeHeader(name) {
    const removed = this.#find(name);
    this.#headers = this.#headers.filter((header) => header !== removed);
  }

  /** @param {string | Buffer} content Its size is in `Content-Length`, if it has any. */
  end(content = "") {
    const { req: request, statusCode: status } = this;
    let head = STATUS_CODES[status] ? "\r\n" : "unknown\r\n";
    for (const { name, value } of this.#headers) {
      if (typeof value !== "object") head += `${name}: ${value}\r\n`;
      else for (const item of value) head += `${name}: ${item}\r\n`;
    }
    const size = this.#call.isHead ? 0 : Number(this.getHeader("Content-Length") ?? 0);
    const body = size > 0 ? content : "";
    this.headersSent = true;
    this.#call.start(status, head, size, body && typeof body === "string" ? "utf8" : "latin1");
    this.#call.write(body, size);
    // Node reads an unread request to its end now, which only a listener could notice.
    if (Object(request)._eventsCount > 0) request.resume();
    return this;
  }

  /**
   * Brings a response that is taken after the answer to the state that it would have had.
   * @param {Response} response
   */
  replayOn(response) {
    for (const { name, value } of this.#headers) response.setHeader(name, value);
    response.status(this.statusCode).end();
  }
}

for (const name of /** @type {const} */ (["status", "append", "json", "send"])) {
  Object.defineProperty(PlainResponse.prototype, name, { value: Response.prototype[name] });
}

exports.PlainResponse = PlainResponse;
