// `context.response`: Node's own response, with the members of Express's that functions use.
"use strict";

const { ServerResponse, STATUS_CODES } = require("node:http");
const { formatCookie } = require("./cookie.cjs");
const { etagOf } = require("./etag.cjs");
const { application, borrow } = require("./express-members.cjs");
const { mediaType } = require("./media-types.cjs");
const { isFresh } = require("./request.cjs");

/** @typedef {import("./cookie.cjs").CookieOptions} CookieOptions */
/** @typedef {string | number | string[]} HeaderValue */

const JSON_TYPE = "application/json; charset=utf-8";
const TEXTUAL = /^(text\/|application\/(json|javascript)\b)/i;
const CHARSET = /;\s*charset=[^;]*/i;

class Response extends ServerResponse {
  /** @type {Record<string, unknown>} */
  locals = {};

  /** @param {number} code */
  status(code) {
    if (!Number.isInteger(code) || code < 200 || code > 999) {
      throw new RangeError(`The status must be a whole number from 200 to 999, not ${code}.`);
    }
    this.statusCode = code;
    return this;
  }

  /**
   * @param {string | Record<string, HeaderValue> | Headers} field
   * @param {HeaderValue} [value]
   */
  set(field, value) {
    if (typeof field !== "string") {
      // `Headers` yields each cookie by itself.
      if (Symbol.iterator in field) for (const [name, item] of field) this.append(name, item);
      else for (const [name, item] of Object.entries(field)) this.set(name, item);
    } else if (field.toLowerCase() === "content-type") {
      const type = mediaType(String(value));
      const bare = TEXTUAL.test(type) && !CHARSET.test(type);
      this.setHeader(field, bare ? `${type}; charset=utf-8` : type);
    } else {
      this.setHeader(field, Array.isArray(value) ? value.map(String) : String(value));
    }
    return this;
  }

  /**
   * @param {string | Record<string, HeaderValue>} field
   * @param {HeaderValue} [value]
   */
  header(field, value) {
    return this.set(field, value);
  }

  /** @param {string} field */
  get(field) {
    return this.getHeader(field);
  }

  /**
   * @param {string} field
   * @param {HeaderValue} value
   */
  append(field, value) {
    const before = this.getHeader(field);
    return this.set(field, before === undefined ? value : [before, value].flat().map(String));
  }

  /** @param {string} type */
  type(type) {
    return this.set("Content-Type", type);
  }

  /** @param {string} type */
  contentType(type) {
    return this.type(type);
  }

  /** @param {string} field */
  vary(field) {
    const before = this.getHeader("Vary");
    return this.set("Vary", before ? `${before}, ${field}` : field);
  }

  /** @param {string} url */
  location(url) {
    return this.set("Location", String(url).replace(/[^!-~]+|["<>`{}]/gu, encodeURI));
  }

  /**
   * `redirect(url)`, or `redirect(status, url)`.
   * @param {number | string} first
   * @param {string} [second]
   */
  redirect(first, second) {
    this.status(second === undefined ? 302 : Number(first)).location(second ?? String(first));
    const text = `${STATUS_CODES[this.statusCode]}. Redirecting to ${this.get("Location")}`;
    return this.type("text").send(text);
  }

  /** @param {string} [file] */
  attachment(file) {
    if (!file) return this.set("Content-Disposition", "attachment");
    const name = file.slice(file.lastIndexOf("/") + 1);
    const plain = name.replace(/[^ -~]|["\\]/gu, "_");
    const escaped = encodeURIComponent(name).replace(/['()*]/g, (mark) => {
      return `%${mark.charCodeAt(0).toString(16)}`;
    });
    const exact = plain === name ? "" : `; filename*=UTF-8''${escaped}`;
    return this.type(name).set("Content-Disposition", `attachment; filename="${plain}"${exact}`);
  }

  /**
   * @param {string} name
   * @param {unknown} value
   * @param {CookieOptions} [options]
   * @returns {this}
   */
  cookie(name, value, options = {}) {
    if (options.signed) return application().response.cookie.call(this, name, value, options);
    return this.append("Set-Cookie", formatCookie(name, value, options));
  }

  /**
   * @param {string} name
   * @param {CookieOptions} [options]
   */
  clearCookie(name, options = {}) {
    return this.cookie(name, "", { ...options, maxAge: undefined, expires: new Date(0) });
  }

  /** @param {number} code */
  sendStatus(code) {
    return this.status(code)
      .type("text")
      .send(STATUS_CODES[code] ?? String(code));
  }

  /**
   * @param {unknown} value
   * @returns {this}
   */
  json(value) {
    const text = JSON.stringify(value);
    if (!this.hasHeader("Content-Type")) this.setHeader("Content-Type", JSON_TYPE);
    return this.send(text);
  }

  /**
   * Sends a string as HTML, bytes as they are, and any other value as JSON.
   * @param {unknown} [body]
   * @returns {this}
   */
  send(body) {
    const type = this.getHeader("Content-Type");
    if (typeof body === "string") {
      if (type !== JSON_TYPE) {
        const bare = type === undefined ? "text/html" : String(type).replace(CHARSET, "");
        this.setHeader("Content-Type", `${bare}; charset=utf-8`);
      }
      return finish(this, body);
    }
    if (ArrayBuffer.isView(body)) {
      if (type === undefined) this.setHeader("Content-Type", "application/octet-stream");
      return finish(this, Buffer.from(body.buffer, body.byteOffset, body.byteLength));
    }
    return body == null ? finish(this, "") : this.json(body);
  }
}

/**
 * Ends a response whose whole body is known.
 * @template {Response} R
 * @param {R} response
 * @param {string | Buffer} content
 */
function finish(response, content) {
  const length = Buffer.byteLength(content);
  if (length > 0 && !response.hasHeader("ETag"))
    response.setHeader("ETag", etagOf(content, length));
  if (isFresh(response.req, response)) response.status(304);
  // A function that passes on another server's headers may have set this.
  if (response.hasHeader("Transfer-Encoding")) response.removeHeader("Transfer-Encoding");
  if (response.statusCode === 204 || response.statusCode === 304) {
    response.removeHeader("Content-Type");
    response.removeHeader("Content-Length");
    return response.end();
  }
  return response.setHeader("Content-Length", length).end(content);
}

borrow(Response.prototype, "response", [
  "app",
  "download",
  "format",
  "jsonp",
  "links",
  "render",
  "sendFile",
]);

exports.Response = Response;
