// Calls the function for one request, by the convention that its parameters ask for, and sends
// what it gives back.
"use strict";

const { pipeline } = require("node:stream");
const { describe } = require("./error-report.cjs");
const { Refusal, sendText } = require("./refusal.cjs");
const { parserFor, readBody } = require("./request-body.cjs");

/** @typedef {import("./request.cjs").Request} Request */
/** @typedef {import("./response.cjs").Response} Response */
/** @typedef {{handler: Function, limit: import("./request-body.cjs").Limit}} Loaded */

const FAILED = "Internal server error";
const NO_STATUS = "The function gave no status. Return { status, body, headers }.";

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
      request.body = body;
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
  const context = { request, response };
  try {
    if (handler.length < 2) {
      settle(response, await (handler.length === 0 ? handler() : handler(context)));
      return;
    }
    /** @type {(status?: number, body?: unknown, headers?: object) => void} */
    const callback = (status, body, headers) => {
      if (status) send(response, { status, body, headers });
      else if (body !== undefined) settle(response, { body });
    };
    await handler(context, callback);
  } catch (error) {
    fail(response, error);
  }
}

/**
 * @param {Response} response
 * @param {any} result
 */
function settle(response, result) {
  // `pipe` adds this listener, and writes only later.
  if (response.headersSent || response.listenerCount("unpipe") > 0 || result === response) return;
  if (result == null) fail(response, `It returned ${result}. Return { status, body, headers }.`);
  else if (result.status) send(response, result);
  else if (isContent(result)) fail(response, NO_STATUS, NO_STATUS);
}

/**
 * Whether a result without a status looks meant for the client. Anything else, such as `{}` or
 * a timer, comes from a function that will answer through `context.response`.
 * @param {unknown} result
 */
function isContent(result) {
  if (typeof result !== "object" || Array.isArray(result) || ArrayBuffer.isView(result))
    return true;
  return Object.getPrototypeOf(result) === Object.prototype && Object.keys(result ?? {}).length > 0;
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
