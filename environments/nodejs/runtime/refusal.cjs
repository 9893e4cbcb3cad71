// Requests that the runtime answers by itself, in plain text.
"use strict";

/** A request that is turned down. The message is the body of the answer. */
class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {import("./request-body.cjs").Limit} limit */
function tooLarge(limit) {
  return new Refusal(413, `The request body is over ${limit.name}.`);
}

/**
 * Answers afresh, whatever headers a function had set.
 * @param {import("node:http").ServerResponse} response
 * @param {number} status
 * @param {string} text
 * @param {Record<string, string>} [headers]
 */
function sendText(response, status, text, headers = {}) {
  for (const name of response.getHeaderNames()) response.removeHeader(name);
  response.statusCode = status;
  response.statusMessage = "";
  response.setHeader("Content-Type", "text/plain; charset=utf-8");
  response.setHeader("Content-Length", Buffer.byteLength(text));
  for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
  response.end(text);
}

module.exports = { Refusal, sendText, tooLarge };
