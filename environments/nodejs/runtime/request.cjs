// `context.request`: Node's own request, with the members of Express's that functions use.
"use strict";

const { IncomingMessage } = require("node:http");
const { borrow, giveUp } = require("./express-members.cjs");
const { essence, matches, mediaType, negotiate, parseAccept } = require("./media-types.cjs");
const { clientHost, isSecure, prefixOf } = require("./origin.cjs");
const { parseQuery } = require("./query.cjs");

const QUERY = Symbol("query");

class Request extends IncomingMessage {
  /** @type {unknown} */
  body = undefined;
  /** @type {Buffer | undefined} */
  rawBody = undefined;
  originalUrl = "";
  /** @type {Record<string, string>} */
  params = {};
  /** @type {import("node:querystring").ParsedUrlQuery | undefined} */
  [QUERY] = undefined;

  get path() {
    const url = this.url ?? "/";
    const end = url.indexOf("?");
    return end < 0 ? url : url.slice(0, end);
  }

  get query() {
    return (this[QUERY] ??= parseQuery((this.url ?? "").slice(this.path.length + 1)));
  }

  /** @type {string} */
  get baseUrl() {
    return prefixOf((key) => this._lookUp(key));
  }

  set baseUrl(value) {
    Object.defineProperty(this, "baseUrl", { value, writable: true, configurable: true });
  }

  get host() {
    return clientHost((key) => this._lookUp(key));
  }

  get hostname() {
    return this.host?.replace(/:\d*$/, "");
  }

  get protocol() {
    return isSecure((key) => this._lookUp(key)) ? "https" : "http";
  }

  get secure() {
    return this.protocol === "https";
  }

  get ip() {
    // A socket of both families gives an IPv4 address as `::ffff:192.0.2.1`.
    return this.socket.remoteAddress?.replace(/^::ffff:(?=\d+\.)/, "");
  }

  get xhr() {
    return String(this.headers["x-requested-with"]).toLowerCase() === "xmlhttprequest";
  }

  /** @returns {(error?: unknown) => void} */
  get next() {
    return (error) => giveUp(Object(this).res, error);
  }

  get hasBody() {
    return (this._lookUp("content-length") ?? this._lookUp("transfer-encoding")) !== undefined;
  }

  /** Whether the client's cached copy matches the response as it now stands. */
  get fresh() {
    return isFresh(this, Object(this).res);
  }

  get stale() {
    return !this.fresh;
  }

  /** @param {string} name */
  get(name) {
    const lowered = name.toLowerCase();
    return this._lookUp(lowered === "referrer" ? "referer" : lowered);
  }

  /** @param {string} key A header's name in lower case. */
  _lookUp(key) {
    return this.headers[key];
  }

  /** @param {string} name */
  header(name) {
    return this.get(name);
  }

  /**
   * The first of `types` that the body has; false if none, and null without a body.
   * @param {...(string | string[])} types
   */
  is(...types) {
    if (!this.hasBody) return null;
    const actual = essence(this.headers["content-type"] ?? "");
    if (!actual || types.length === 0) return actual || false;
    const found = types.flat().find((type) => matches(mediaType(type), actual));
    return found && /\*|^\+/.test(found) ? actual : (found ?? false);
  }

  /**
   * The one of `types` that the client wants most, or false. With none, all that it accepts.
   * @param {...(string | string[])} types
   */
  accepts(...types) {
    const accept = this.headers.accept || "*/*";
    if (types.length > 0) return negotiate(accept, types.flat()) ?? false;
    return parseAccept(accept).flatMap(({ range, quality }) => (quality > 0 ? [range] : []));
  }
}

// Frameworks and middleware assign to these names, which a getter alone would refuse.
for (const [name, member] of Object.entries(Object.getOwnPropertyDescriptors(Request.prototype))) {
  if (!member.get || member.set) continue;
  Object.defineProperty(Request.prototype, name, {
    set(value) {
      Object.defineProperty(this, name, { value, writable: true, configurable: true });
    },
  });
}

borrow(Request.prototype, "request", [
  "acceptsCharsets",
  "acceptsEncodings",
  "acceptsLanguages",
  "app",
  "ips",
  "range",
  "subdomains",
]);

/**
 * One header. On a link, this does not split the others.
 * @param {IncomingMessage} request Express may have replaced its prototype.
 * @param {string} key The name in lower case.
 */
function headerOf(request, key) {
  const value = request instanceof Request ? request._lookUp(key) : request.headers[key];
  return /** @type {string | undefined} */ (value);
}

/**
 * @param {IncomingMessage} request
 * @param {import("node:http").ServerResponse} response
 */
function isFresh(request, response) {
  if (request.method !== "GET" && request.method !== "HEAD") return false;
  const tags = headerOf(request, "if-none-match");
  const since = headerOf(request, "if-modified-since");
  if (!(tags || since) || (response.statusCode >= 300 && response.statusCode !== 304)) return false;
  if (headerOf(request, "cache-control")?.includes("no-cache")) return false;
  if (!tags) return Date.parse(`${response.getHeader("last-modified")}`) <= Date.parse(since ?? "");
  const opaque = (/** @type {string} */ tag) => tag.trim().replace(/^W\//, "");
  const current = opaque(String(response.getHeader("etag")));
  return tags === "*" || tags.split(",").some((tag) => opaque(tag) === current);
}

/**
 * Node keeps their count apart, and takes lines that come after the body for trailers.
 * @param {any} request
 * @param {string[]} rawHeaders
 */
function setRawHeaders(request, rawHeaders) {
  const { complete } = request;
  request.complete = false;
  request.headers = null;
  request.rawHeaders = rawHeaders;
  request._addHeaderLines(rawHeaders, rawHeaders.length);
  request.complete = complete;
}

exports.headerOf = headerOf;
exports.isFresh = isFresh;
exports.Request = Request;
exports.setRawHeaders = setRawHeaders;
