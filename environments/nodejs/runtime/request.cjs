// `context.request`: Node's own request, with the members of Express's that functions use.
"use strict";

const { IncomingMessage } = require("node:http");
const querystring = require("node:querystring");
const { borrow, giveUp } = require("./express-members.cjs");
const { essence, matches, mediaType, negotiate, parseAccept } = require("./media-types.cjs");

class Request extends IncomingMessage {
  /** @type {unknown} */
  body = undefined;
  /** @type {import("./response.cjs").Response | undefined} */
  res = undefined;
  originalUrl = "";
  baseUrl = "";
  /** @type {Record<string, string>} */
  params = {};

  get path() {
    const url = this.url ?? "/";
    const end = url.indexOf("?");
    return end < 0 ? url : url.slice(0, end);
  }

  get query() {
    const query = querystring.parse((this.url ?? "").slice(this.path.length + 1));
    Object.defineProperty(this, "query", { value: query, writable: true, configurable: true });
    return query;
  }

  get host() {
    return this.headers.host;
  }

  get hostname() {
    return this.host?.replace(/:\d*$/, "");
  }

  /** The router replaces what clients send in `X-Forwarded-Proto`. */
  get protocol() {
    return this.headers["x-forwarded-proto"] === "https" ? "https" : "http";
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
    return (error) => this.res && giveUp(this.res, error);
  }

  get hasBody() {
    return "content-length" in this.headers || "transfer-encoding" in this.headers;
  }

  /** Whether the client's cached copy matches the response as it now stands. */
  get fresh() {
    const { "if-none-match": tags, "if-modified-since": since } = this.headers;
    const { res } = this;
    if (!(tags || since) || !res || (this.method !== "GET" && this.method !== "HEAD")) return false;
    if (res.statusCode >= 300 && res.statusCode !== 304) return false;
    if (this.headers["cache-control"]?.includes("no-cache")) return false;
    if (!tags) return Date.parse(String(res.getHeader("last-modified"))) <= Date.parse(since ?? "");
    const opaque = (/** @type {string} */ tag) => tag.trim().replace(/^W\//, "");
    const current = opaque(String(res.getHeader("etag")));
    return tags === "*" || tags.split(",").some((tag) => opaque(tag) === current);
  }

  get stale() {
    return !this.fresh;
  }

  /** @param {string} name */
  get(name) {
    const lowered = name.toLowerCase();
    return this.headers[lowered === "referrer" ? "referer" : lowered];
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
  if (!member.get) continue;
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

exports.Request = Request;
