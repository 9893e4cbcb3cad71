// Calls the function for one request, by the convention that its parameters ask for, and sends
// what it gives back.
"use strict";

const { pipeline } = require("node:stream");
const { setTimeout } = require("node:timers/promises");
const { Context } = require("./context.cjs");
const { describe } = require("./error-report.cjs");
const { Refusal, sendText } = require("./refusal.cjs");
const { parserFor, readBody } = require("./request-body.cjs");
const { Response } = require("./response.cjs");

/** @typedef {import("./request.cjs").Request} Request */
/** @typedef {{handler: Function, limit: import("./request-body.cjs").Limit}} Loaded */

const FAILED = "Internal server error";
const NO_STATUS = "The function gave no status. Return { status, body, headers }.";
/** How long a function that returned no status has to reach for `context.response`. */
const PATIENCE_MILLISECONDS = 3000;
const MENTIONS_RESPONSE = /\.res(ponse)?\b/;

/**
 * @param {Loaded} loaded
 * @param {Request} request
 * @param {Response} response
 */
function invoke({ handler, limit }, request, response) {
  const parser = parserFor(request);
  if (!parser) {
    call(handler, request, response);
    return;
  }
  readBody(request, parser, limit).then(
    (body) => {
      // The mark stops the parsers of Express 4 from reading the spent stream.
      Object.assign(request, { body, _body: true });
      call(handler, request, response);
    },
    (error) => {
      if (error instanceof Refusal) sendText(response, error.status, `${error.message}\n`);
      else fail(response, error);
    },
  );
}

/**
 * @param {Function} handler
 * @param {Request} request
 * @param {Response} response
 */
async function call(handler, request, response) {
  const context = new Context(request, response);
  try {
    if (handler.length >= 2) {
      await handler(context, callbackFor(response));
      return;
    }
    const result = await (handler.length === 0 ? handler() : handler(context));
    if (result === response || isPiped(response)) return;
    if (result?.status) send(response, result);
    else if (isAnswering(response)) return;
    else if (handler.length === 0 || result == null || isContent(result)) lackStatus(response);
    else if (!Context.isTaken(context) && !MENTIONS_RESPONSE.test(String(handler))) {
      await setTimeout(PATIENCE_MILLISECONDS);
      if (!Context.isTaken(context) && !isAnswering(response)) lackStatus(response);
    }
  } catch (error) {
    fail(response, error);
  }
}

/**
 * @param {Response} response
 * @returns {(status?: number, body?: unknown, headers?: object) => void}
 */
function callbackFor(response) {
  return (status, body, headers) => {
    if (status) send(response, { status, body, headers });
    else if (body !== undefined && !isAnswering(response)) lackStatus(response);
  };
}

/**
 * `pipe` adds this listener, and writes only later.
 * @param {Response} response
 */
function isPiped(response) {
  return response.listenerCount("unpipe") > 0;
}

/**
 * Whether an answer has begun, or is on its way. Express gives a response that it takes its own
 * prototype. `sendFile` and other frameworks listen for the end, beside Node itself.
 * @param {Response} response
 */
function isAnswering(response) {
  if (response.headersSent || isPiped(response) || response.listenerCount("finish") > 1)
    return true;
  return Object.getPrototypeOf(response) !== Response.prototype;
}

/**
 * Whether a result without a status looks meant for the client. Anything else, such as `{}` or
 * a timer, may come from a function that will answer through `context.response`.
 * @param {unknown} result
 */
function isContent(result) {
  if (typeof result !== "object" || Array.isArray(result) || ArrayBuffer.isView(result))
    return true;
  return Object.getPrototypeOf(result) === Object.prototype && Object.keys(result ?? {}).length > 0;
}

/** @param {Response} response */
function lackStatus(response) {
  fail(response, NO_STATUS, NO_STATUS);
}

/**
 * @param {Response} response
 * @param {{status: number, body?: any, headers?: any}} result
 */
function send(response, { status, body, headers }) {
  if (response.headersSent) return;
  try {
    response.status(Number(status));
    if (headers) response.set(headers);
    if (typeof body?.pipe === "function" || body?.[Symbol.asyncIterator]) stream(response, body);
    else response.send(body);
  } catch (error) {
    fail(response, error);
  }
}

/**
 * @param {Response} response
 * @param {any} body
 */
function stream(response, body) {
  pipeline(body, response, (error) => {
    // A premature close is the client leaving.
    if (error && error.code !== "ERR_STREAM_PREMATURE_CLOSE") fail(response, error);
  });
}

/**
 * @param {Response} response
 * @param {unknown} error For the log.
 * @param {string} [text] For the client.
 */
function fail(response, error, text = FAILED) {
  const { method, path } = /** @type {Request} */ (response.req);
  console.error(`The function failed on ${method} ${path}\n${describe(error)}`);
  if (!response.headersSent) sendText(response, 500, text);
  else if (!response.writableEnded) response.destroy();
}

module.exports = { invoke };
