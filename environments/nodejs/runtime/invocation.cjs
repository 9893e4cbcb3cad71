// Calls the function for one request, by the convention that its parameters ask for, and sends
// what it gives back.
"use strict";

const { pipeline } = require("node:stream");
const { setTimeout } = require("node:timers/promises");
const { promisify } = require("node:util");
const { Context } = require("./context.cjs");
const { fail } = require("./failure.cjs");
const { Refusal, sendText } = require("./refusal.cjs");
const { isReadAhead, readBody } = require("./request-body.cjs");
const { Response } = require("./response.cjs");

/** @typedef {import("./request.cjs").Request} Request */
/** @typedef {{handler: Function, limit: import("./request-body.cjs").Limit}} Loaded */
/**
 * @typedef {object} NodeObjects
 * @property {import("node:http").IncomingMessage} request
 * @property {import("node:http").ServerResponse} response
 */
/**
 * A request and its response, over HTTP or on a link.
 * @typedef {object} Exchange
 * @property {Request} request
 * @property {Response} response On a link, the first use builds it.
 * @property {Response} outlet Sends a whole answer: the response, or a stand-in for it.
 * @property {number} asyncId Of the context in which the call began.
 * @property {number} endedAt By `Date.now`, or 0 while the call is open.
 * @property {(key: string) => string | undefined} header
 * @property {(limit: Loaded["limit"]) => Buffer | Promise<Buffer>} peekBody
 * @property {() => NodeObjects} forApp An app takes these in place of `request` and `response`.
 */

const nextTick = promisify(process.nextTick);

const NO_BYTES = Buffer.alloc(0);
const NO_STATUS = "The function gave no status. Return { status, body, headers }.";
/** How long a function that returned no status has to reach for `context.response`. */
const PATIENCE_MILLISECONDS = 3000;
const MENTIONS_RESPONSE = /\.res(ponse)?\b/;

/**
 * Resolves when the function has returned, and never rejects.
 * @param {Loaded} loaded
 * @param {Exchange} exchange
 */
async function invoke({ handler, limit }, exchange) {
  const { request } = exchange;
  if (!request.hasBody) {
    request.rawBody = NO_BYTES;
  } else if (isReadAhead(request, limit)) {
    try {
      await readBody(exchange, limit);
    } catch (error) {
      if (error instanceof Refusal) sendText(exchange.outlet, error.status, `${error.message}\n`);
      else fail(exchange.outlet, error);
      return;
    }
  }
  const context = new Context(exchange);
  const parameters = handler.length;
  try {
    if (parameters >= 2) {
      await handler(context, callbackFor(exchange));
      return;
    }
    const result = await (parameters === 0 ? handler() : handler(context));
    // What the function left to `process.nextTick`, as `render` does, may begin the answer.
    if (!result?.status && !exchange.outlet.headersSent) await nextTick();
    const { outlet } = exchange;
    if (result === outlet || isPiped(outlet)) return;
    if (result?.status) send(exchange, result);
    else if (isAnswering(exchange.response)) return;
    else if (parameters === 0 || result == null || isContent(result)) lackStatus(exchange.response);
    else if (!Context.isTaken(context) && !MENTIONS_RESPONSE.test(String(handler))) {
      await setTimeout(PATIENCE_MILLISECONDS);
      const { response } = exchange;
      if (!Context.isTaken(context) && !isAnswering(response)) lackStatus(response);
    }
  } catch (error) {
    fail(exchange.outlet, error);
  }
}

/**
 * @param {Exchange} exchange
 * @returns {(status?: number, body?: unknown, headers?: object) => void}
 */
function callbackFor(exchange) {
  return (status, body, headers) => {
    if (status) send(exchange, { status, body, headers });
    else if (body !== undefined && !isAnswering(exchange.response)) lackStatus(exchange.response);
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
 * @param {Exchange} exchange
 * @param {{status: number, body?: any, headers?: any}} result
 */
function send(exchange, { status, body, headers }) {
  if (exchange.outlet.headersSent) return;
  try {
    const isStream = typeof body?.pipe === "function" || body?.[Symbol.asyncIterator];
    const response = isStream ? exchange.response : exchange.outlet;
    response.status(Number(status));
    if (headers) response.set(headers);
    if (isStream) stream(response, body);
    else response.send(body);
  } catch (error) {
    fail(exchange.outlet, error);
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

module.exports = { invoke };
