// The request and the response of a call on a link. Most functions read a little of the request and
// return their answer, so the socket, the response and the body's stream are built on first use.
"use strict";

const { Request, setRawHeaders } = require("../request.cjs");
const { Response } = require("../response.cjs");
const { CallSocket } = require("./call-socket.cjs");
const { Head } = require("./head.cjs");
const { PlainResponse } = require("./plain-response.cjs");

/** Not private fields, which a proxy for a request would lack. */
const EXCHANGE = Symbol("exchange");
const HEADERS = Symbol("headers");
const BUILT_ON_USE = ["socket", "client", "res", "rawHeaders"];

class LinkRequest extends Request {
  /** @type {LinkExchange} */
  [EXCHANGE];
  /** @type {import("node:http").IncomingHttpHeaders | undefined} */
  [HEADERS];

  /** @param {LinkExchange} exchange @param {string} head */
  constructor(exchange, head) {
    super(/** @type {any} */ (undefined));
    const space = head.indexOf(" ");
    this.method = head.slice(0, space);
    this.url = this.originalUrl = head.slice(space + 1, head.indexOf("\r", space));
    this.httpVersion = "1.1";
    this.httpVersionMajor = this.httpVersionMinor = 1;
    this.complete = true;
    /** @type {any} */ (this).upgrade = false;
    this[EXCHANGE] = exchange;
  }

  // @ts-expect-error Node has an accessor here, which its types call a property.
  get headers() {
    return (this[HEADERS] ??= this[EXCHANGE].parseHeaders());
  }

  set headers(headers) {
    this[HEADERS] = headers;
    // @ts-expect-error The same.
    super.headers = headers;
  }

  /** @param {string} key */
  _lookUp(key) {
    const value = this[HEADERS] || key === "set-cookie" ? null : this[EXCHANGE].find(key);
    return value === null ? this.headers[key] : value;
  }
}

for (const name of BUILT_ON_USE) {
  Object.defineProperty(LinkRequest.prototype, name, {
    get() {
      return this[EXCHANGE].build()[name];
    },
    set(value) {
      // Node's constructor sets these too, before there is an exchange.
      if (this[EXCHANGE]) this[EXCHANGE].build()[name] = value;
    },
  });
}

class LinkExchange {
  #call;
  #head;
  #body;
  #isBodyTaken = false;
  /** @type {PlainResponse | undefined} */
  #plain;
  /** @type {Response | undefined} */
  #response;
  /** @type {CallSocket | undefined} */
  #socket;

  /** @param {import("./call.cjs").Call} call */
  constructor(call) {
    const { head, body } = call.frame;
    this.#call = call;
    this.#head = new Head(head);
    this.#body = body;
    this.request = new LinkRequest(this, head);
  }

  get response() {
    this.build();
    return /** @type {Response} */ (this.#response);
  }

  get outlet() {
    if (this.#response) return this.#response;
    this.#plain ??= new PlainResponse(this.request, this.#call);
    return /** @type {Response} */ (/** @type {unknown} */ (this.#plain));
  }

  /** The whole body. Its stream is then spent, as if it had been read. */
  takeBody() {
    this.#isBodyTaken = true;
    const state = Object(this.request)._readableState;
    state.ended = state.endEmitted = state.destroyed = state.closed = state.closeEmitted = true;
    return this.#body ?? Buffer.alloc(0);
  }

  /** @param {string} key */
  find(key) {
    const own = this.#head.find(key);
    return own === undefined ? this.#call.constants.find(key) : own;
  }

  parseHeaders() {
    /** @type {import("node:http").IncomingHttpHeaders} */
    const headers = {};
    this.#head.addTo(headers, this.request);
    this.#call.constants.addTo(headers, this.request);
    return headers;
  }

  /**
   * Gives the request all that Node's has, as its own properties: Express replaces its prototype,
   * and cannot be called without the response.
   */
  build() {
    const { request } = this;
    if (this.#response) return request;
    const response = (this.#response = new Response(request));
    const socket = (this.#socket = new CallSocket(this.#call, request));
    /** @type {string[]} */
    const rawHeaders = [];
    this.#head.addToRaw(rawHeaders);
    this.#call.constants.addToRaw(rawHeaders);
    /** @type {Record<string, unknown>} */
    const values = { socket, client: socket, res: response, rawHeaders };
    for (const name of BUILT_ON_USE) {
      const value = values[name];
      Object.defineProperty(request, name, {
        value,
        writable: true,
        enumerable: true,
        configurable: true,
      });
    }
    const { headers } = request;
    setRawHeaders(request, rawHeaders);
    request.headers = headers;
    if (!this.#isBodyTaken) {
      if (this.#body) request.push(this.#body);
      request.push(null);
    }
    if (this.#plain?.headersSent) this.#plain.replayOn(response);
    else socket.attach(response);
    return request;
  }

  /** Shows the function that its client has left. */
  abort() {
    this.build();
    this.#socket?.abort();
  }
}

exports.LinkExchange = LinkExchange;
