// The request and the response of a call on a link. Most functions read a little of the request and
// return their answer, so the socket, the response and the body's stream are built on first use.
"use strict";

const { IncomingMessage, ServerResponse } = require("node:http");
const { presentToApp } = require("../origin.cjs");
const { Request, setRawHeaders } = require("../request.cjs");
const { Response } = require("../response.cjs");
const { CallSocket } = require("./call-socket.cjs");
const { Head } = require("./head.cjs");
const { PlainResponse } = require("./plain-response.cjs");

/** Not private fields, which a proxy for a request would lack. */
const EXCHANGE = Symbol("exchange");
const HEADERS = Symbol("headers");
const BUILT_ON_USE = ["socket", "client", "res", "rawHeaders"];

/** @param {any} request @param {string} head */
function setRequestLine(request, head) {
  const space = head.indexOf(" ");
  request.method = head.slice(0, space);
  request.url = head.slice(space + 1, head.indexOf("\r", space));
  request.httpVersion = "1.1";
  request.httpVersionMajor = request.httpVersionMinor = 1;
  request.complete = true;
  request.upgrade = false;
}

class LinkRequest extends Request {
  /** @type {LinkExchange} */
  [EXCHANGE];
  /** @type {import("node:http").IncomingHttpHeaders | undefined} */
  [HEADERS];

  /** @param {LinkExchange} exchange @param {string} head */
  constructor(exchange, head) {
    super(/** @type {any} */ (undefined));
    setRequestLine(this, head);
    this.originalUrl = /** @type {string} */ (this.url);
    this[EXCHANGE] = exchange;
  }

  // @ts-expect-error Node has an accessor here, which its types call a property.
  get headers() {
    return (this[HEADERS] ??= this[EXCHANGE].parseHeaders(this));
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
  asyncId = 0;
  endedAt = 0;
  #call;
  #head;
  #body;
  /** @type {LinkRequest | undefined} */
  #request;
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
    this.method = head.slice(0, head.indexOf(" "));
  }

  get request() {
    return (this.#request ??= new LinkRequest(this, this.#call.frame.head));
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

  peekBody() {
    return this.#body ?? Buffer.alloc(0);
  }

  /** @param {string} key */
  header(key) {
    return this.find(key) ?? undefined;
  }

  /** @param {string} key */
  find(key) {
    const own = this.#head.find(key);
    return own === undefined ? this.#call.constants.find(key) : own;
  }

  /** @param {IncomingMessage} request */
  parseHeaders(request) {
    /** @type {import("node:http").IncomingHttpHeaders} */
    const headers = {};
    this.#head.addTo(headers, request);
    this.#call.constants.addTo(headers, request);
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
    const rawHeaders = this.#rawHeaders();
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
    // Express's router goes on from this, once the getter has gone with the prototype.
    request.baseUrl = String(request.baseUrl);
    this.#fill(request, rawHeaders, request.headers);
    if (this.#plain?.headersSent) this.#plain.replayOn(response);
    else socket.attach(response);
    return request;
  }

  /** Node's own objects, with nothing left to build. */
  forApp() {
    const request = new IncomingMessage(/** @type {any} */ (undefined));
    const socket = (this.#socket = new CallSocket(this.#call, request));
    Object(request).socket = Object(request).client = socket;
    setRequestLine(request, this.#call.frame.head);
    this.#fill(request, this.#rawHeaders(), this.parseHeaders(request));
    presentToApp(request);
    const response = (this.#response = /** @type {Response} */ (new ServerResponse(request)));
    socket.attach(response);
    return { request, response };
  }

  #rawHeaders() {
    /** @type {string[]} */
    const rawHeaders = [];
    this.#head.addToRaw(rawHeaders);
    this.#call.constants.addToRaw(rawHeaders);
    return rawHeaders;
  }

  /**
   * @param {IncomingMessage} request
   * @param {string[]} rawHeaders
   * @param {IncomingMessage["headers"]} headers
   */
  #fill(request, rawHeaders, headers) {
    setRawHeaders(request, rawHeaders);
    request.headers = headers;
    if (this.#body) request.push(this.#body);
    request.push(null);
  }

  /** Shows the function that its client has left. */
  abort() {
    if (!this.#socket) this.build();
    this.#socket?.abort();
  }
}

exports.LinkExchange = LinkExchange;
